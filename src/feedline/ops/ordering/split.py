"""`split`. Which part an element joins follows from its position and the seed alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import is_loss
from feedline.data import nest
from feedline.data.block import Block, Columns, Item
from feedline.data.column import borrow
from feedline.data.elements import Array
from feedline.data.hashing import Bijection, fold, random_below
from feedline.data.spec import INFINITE_CARDINALITY, Spec, TensorSpec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, losses_by_index
from feedline.engine.node import Node, UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.requirement import SPLIT
from feedline.engine.traits import CUT
from feedline.ops.ordering.member_index import MemberIndex
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import IndexedSource

_DRAWS_AT_ONCE = 1024
_POSITIONS_AT_ONCE = 1 << 16
_SPARSE = 4
"""A part this many times shorter than its input is found from its draws, and not by a search."""
_MAX_TABLE = 1 << 22
"""The most indices in a part's table, which is made before its first element."""
_DRAW_RANGE = 1 << 32
"""How many values an element's draw can take, if the input's length is not known."""


@dataclass(frozen=True)
class Part:
    """One part of a split: the elements whose random draw, as a fraction, is `low` to `high`."""

    low: float
    high: float
    seed: int
    length: int
    """The input's cardinality. If it is known, the draws are a permutation, so sizes are exact."""

    @property
    def cardinality(self) -> int:
        start, stop = self.bounds
        if self.length == INFINITE_CARDINALITY and start == stop:
            return 0
        return stop - start if self.length >= 0 else self.length

    def arguments(self) -> dict[str, Any]:
        return {"lots": self.bounds, "seed": self.seed}

    def members(self, start: int, stop: int) -> Array:
        """The offsets from `start` of this part's elements, among positions `start` to `stop`."""
        return np.flatnonzero(self.is_member(start, stop))

    def all_members(self) -> Array:
        """The positions of all this part's elements, in an input of known length."""
        if self.cardinality * _SPARSE <= self.length:
            return np.sort(self._permute.inverse(np.arange(*self.bounds)))
        starts = range(0, max(self.length, 1), _POSITIONS_AT_ONCE)
        spans = ((start, min(start + _POSITIONS_AT_ONCE, self.length)) for start in starts)
        return np.concatenate([self.members(start, stop) + start for start, stop in spans])

    def is_member(self, start: int, stop: int) -> Array:
        if self.length >= 0:
            draws = self._permute(np.arange(start, stop) % max(self.length, 1))
        else:
            draws = random_below(_DRAW_RANGE, fold(self.seed), start, stop)
        return (draws >= self.bounds[0]) & (draws < self.bounds[1])

    @cached_property
    def _permute(self) -> Bijection:
        return Bijection(self.length, fold(self.seed))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        draws = self.length if self.length >= 0 else _DRAW_RANGE
        return round(self.low * draws), round(self.high * draws)


def split_node(source: Node, part: Part, name: str | None) -> Node:
    if source.random_access:
        return _GatheredSplit((source, _Members(part)), name=name)
    return _StreamedSplit(source, part, name=name)


class _GatheredSplit(Gather):
    kind = "split"
    requirement = SPLIT

    def title(self) -> str:
        return "split(elements, indices)"


class _Members(IndexedSource):
    """The indices of a part's elements, for an input with random access."""

    kind = "members"

    part: Part

    @property
    def spec(self) -> Spec:
        return TensorSpec((), np.int64)

    @property
    def cardinality(self) -> int:
        return self.part.cardinality

    def arguments(self) -> dict[str, Any]:
        return self.part.arguments()

    def title(self) -> str:
        return f"indices_of_part({self.cardinality} of {self.part.length})"

    def between(self, start: int, stop: int) -> Block:
        if self.cardinality <= _MAX_TABLE:
            return self._table[start:stop]
        return _block_of(self._index.between(start, stop))

    def gatherer(self, context: Context) -> Gatherer:
        if self.cardinality <= _MAX_TABLE:
            return self._table.take
        return lambda indices: _block_of(self._index.at(indices))

    @cached_property
    def _table(self) -> Columns:
        return _block_of(borrow(self.part.all_members()))

    @cached_property
    def _index(self) -> MemberIndex:
        return MemberIndex(self.part.is_member, self.part.length, self.cardinality)


def _block_of(indices: Array) -> Columns:
    return Columns(nest.LEAF, [indices], len(indices))


class _StreamedSplit(UnaryNode):
    kind = "split"
    traits = CUT
    requirement = SPLIT
    forwards_leaves = True

    part: Part

    @property
    def cardinality(self) -> int:
        return self.part.cardinality

    def arguments(self) -> dict[str, Any]:
        return self.part.arguments()

    def title(self) -> str:
        return f"split({self.part.high - self.part.low:.4g} of the elements)"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        replayed = ReplayedInput(self.input, context, state)
        return _SplitCursor(self.part, replayed).advance_to(position)


class _SplitCursor(ReplayingCursor):
    def __init__(self, part: Part, replayed: ReplayedInput):
        super().__init__(replayed)
        self._part = part

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None or not self._part.cardinality:
            yield from super().items()
            return
        position, items = self.position, self._input.items()
        for start in itertools.count(self._input.position, _DRAWS_AT_ONCE):
            members, offset = set(self._part.members(start, start + _DRAWS_AT_ONCE).tolist()), -1
            for offset, item in enumerate(itertools.islice(items, _DRAWS_AT_ONCE)):
                if offset in members or is_loss(item[0]):
                    position += 1
                    self._replayed.mark(position, (start + offset + 1, None))
                    yield item
            if offset + 1 < _DRAWS_AT_ONCE:
                return

    def _produce(self, wanted: int) -> Block | None:
        source = self._input
        while self._part.cardinality:
            self._mark(start := source.position)
            if (block := source.read_ready(wanted)) is None:
                break
            members = self._part.members(start, source.position)
            if losses := losses_by_index(block):  # Lost data concerns every part.
                members = np.union1d(members, list(losses))
            if len(members):
                return block.take(members)
        return None
