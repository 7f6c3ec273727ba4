"""`for_rank` after `lanes`: a rank reads its own lanes, and makes its rows of each batch of them.

Lanes are dealt in turn, and the number of ranks divides both theirs and the batch's size. So a
rank's rows of the global batches are its own lanes, dealt in turn, in batches of its share.
"""

from __future__ import annotations

import dataclasses
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import DataWarning, Failure, warn
from feedline.data.block import Block, Rows
from feedline.data.elements import Array
from feedline.data.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    Spec,
    TensorSpec,
)
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, State, fields_of
from feedline.engine.node import Node
from feedline.engine.requirement import RANKS_OF_LANES, Requirement
from feedline.engine.seeds import Cell
from feedline.lanes.dealing import UNENDED, positions_in_pass, share
from feedline.lanes.lanes import Lanes, lanes_under
from feedline.lanes.own_rows import OwnRowsCursor
from feedline.lanes.parts import rotation_of
from feedline.ops.batching.batch import ENDED
from feedline.ranks.for_rank import ForRank
from feedline.ranks.shareable import known_size
from feedline.ranks.slicing import batch_length


class Shares(NamedTuple):
    """What the stages between the lanes and the ranks do to the number of rows and of steps."""

    size: int | None
    """A rank's rows of a full batch. `None` if it gets its lanes' elements as they are."""
    drops_short: bool
    max_rows: int
    """The limit that a `take` before the batching puts on all ranks' rows, or else `UNENDED`."""
    max_steps: int
    """The limit that a `take` after the batching puts on the steps, or else `UNENDED`."""


class Ending(NamedTuple):
    steps: int
    """How many steps are left."""
    dropped: int
    """How many rows of all ranks those leave out."""


