"""An interleave whose datasets are opened and read ahead, each by a thread of its own."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable

from feedline.data.block import Block
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import Journal
from feedline.ops.combining.interleave import CycleSlot, CycleState, InterleaveCursor, Interleaving
from feedline.runtime.lookahead import for_all_lanes, width_of
from feedline.runtime.prefetcher import Prefetcher
from feedline.runtime.statistics import note_queue, waiting
from feedline.runtime.threads import POLL_SECONDS
from feedline.runtime.tuning import TaskSizer


def open_interleaving(node: Interleaving, context: Context, position: int, state: State) -> Cursor:
    if node.parallel is None:
        return InterleaveCursor(node, context, state).advance_to(position)
    if node.parallel.in_order:
        return ParallelCursor(node, context, state).advance_to(position)
    return UnorderedCursor(node, context, state).advance_to(position).become_unordered()


class ParallelCursor(InterleaveCursor):
    """Keeps the order of `InterleaveCursor`, with each dataset behind a `Prefetcher`."""

    def __init__(self, node: Interleaving, context: Context, state: State):
        assert node.parallel is not None
        self._parallel = node.parallel
        self._width = width_of(context, node.parallel, node.cycle_length)
        self._gate = for_all_lanes(context, node.parallel, threading.Semaphore, self._width)
        self._changed = threading.Event()
        self._upcoming: deque[CycleSlot] = deque()
        self._is_started = False
        self._remote = None
        if node.parallel.is_remote:
            # Pickling and processes are slow to import.
            from feedline.ops.combining.remote_interleave import RemoteDatasets

            self._remote = RemoteDatasets(node, context, self._width)
        super().__init__(node, context, state)

    def _produce(self, wanted: int) -> Block | None:
        if not self._is_started:
            self._is_started = True
            for slot in filter(None, self._slots):
                _start(slot)
        cursors = [slot.cursor for slot in self._slots if slot]
        fill = sum(map(_is_ready, cursors)) / max(1, len(cursors))
        note_queue(fill, min(self._width, len(self._slots)))
        return self._next_block(wanted)

    def _next_block(self, wanted: int) -> Block | None:
        return super()._produce(wanted)

    @property
    def _consumed(self) -> int:
        return self._upcoming[0].source if self._upcoming else self._input.position

    def _open_next(self, position: int = 0, state: State = None) -> CycleSlot | None:
        if not (self._is_started or self._upcoming):
            return super()._open_next(position, state)
        # A file opens quickly. A function may do all of its work before it returns a dataset.
        spare = 0 if self._node.reads_files else min(self._width, len(self._slots))
        while len(self._upcoming) < self._slots.count(None) + spare and (slot := self._open()):
            self._upcoming.append(_start(slot))
        self._exhausted = not self._upcoming
        return self._upcoming.popleft() if self._upcoming else None

    def _inner(self, source: int, element: Element, position: int, state: State) -> Cursor:
        sizer = TaskSizer(self._context, self._parallel.executor)
        inner: Cursor
        if self._remote is None:
            opening = functools.partial(super()._inner, source, element, position, state)
            inner = _LocalCursor(opening, position, state, sizer, self._gate)
        else:
            inner = self._remote.cursor(source, element, position, state, sizer)
        budget = self._context.ram_budget // (len(self._slots) + self._width)
        return Prefetcher(inner, None, budget, self._changed.set)

    def _release(self) -> None:
        self.cancel()  # Cancel every dataset first, so that the waits for their threads overlap.


class UnorderedCursor(ParallelCursor):
    """Takes from whichever dataset has something ready. Its states are exact, with no replay."""

    def __init__(self, node: Interleaving, context: Context, state: State):
        self._journal: Journal[CycleState] | None = None
        super().__init__(node, context, state)

    def state(self, position: int) -> State:
        if self._journal is None or position < self._first:
            return super().state(position)
        start, snapshot = self._journal.before(position)
        slots, turn = list(snapshot.slots), snapshot.turn
        if entry := slots[turn]:
            slots[turn] = entry[0], entry[1] + position - start
        return self._state_from(position, snapshot._replace(slots=slots, taken=0), position)

    def become_unordered(self) -> Cursor:
        """Switch to any order. Called after a restore has replayed, in order, to its position."""
        self._first, take_state = self.position, self._context.resources.take_state
        if self._pending is not None:
            return self  # It has read past that point already, and so stays in order.
        self._journal = Journal(self.position, self._snapshot(), take_state)
        return self

    def _skip(self, count: int) -> int:
        return super()._skip(count) if self._journal is None else Cursor._skip(self, count)

    def _next_block(self, wanted: int) -> Block | None:
        if self._journal is None:
            return super()._next_block(wanted)
        while not self._exhausted or any(self._slots):
            self._changed.clear()
            self._check_cancelled()
            for _ in self._slots:
                self._end_turn()
                if self._slots[self._turn] is None and not self._exhausted:
                    self._slots[self._turn] = self._open_next()
                if (slot := self._slots[self._turn]) and _is_ready(slot.cursor):
                    snapshot = self._snapshot()
                    if (block := slot.cursor.read_ready()) is not None:
                        self._journal.add(self.position, snapshot)
                        return block
                    self._slots[self._turn] = None
                    self._changed.set()
            if any(self._slots):
                waiting(self._changed.wait, POLL_SECONDS)
        return None


def _start(slot: CycleSlot) -> CycleSlot:
    if isinstance(slot.cursor, Prefetcher):
        slot.cursor.start()
    return slot


def _is_ready(cursor: Cursor) -> bool:
    return not isinstance(cursor, Prefetcher) or cursor.is_ready


class _LocalCursor(Cursor):
    """Opens an inner dataset on the thread that first reads it.

    It counts as pure because the user asked for reading ahead.
    """

    def __init__(
        self,
        opening: Callable[[], Cursor],
        position: int,
        state: State,
        sizer: TaskSizer,
        gate: threading.Semaphore,
    ):
        super().__init__(position=position, pure=True)
        self._opening, self._first_state, self._sizer, self._gate = opening, state, sizer, gate
        self._inner: Cursor | None = None

    def state(self, position: int) -> State:
        return self._first_state if self._inner is None else self._inner.state(position)

    def _produce(self, wanted: int) -> Block | None:
        waiting(self._gate.acquire)
        try:
            inner, start = self._opened(), time.perf_counter()
            block = inner.read_ready() if inner.pure else inner.read_at_most(self._sizer.size)
        finally:
            self._gate.release()
        if block is not None:
            self._sizer.observe(block, time.perf_counter() - start)
        return block

    def _skip(self, count: int) -> int:
        return self._opened().skip(count)

    def _opened(self) -> Cursor:
        self._check_cancelled()
        if self._inner is None:
            self._inner = self._own(self._opening())
        return self._inner

    def _release(self) -> None:
        del self._opening
