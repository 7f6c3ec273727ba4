"""`split`. Which part an element joins follows from its position and the seed alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns
from feedline.data.column import borrow
from feedline.data.elements import Array
from feedline.data.hashing import Bijection, fold, random_below
from feedline.data.spec import INFINITE_CARDINALITY, Spec, TensorSpec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, places_of_losses
from feedline.engine.node import Node, UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.requirement import SPLIT
from feedline.engine.traits import CUT
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import IndexedSource

_LOTS = 1 << 32
"""How many lots there are to draw from where the length is not known."""


@dataclass(frozen=True)
class Part:
    """The elements whose lots lie between two fractions of all lots."""

    low: float
    high: float
    seed: int
    length: int
    """The input's cardinality. If it is known, each element has a lot of its own."""

    @property
    def cardinality(self) -> int:
        start, stop = self.bounds
        if self.length == INFINITE_CARDINALITY and start == stop:
            return 0
        return stop - start if self.length >= 0 else self.length

    def arguments(self) -> dict[str, Any]:
        return {"lots": self.bounds, "seed": self.seed}

    def members(self, start: int, stop: int) -> Array:
        """Which of the elements at these positions belong, counted from `start`."""
        if self.length >= 0:
            lots = self._permute(np.arange(start, stop) % max(self.length, 1))
        else:
            lots = random_below(_LOTS, fold(self.seed), start, stop)
        return np.flatnonzero((lots >= self.bounds[0]) & (lots < self.bounds[1]))

    @cached_property
    def _permute(self) -> Bijection:
        return Bijection(self.length, fold(self.seed))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        lots = self.length if self.length >= 0 else _LOTS
        return round(self.low * lots), round(self.high * lots)


def split_node(source: Node, part: Part, name: str | None) -> Node:
    if source.random_access:
        return _Gathered((source, _Members(part)), name=name)
    return _Streamed(source, part, name=name)


class _Gathered(Gather):
    kind = "split"
    requirement = SPLIT

    def title(self) -> str:
        return "split(elements, indices)"


class _Members(IndexedSource):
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

    def between(self, start: int, stop: int) -> Block:
        return self._table[start:stop]

    def gatherer(self, context: Context) -> Gatherer:
        return self._table.take

    @cached_property
    def _table(self) -> Columns:
        return Columns(
            nest.LEAF, [borrow(self.part.members(0, self.part.length))], self.cardinality
        )


class _Streamed(UnaryNode):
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

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _SplitCursor(self.part, ReplayedInput(self.input, context, state)).advance_to(
            position
        )


class _SplitCursor(ReplayingCursor):
    def __init__(self, part: Part, replayed: ReplayedInput):
        super().__init__(replayed)
        self._part = part

    def _produce(self, wanted: int) -> Block | None:
        source = self._input
        while self._part.cardinality:
            self._mark(start := source.position)
            if (block := source.read_ready(wanted)) is None:
                break
            members = self._part.members(start, source.position)
            if losses := places_of_losses(block):  # Every part has lost rows.
                members = np.union1d(members, list(losses))
            if len(members):
                return block.take(members)
        return None
