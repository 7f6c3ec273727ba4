"""Takes elements in turn from several datasets, each made from one element of the input."""

import contextlib
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import Failure
from feedline.data.block import Block, Rows
from feedline.data.elements import Element
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, State, ended_early, fields_of
from feedline.engine.node import UnaryNode
from feedline.engine.replay import Replaying
from feedline.engine.traits import Traits

AUTOTUNED_CYCLE = 16
"""Fixed, since the order of elements depends on it."""

START: dict[str, Any] = {
    "start": 0,
    "slots": [],
    "turn": 0,
    "taken": 0,
    "consumed": 0,
    "input": None,
}
"""The state at position 0. A saved slot has `source`, `position` and maybe an `input` state."""


class Interleaving(UnaryNode):
    """The base of `interleave`, `flat_map` and the readers, which open a dataset per element."""

    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="split",
        copies=False,
        whole_stream=False,
    )

    cycle_length: int
    block_length: int

    @abstractmethod
    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        """A cursor on the dataset that `element` stands for."""

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def arguments(self) -> dict[str, Any]:
        return {"cycle_length": self.cycle_length, "block_length": self.block_length}


class CycleSlot(NamedTuple):
    source: int
    """The position in the input of the element that this dataset was made from."""
    cursor: Cursor


class CycleState(NamedTuple):
    """A landmark: each slot with its position, whose turn it is, and how much has been read."""

    slots: list[tuple[CycleSlot, int] | None]
    turn: int
    taken: int
    consumed: int


class FailedCursor(EmptyCursor):
    """Stands for a dataset that could not be made. Its only element is the failure."""

    def __init__(self, failure: Failure, position: int):
        super().__init__(position=position, pure=True)
        self._pending = None if position else Rows([failure.as_loss()])


class InterleaveCursor(Replaying[CycleState], Cursor):
    """A slot whose dataset ends loses its turn, and is filled when the cycle comes back to it."""

    def __init__(self, node: Interleaving, context: Context, state: State):
        state = fields_of(state) or START
        sources = [slot["source"] for slot in state["slots"] if slot]
        self._input = node.input.open(context, min([*sources, state["consumed"]]), state["input"])
        super().__init__(self._input, position=state["start"], pure=node.pure)
        self._node = node
        self._context = context
        self._turn: int = state["turn"]
        self._given: int = state["taken"]
        """How many elements the slot whose turn it is has given in this turn."""
        self._exhausted = False
        self._slots: list[CycleSlot | None] = [None] * node.cycle_length
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self._reopen(state["slots"])
            self._input.advance_to(state["consumed"])
            on_error.pop_all()
        self._start_marking(self.position, self._snapshot())

    def _state_from(self, start: int, snapshot: CycleState, position: int) -> State:
        slots = [entry and _slot_state(*entry) for entry in snapshot.slots]
        oldest = min([*(entry[0].source for entry in snapshot.slots if entry), snapshot.consumed])
        return {
            "start": start,
            "slots": slots,
            "turn": snapshot.turn,
            "taken": snapshot.taken,
            "consumed": snapshot.consumed,
            "input": self._input.state(oldest),
        }

    def _produce(self, wanted: int) -> Block | None:
        self.mark(self.position, self._snapshot())
        while not self._exhausted or any(self._slots):
            self._check_cancelled()
            if self._slots[self._turn] is None and not self._exhausted:
                self._slots[self._turn] = self._open_next()
            if (slot := self._slots[self._turn]) is not None:
                if block := self._whole_rounds(wanted) or self._rest_of_turn(slot, wanted):
                    return block
                self._slots[self._turn] = None
            self._end_turn()
            if slot is not None:  # So that a restore need not open the dataset that has ended.
                self.mark(self.position, self._snapshot())
        return None

    def _skip(self, count: int) -> int:
        """Has the open datasets skip for themselves, where that can't change the turn order."""
        self.mark(self.position, self._snapshot())
        if self._node.cycle_length == 1:
            while slot := self._slots[0] or (None if self._exhausted else self._open_next()):
                self._slots[0] = slot
                if skipped := slot.cursor.skip(count):
                    return skipped
                self._slots[0] = None
            return 0
        cursors, run = self._in_turn(), self._node.block_length
        if cursors and (rounds := count // len(cursors) // run):
            each = min(rounds, *(cursor.known_remaining() // run for cursor in cursors)) * run
            if each > 0:
                return sum(cursor.skip(each) for cursor in cursors)
        return super()._skip(count)

    def _in_turn(self) -> list[Cursor]:
        """The open cursors in turn order. Empty if a turn is half done or a slot needs filling."""
        if self._given or not (self._exhausted or all(self._slots)):
            return []
        slots = self._slots[self._turn :] + self._slots[: self._turn]
        return [slot.cursor for slot in slots if slot]

    def _whole_rounds(self, wanted: int) -> Block | None:
        """As many whole rounds as every open dataset has ready, or `None` to take single turns."""
        if self._node.cycle_length == 1:
            return self._slots[0] and self._slots[0].cursor.read_ready(wanted)
        cursors, run = self._in_turn(), self._node.block_length
        if not cursors or not all(cursor.pure for cursor in cursors):
            return None
        rounds = min(cursor.peek() for cursor in cursors) // run
        if not rounds:
            return None
        block = concatenate([part for x in cursors if (part := x.read_at_most(rounds * run))])
        order = np.arange(len(block)).reshape(len(cursors), rounds, run).swapaxes(0, 1)
        return block.take(order.ravel())

    def _rest_of_turn(self, slot: CycleSlot, wanted: int) -> Block | None:
        left = self._node.block_length - self._given
        block = slot.cursor.read_at_most(left if slot.cursor.pure else min(left, wanted))
        if block is not None:
            self._given += len(block)
            if len(block) == left:
                self._end_turn()
        return block

    def _end_turn(self) -> None:
        self._turn, self._given = (self._turn + 1) % len(self._slots), 0

    def _open_next(self, position: int = 0, state: State = None) -> CycleSlot | None:
        self._exhausted = (slot := self._open(position, state)) is None
        return slot

    def _open(self, position: int = 0, state: State = None) -> CycleSlot | None:
        source = self._input.position
        if (block := self._input.read_at_most(1)) is None:
            return None
        (element,) = block.elements()
        if type(element) is Failure:
            return CycleSlot(source, FailedCursor(element, position))
        return CycleSlot(source, self._own(self._inner(source, element, position, state)))

    def _inner(self, source: int, element: Element, position: int, state: State) -> Cursor:
        return self._node.open_inner(self._context.within(source), element, position, state)

    @property
    def _consumed(self) -> int:
        return self._input.position

    def _reopen(self, slots: list[Any]) -> None:
        for source, index in sorted((slot["source"], i) for i, slot in enumerate(slots) if slot):
            self._input.advance_to(source)
            saved = slots[index]
            slot = self._open_next(*(saved["position"], saved["input"]) if "input" in saved else ())
            if slot is None:
                raise ended_early(source + 1, source)
            self._slots[index] = slot
            slot.cursor.advance_to(saved["position"])

    def _snapshot(self) -> CycleState:
        slots = [slot and (slot, slot.cursor.position) for slot in self._slots]
        return CycleState(slots, self._turn, self._given, self._consumed)


def _slot_state(slot: CycleSlot, position: int) -> State:
    return {"source": slot.source, "position": position, "input": slot.cursor.state(position)}
