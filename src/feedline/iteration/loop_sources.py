"""What a loop runs over: one element at a time for Python, or a block for a compiled loop."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.data import nest
from feedline.data.block import Columns
from feedline.iteration.iterator import DatasetIterator


class Upcoming(NamedTuple):
    block: Columns
    counters: frozenset[int] = frozenset()
    """The leaves that are Python's integers."""


class LoopSource(ABC):
    """What a loop runs over. `done` is always the number of turns so far."""

    @property
    @abstractmethod
    def iterators(self) -> list[DatasetIterator]: ...

    @abstractmethod
    def elements(self, done: int) -> Iterator[Any]: ...

    @abstractmethod
    def upcoming(self, done: int, most: int) -> Upcoming | None:
        """Some of the next elements, which stay to be taken."""


class Elements(LoopSource):
    def __init__(self, iterator: DatasetIterator):
        self._iterator = iterator

    @property
    def iterators(self) -> list[DatasetIterator]:
        return [self._iterator]

    def elements(self, done: int) -> Iterator[Any]:
        return self._iterator

    def upcoming(self, done: int, most: int) -> Upcoming | None:
        block = self._iterator.run.upcoming()
        columns = None if block is None else block[:most].as_columns()
        return None if columns is None else Upcoming(columns)


class Counting(LoopSource):
    """As `range`."""

    def __init__(self, numbers: range):
        self._numbers = numbers

    @property
    def iterators(self) -> list[DatasetIterator]:
        return []

    def elements(self, done: int) -> Iterator[Any]:
        return iter(self._numbers[done:])

    def upcoming(self, done: int, most: int) -> Upcoming | None:
        numbers = self._numbers[done : done + most]
        if not numbers or max(map(abs, (numbers.start, numbers.stop))) >= 2**62:
            return None
        column = np.arange(numbers.start, numbers.stop, numbers.step)
        return Upcoming(Columns(nest.LEAF, [column], len(numbers)), frozenset([0]))


class Zipped(LoopSource):
    """As `zip`."""

    def __init__(self, sources: Sequence[LoopSource], strict: bool):
        self._sources, self._strict = sources, strict

    @property
    def iterators(self) -> list[DatasetIterator]:
        return [iterator for source in self._sources for iterator in source.iterators]

    def elements(self, done: int) -> Iterator[Any]:
        return zip(*(source.elements(done) for source in self._sources), strict=self._strict)

    def upcoming(self, done: int, most: int) -> Upcoming | None:
        parts = {}
        # Ranges come last, so that they make no more numbers than are needed.
        for source in sorted(self._sources, key=lambda source: not source.iterators):
            if (part := source.upcoming(done, most)) is None:
                return None
            parts[source], most = part, len(part.block)
        return _side_by_side([parts[source] for source in self._sources])


def _side_by_side(parts: Sequence[Upcoming]) -> Upcoming:
    count = min(len(part.block) for part in parts)
    firsts = itertools.accumulate((len(part.block.columns) for part in parts), initial=0)
    counters = {
        first + n for part, first in zip(parts, firsts, strict=False) for n in part.counters
    }
    blocks = [part.block[:count] for part in parts]
    block = Columns.side_by_side(nest.structure_of((0,) * len(parts)), blocks)
    return Upcoming(block, frozenset(counters))
