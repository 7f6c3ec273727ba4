"""Checks for the tests of pipelines and sources."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np

from feedline.base.arguments import integer
from feedline.data import nest
from feedline.data.elements import preview
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.engine.node import Node

__all__ = ["assert_resumable"]

_END: Any = type("End", (), {"__repr__": lambda _: "the end"})()


def assert_resumable(dataset: Dataset | Callable[[], Dataset], steps: int = 200) -> None:
    """Raise `AssertionError` unless restoring at each position gives the rest of the stream.

    The first `steps` elements are checked, errors included. If `dataset` is a function, it is
    called again for each restore, as in a new process. `deterministic=False` is ignored, since two
    passes could not be compared otherwise.

    >>> assert_resumable(Dataset.range(20).shuffle(5).batch(3))
    """
    build = functools.partial(_built_in_order, dataset)
    limit = integer("steps", steps, 1)
    with build().iterator() as iterator:
        states, expected = [json.dumps(iterator.state_dict())], []
        for outcome in itertools.islice(_outcomes(iterator), limit):
            expected.append(outcome)
            states.append(json.dumps(iterator.state_dict()))
    for position, state in enumerate(states):
        with build().make_initializable_iterator() as iterator:
            iterator.load_state_dict(json.loads(state))
            found = list(itertools.islice(_outcomes(iterator), limit - position))
        pairs = itertools.zip_longest(expected[position:], found, fillvalue=_END)
        for index, (ours, theirs) in enumerate(pairs, position):
            if not _are_same(ours, theirs):
                raise AssertionError(
                    f"Restored after {position} elements, element {index} is {preview(theirs)}. "
                    f"Uninterrupted, it was {preview(ours)}."
                )


def _built_in_order(dataset: Dataset | Callable[[], Dataset]) -> Dataset:
    def rule(node: Node) -> Node:
        own = node.parallel and dataclasses.replace(node.parallel, deterministic=True)
        return node if own is None else dataclasses.replace(node, parallel=own)

    built = dataset if isinstance(dataset, Dataset) else dataset()
    return Dataset(node_of("assert_resumable", built).transform(rule))


def _outcomes(iterator: Iterator[Any]) -> Iterator[Any]:
    """Each element or, where one fails, the type of its error."""
    while True:
        try:
            yield next(iterator)
        except StopIteration:
            return
        except Exception as error:
            yield type(error)


def _are_same(first: Any, second: Any) -> bool:
    (ours, structure), (theirs, other) = nest.flatten(first), nest.flatten(second)
    return structure == other and all(map(_are_same_leaves, ours, theirs))


def _are_same_leaves(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Ragged | Sparse):
        return _are_same(*(tuple(getattr(x, n) for n in x.__slots__) for x in (first, second)))
    if isinstance(first, Dataset):
        return _are_same(tuple(first), tuple(second))
    if not isinstance(first, np.ndarray | np.generic):
        is_equal = first is second or (first == second) is True
        return is_equal or cloudpickle.dumps(first) == cloudpickle.dumps(second)
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if first.dtype.hasobject:
        return all(map(_are_same, first.flat, second.flat))
    return bool(first.tobytes() == second.tobytes())
