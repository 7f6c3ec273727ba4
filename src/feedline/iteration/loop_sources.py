"""What a loop runs over: one element at a time for Python, or a block for a compiled loop."""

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
    """The indices of the leaves that are Python integers, as from `range` or `enumerate`."""


class LoopSource(ABC):
    """What a loop runs over. `done` is always the number of turns so far."""

    iterators: Sequence[DatasetIterator] = ()

    @abstractmethod
    def elements(self, done: int) -> Iterator[Any]: ...

    @abstractmethod
    def upcoming(self, done: int, most: int) -> Upcoming | None:
        """Up to `most` of the next elements as columns, without consuming them, or `None`."""


class IteratorSource(LoopSource):
    def __init__(self, iterator: DatasetIterator):
        self._iterator = iterator
        self.iterators = [iterator]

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
        self.iterators = [iterator for source in sources for iterator in source.iterators]

    def elements(self, done: int) -> Iterator[Any]:
        return zip(*(source.elements(done) for source in self._sources), strict=self._strict)

    def upcoming(self, done: int, most: int) -> Upcoming | None:
        parts = {}
        # Ranges come last, so that they make no more numbers than are needed.
        for source in sorted(self._sources, key=lambda source: not source.iterators):
            if (part := source.upcoming(done, most)) is None:
                return None
            parts[source], most = part, len(part.block)
        blocks, counters, first_leaf = [], set[int](), 0
        for part in (parts[source] for source in self._sources):
            blocks.append(part.block[:most])  # No part is shorter than the last one read.
            counters.update(first_leaf + leaf for leaf in part.counters)
            first_leaf += len(part.block.columns)
        block = Columns.side_by_side(nest.structure_of((0,) * len(blocks)), blocks)
        return Upcoming(block, frozenset(counters))
