"""The stage between a rank's lanes and its `batch`, which counts the rank's rows and pads them."""

import contextlib
from dataclasses import field
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import Node, UnaryNode
from feedline.engine.traits import Traits
from feedline.lanes.cursors import LANE_PLACES
from feedline.lanes.dealing import share


class OwnRows(UnaryNode):
    kind = "own_rows"
    traits = Traits(
        reads="nothing", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    in_checkpoint = False
    forwards_leaves = True

    rank: int
    world_size: int
    padding_from: Node | None = field(compare=False)
    """The plan of all ranks' rows, to take a filler row from. `None` if the rank does not pad."""

    @property
    def cardinality(self) -> int:
        return self.input.cardinality if self.padding_from is None else UNKNOWN_CARDINALITY

    def title(self) -> str:
        return "count_rows_of_rank()" if self.padding_from is None else "pad_rows_of_rank()"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        # Where lanes make batches, a step of another number of ranks took another number of them.
        dealt = fields_of(state).get("dealt", position * self.world_size)
        source = self.input.open(context, share(dealt, self.rank, self.world_size), state)
        cursor = OwnRowsCursor(self, source, context, position, dealt)
        if context.own_rows is not None:
            context.own_rows.value = cursor
        return cursor


class OwnRowsCursor(Cursor):
    def __init__(self, node: OwnRows, source: Cursor, context: Context, position: int, dealt: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node, self._input, self._context = node, source, context
        self._first, self._dealt, self._offset = position, dealt, source.position - position
        self.length: int | None = None
        """The position after the rank's last row, once that has been seen."""
        self._filler: Block | None = None
        """The first row of the pass that did not fail."""
        self._is_from_start = not dealt

    def state(self, position: int) -> State:
        """A position may lie beyond the rank's rows, where other ranks go on."""
        own = position if self.length is None else min(position, self.length)
        state: dict[str, Any] = dict(fields_of(self._input.state(own + self._offset)))
        state["dealt"] = self._dealt + (position - self._first) * self._node.world_size
        if own < position:
            state[LANE_PLACES] = dict.fromkeys(state[LANE_PLACES])
        return state

    def count_between(self, start: int, stop: int) -> int:
        """How many of the positions that have been read, from `start` to `stop`, hold own rows."""
        return max(0, (stop if self.length is None else min(stop, self.length)) - start)

    def _produce(self, wanted: int) -> Block | None:
        pads = self._node.padding_from is not None
        if self.length is None and (block := self._input.read_ready(wanted)) is not None:
            if pads and self._is_from_start and self._filler is None:
                self._filler = _first_good_row(block)
            return block
        self.length = self.position if self.length is None else self.length
        if pads and (filler := self._filler or self._find_filler()) is not None:
            return filler.take(np.zeros(wanted, np.int64)).borrowed()
        return None

    def _find_filler(self) -> Block | None:
        """Read the first row again after a restore. A rank that has no row takes another's."""
        node, context = self._node, self._context
        assert node.padding_from is not None
        everyone = context.plan_inner(node.padding_from, context.options)
        for rows in [everyone] if self._is_from_start else [node.input, everyone]:
            with contextlib.closing(rows.open(context)) as cursor:
                while self._filler is None and (block := cursor.read_at_most(1)) is not None:
                    self._filler = _first_good_row(block)
            if self._filler is not None:
                break
        return self._filler


def _first_good_row(block: Block) -> Block | None:
    rows = (block[index : index + 1] for index in range(len(block)))
    row = next((row for row in rows if not row.failures()), None)
    return row and row.take(np.zeros(1, np.int64)).borrowed()
