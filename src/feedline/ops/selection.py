"""The operators that select elements by position: `take`, `skip` and `shard`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.core.block import Block, Item
from feedline.core.context import Context
from feedline.core.cursor import Cursor, EmptyCursor, RelayCursor, State
from feedline.core.errors import Failure
from feedline.core.node import Gatherer, UnaryNode
from feedline.core.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.core.traits import CUT


@dataclass(frozen=True, eq=False, repr=False)
class Selection(UnaryNode):
    traits = CUT
    forwards_leaves = True

    @property
    def random_access(self) -> bool:
        return self.input.random_access


@dataclass(frozen=True, eq=False, repr=False)
class Take(Selection):
    kind = "take"

    count: int
    """Negative for all."""

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        if self.count < 0 or length == UNKNOWN_CARDINALITY:
            return length
        return self.count if length == INFINITE_CARDINALITY else min(length, self.count)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def gatherer(self, context: Context) -> Gatherer:
        return self.input.gatherer(context)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source = self.input.open(context, position, state)
        return source if self.count < 0 else _TakeCursor(source, self.count)


class _TakeCursor(RelayCursor):
    def __init__(self, source: Cursor, count: int):
        super().__init__(source)
        self._count = count

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            return super().items()
        return itertools.islice(self._input.items(), self._count - self.position)

    def _produce(self, wanted: int) -> Block | None:
        left = self._count - self.position
        return self._input.pull(min(left, self._input.peek(min(left, wanted)))) if left else None

    def _skip(self, count: int) -> int:
        return self._input.skip(min(count, self._count - self.position))


@dataclass(frozen=True, eq=False, repr=False)
class Skip(Selection):
    kind = "skip"

    count: int
    """Negative for all."""

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        if length < 0:
            return length
        return 0 if self.count < 0 else max(0, length - self.count)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def gatherer(self, context: Context) -> Gatherer:
        gather = self.input.gatherer(context)
        return lambda indices: gather(indices + self.count)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.count < 0:
            return EmptyCursor(position=0, pure=self.pure)
        return _StrideCursor(self, context, position, state, first=self.count, step=1)


@dataclass(frozen=True, eq=False, repr=False)
class Shard(Selection):
    kind = "shard"

    shards: int
    index: int

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        return length if length < 0 else -((self.index - length) // self.shards)

    def arguments(self) -> dict[str, Any]:
        return {"num_shards": self.shards, "index": self.index}

    def gatherer(self, context: Context) -> Gatherer:
        gather = self.input.gatherer(context)
        return lambda indices: gather(indices * self.shards + self.index)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _StrideCursor(self, context, position, state, first=self.index, step=self.shards)


class _StrideCursor(Cursor):
    """Every `step`th element from `first` on. A gap is passed when the next element is wanted."""

    def __init__(
        self, node: Selection, context: Context, position: int, state: State, first: int, step: int
    ):
        self._first = first
        self._step = step
        self._input = node.input.open(context, self._consumed(position), state)
        super().__init__(self._input, position=position, pure=self._input.pure)

    def state(self, position: int) -> State:
        return self._input.state(self._consumed(position))

    def items(self) -> Iterator[Item]:
        if self.pure or self._step > 1 or self._pending is not None:
            yield from super().items()
        elif self._pass_gap():
            yield from self._input.items()

    def _produce(self, wanted: int) -> Block | None:
        if not self._pass_gap():
            return None
        if self._step == 1:
            return self._input.read(wanted)
        if (block := self._input.read() if self.pure else self._input.pull(1)) is None:
            return None
        if block.failures():
            for offset, element in enumerate(block.elements()):
                if offset % self._step and type(element) is Failure:
                    element.discard()
        return block[:: self._step]

    def _skip(self, count: int) -> int:
        self._input.skip(max(0, self._consumed(self.position + count) - self._input.position))
        reached = max(0, -((self._first - self._input.position) // self._step))
        return min(count, reached - self.position)

    def _consumed(self, position: int) -> int:
        """How much of the input it takes to give `position` elements."""
        return position and self._first + (position - 1) * self._step + 1

    def _pass_gap(self) -> bool:
        gap = self._consumed(self.position + 1) - 1 - self._input.position
        return self._input.skip(gap) == gap