class LanesForRank(ForRank):
    """Its input is the plan for this rank alone: see `sharing.py`."""

    shares: Shares = field(kw_only=True, compare=False)
    written: Node = field(kw_only=True, compare=False)
    """The plan for all ranks together, which is the same on any number of them."""

    @cached_property
    def spec(self) -> Spec:
        if self.remainder != "pad" or (spec := self.input.spec) is UNKNOWN_SPEC:
            return self.input.spec
        return spec, TensorSpec([self.shares.size or known_size(spec)], bool)

    @cached_property
    def cardinality(self) -> int:
        # A `take` may leave the ranks with other numbers of rows as the lanes move on.
        rotations = range(self.world_size if self.shares.max_rows < UNENDED else 1)
        first, *others = (self._ending(rotation, {}) for rotation in rotations)
        if first is None or any(x is None or x.steps != first.steps for x in others):
            return UNKNOWN_CARDINALITY
        if self._lanes.is_endless and self.shares.max_rows == self.shares.max_steps == UNENDED:
            return INFINITE_CARDINALITY
        return min(first.steps, self.shares.max_steps)

    @property
    def needs_agreement(self) -> bool:
        """Whether the ranks have to tell each other when their lanes have ended."""
        is_even = self.world_size > 1 and self.remainder != "uneven"
        return is_even and self._lanes.lengths(0) is None

    @property
    def pure(self) -> bool:
        return self.input.pure and self.remainder != "pad" and not self.needs_agreement

    @property
    def requirement(self) -> Requirement | None:
        return None if self.world_size == 1 else RANKS_OF_LANES

    def as_written(self) -> Node:
        return self.written

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if state == ENDED:  # From a pipeline without `for_rank`.
            return EmptyCursor(position=position, pure=self.pure, state=state)
        saved = fields_of(state) or {"dealt": position * self.rows_a_step * self.world_size}
        ending = self._ending(rotation_of(self._lanes.rotation, context), saved)
        rows = context.own_rows or Cell(None)
        source = self.input.open(dataclasses.replace(context, own_rows=rows), position, state)
        return _RankCursor(self, source, rows.value, ending)

    @property
    def rows_a_step(self) -> int:
        return self.shares.size or 1

    def rows_in_step(self, rows: OwnRowsCursor, step: int) -> int:
        """How many of the rank's own rows a step has. It must have been read."""
        size = self.rows_a_step
        count = rows.count_between(step * size, (step + 1) * size)
        return 0 if count < size and self.shares.drops_short else count

    @cached_property
    def _lanes(self) -> Lanes:
        lanes = lanes_under(self.input)
        assert lanes is not None
        return lanes

    def _ending(self, rotation: int, state: dict[str, Any]) -> Ending | None:
        """How the ranks end from a state on, or `None` unless that is known and alike for all."""
        if (left := self._rows_left(rotation, state)) is None:
            return None
        size = self.rows_a_step
        usable = left - left % size if self.shares.drops_short else left
        steps = -(-usable // size)
        if self.remainder != "drop":
            is_alike = self.remainder == "pad" or steps.min() == steps.max()
            return Ending(int(steps.max()), 0) if is_alike else None
        # A short last batch is kept only if it is as short on every rank.
        least = int(usable.min())
        kept = least if least == usable.max() else least - least % size
        dropped = int(left.sum()) - kept * self.world_size
        is_asked_for = self.shares.drops_short and dropped < size * self.world_size
        return Ending(-(-kept // size), 0 if is_asked_for else dropped)

    def _rows_left(self, rotation: int, state: dict[str, Any]) -> Array | None:
        """For each rank, how many rows its lanes have left. `None` if their lengths are unknown."""
        if (lengths := self._lanes.lengths(rotation)) is None:
            return None
        ranks, dealt = np.arange(self.world_size), state.get("dealt", 0)
        if not self._lanes.is_endless:
            history = state.get("ranks", [[0, self.world_size]])
            lengths = lengths - positions_in_pass(dealt, history, lengths)
        left: Array = lengths.reshape(-1, self.world_size).sum(0)
        if (most := self.shares.max_rows) < UNENDED:
            allowed = share(most, ranks, self.world_size) - share(dealt, ranks, self.world_size)
            left = np.clip(allowed, 0, left)
        return left


class _RankCursor(Cursor):
    def __init__(
        self, node: LanesForRank, source: Cursor, rows: OwnRowsCursor, ending: Ending | None
    ):
        super().__init__(source, position=source.position, pure=source.pure and node.pure)
        self._node, self._input, self._rows, self._ending = node, source, rows, ending
        self._stop = UNENDED if ending is None else self.position + ending.steps

    def state(self, position: int) -> State:
        return self._rows.state(position * self._node.rows_a_step)

    def _produce(self, wanted: int) -> Block | None:
        node, source = self._node, self._input
        if not (left := self._stop - self.position):
            self._report_dropped()
            return None
        most = 1 if node.remainder == "pad" else left
        block = source.read_at_most(min(most, source.peek(min(most, wanted))))
        return self._masked(block) if block is not None and node.remainder == "pad" else block

    def _skip(self, count: int) -> int:
        is_open_ended = self._ending is None and self._node.remainder == "pad"
        if is_open_ended or self.position == self._stop:
            return super()._skip(count)
        return self._input.skip(min(count, self._stop - self.position))

    def _masked(self, block: Block) -> Block | None:
        node, (batch,) = self._node, block.elements()
        count = node.rows_in_step(self._rows, self.position)
        if not count and node.world_size == 1:
            return None
        if type(batch) is Failure:
            return block
        if node.shares.size is None:
            return Rows([(batch, np.full(batch_length(batch), bool(count)))])
        return Rows([(batch, np.arange(node.shares.size) < count)])

    def _report_dropped(self) -> None:
        node = self._node
        if self._ending and self._ending.dropped and self._stop < node.shares.max_steps:
            unit = "row(s)" if node.shares.size else "element(s)"
            warn(
                f"{node} dropped the last {self._ending.dropped} {unit}, which {node.world_size} "
                'ranks can\'t share equally. To keep them, pass remainder="pad" or "uneven".',
                DataWarning,
            )
