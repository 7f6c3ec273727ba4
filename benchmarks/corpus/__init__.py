"""Eighty per-element functions in the style of public training scripts, each with its data.

They are written for their task, and none is left out for being slow or for not tracing.
"""

import importlib
from collections.abc import Callable
from typing import NamedTuple

GROUPS = "text prompts tokens padding windows geometry audio tables raw".split()


class Entry(NamedTuple):
    function: Callable
    rows: Callable
    """Takes a random generator, and returns a list of elements as Python code would hold them."""
    draws: bool
    """Whether the function draws from `random` or `np.random`."""
    pads: bool
    """Whether its results differ in length, and so are padded to form a batch."""

    @property
    def name(self):
        own = getattr(self.function, "__name__", type(self.function).__name__)
        return f"{self.function.__module__.rpartition('.')[2]}.{own}"


_entries = []


def on(rows, *, draws=False, pads=False):
    def register(function):
        _entries.append(Entry(function, rows, draws, pads))
        return function

    return register


def entries():
    for group in GROUPS:
        importlib.import_module(f"{__name__}.{group}")
    return list(_entries)
