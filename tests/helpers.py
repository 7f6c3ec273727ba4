"""Ways to look at streams that several test modules share."""

import dataclasses
import json
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import psutil

import feedline as fl
from feedline.engine.node import Node

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"


def exact(element):
    """A value that is equal for two elements only if structure, types and contents all are."""
    if isinstance(element, Exception):
        return ("error", type(element).__name__)
    if isinstance(element, dict):
        return (type(element).__name__, [(key, exact(value)) for key, value in element.items()])
    if isinstance(element, tuple):
        return (type(element).__name__, [exact(value) for value in element])
    if dataclasses.is_dataclass(element):
        return (type(element).__name__, exact(vars(element)))
    if isinstance(element, fl.Ragged | fl.Sparse):
        return (type(element).__name__, [exact(getattr(element, n)) for n in element.__slots__])
    if isinstance(element, np.ndarray | np.generic):
        return (type(element).__name__, str(element.dtype), element.shape, repr(element.tolist()))
    return (type(element).__name__, element)


def outcomes(elements):
    """Each element of an iterable, or the exception that was raised in its place."""
    iterator, errors = iter(elements), 0
    while True:
        try:
            yield next(iterator)
        except StopIteration:
            return
        except Exception as error:
            if (errors := errors + 1) > 1000:  # A fault in a cursor comes again and again.
                raise
            yield error


def stream(elements):
    return list(map(exact, outcomes(elements)))


def plain(element):
    """An element, or the elements of any other iterable, in Python's own types."""
    if isinstance(element, np.ndarray | np.generic):
        return element.tolist()
    if isinstance(element, dict):
        return {key: plain(value) for key, value in element.items()}
    if isinstance(element, tuple):
        return tuple(map(plain, element))
    if isinstance(element, str | bytes) or not hasattr(element, "__iter__"):
        return element
    return list(map(plain, element))


def saved(iterator):
    return json.loads(json.dumps(iterator.state_dict()))


def assert_resumes(build):
    """From a state saved at each position, a dataset built anew gives the rest of the stream."""
    iterator = iter(build())
    states, seen = [saved(iterator)], []
    for outcome in outcomes(iterator):
        seen.append(exact(outcome))
        states.append(saved(iterator))
    for position, state in [*enumerate(states), (len(seen), saved(iterator))]:
        restored = iter(build())
        restored.load_state_dict(state)
        assert stream(restored) == seen[position:], f"saved after {position} elements"


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]


def full_message(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def our_processes():
    children = psutil.Process().children()
    return [x for x in children if x.status() == "zombie" or "feedline" in " ".join(x.cmdline())]


def run_script(source, **options):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def node_classes(base=Node):
    for cls in base.__subclasses__():
        if cls.__module__.startswith("feedline."):
            yield from (cls, *node_classes(cls))
