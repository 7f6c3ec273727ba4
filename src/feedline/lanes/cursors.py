"""The cursors that deal the elements of a process's lanes in turn."""

import itertools
import threading
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import FailedPreconditionError
from feedline.data.block import Block, Item
from feedline.data.joining import concatenate
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.lanes.dealing import UNENDED, Ranks, after_dealing
from feedline.runtime.threads import JOIN_TIMEOUT, Executor, TaskQueue

LANE_PLACES = "lane_places"
"""In a state: by lane, its position and its input's state there, or `None` if it has ended."""


class Deal(NamedTuple):
    """Where the dealing of all ranks stood when a cursor was opened."""

    dealt: int
    """How many elements all ranks together had been dealt."""
    world_size: int
    history: Ranks
    is_endless: bool
    """Whether the ranks count on no lane ever ending."""

    def state(self, own_since: int, places: Mapping[int, Any]) -> dict[str, Any]:
        """The state after this rank has dealt `own_since` more elements, as every other has."""
        return {
            "dealt": self.dealt + own_since * self.world_size,
            "ranks": [list(entry) for entry in self.history],
            LANE_PLACES: {str(lane): place for lane, place in places.items()},
        }


class _Dealer(Cursor):
    def _start(self, own: range, lanes: Mapping[int, Cursor], deal: Deal) -> None:
        """`lanes` has a cursor for each of the `own` lanes that has not ended."""
        self._numbers, self._lanes, self._deal = own, dict(lanes), deal
        self._first = self.position
        self._starts = np.array([lane.position for lane in lanes.values()], np.int64)
        self._lengths = np.full(len(lanes), UNENDED)

    def state(self, position: int) -> State:
        lengths, count = self._lengths.copy(), position - self._first
        positions = after_dealing(count, self._starts, lengths).tolist()
        places: dict[int, Any] = dict.fromkeys(self._numbers)
        for (number, lane), at, length in zip(self._lanes.items(), positions, lengths, strict=True):
            places[number] = [at, lane.state(at)] if at < length else None
        return self._deal.state(count, places)

    def _note_end(self, index: int, length: int) -> None:
        """Record that a lane has ended. `index` counts the lanes that have a cursor."""
        if self._deal.is_endless and self._deal.world_size > 1:
            raise FailedPreconditionError(
                f"Lane {list(self._lanes)[index]} should be endless, but has ended after {length} "
                "elements, so the ranks' rows would no longer make up the global batches. What it "
                "repeats has given nothing in a whole cycle through its parts: check its filters."
            )
        self._lengths[index] = length


class ElementDealer(_Dealer, ElementCursor):
    """Takes one element at a time, as lanes whose functions have effects require."""

    def __init__(self, own: range, lanes: Mapping[int, Cursor], deal: Deal, position: int):
        super().__init__(*lanes.values(), position=position)
        self._start(own, lanes, deal)

    def _generate(self) -> Generator[Item]:
        cursors = list(self._lanes.values())
        live = [(i, x.position, x.items()) for i, x in enumerate(cursors)]
        # A level is a position within the lanes. After a restore, some start at a later one.
        for level in itertools.count(min((start for _, start, _ in live), default=0)):
            self._check_cancelled()
            if not live:
                return
            for index, start, items in live:
                if start > level:
                    continue
                if (item := next(items, None)) is not None:
                    yield item
                else:
                    self._note_end(index, level)
                    cursors[index].close()
                    live = [entry for entry in live if entry[0] != index]


class BlockDealer(_Dealer):
    """Takes several rounds at once, from lanes that may run ahead."""

    def __init__(
        self,
        own: range,
        lanes: Mapping[int, Cursor],
        deal: Deal,
        position: int,
        context: Context,
        *,
        pure: bool,
    ):
        super().__init__(*lanes.values(), position=position, pure=pure)
        self._start(own, lanes, deal)
        self._context = context
        self._row_bytes = context.block_bytes
        self._is_started = False

    def _produce(self, wanted: int) -> Block | None:
        if not self._is_started:
            self._is_started = True
            for lane in self._lanes.values():
                if isinstance(lane, AheadCursor):
                    lane.start()
        live = [(i, lane) for i, lane in enumerate(self._lanes.values()) if self._goes_on(i, lane)]
        if len(live) <= 1:
            return live[0][1].read_ready(wanted) if live else None
        # Lanes whose blocks are about to end read on, since short rounds would cost the most.
        ready = sorted(lane.peek() for _, lane in live)[len(live) // 2]
        rounds = min(ready, max(1, 2 * self._context.block_rows(self._row_bytes) // len(live)))
        level = min(lane.position for _, lane in live) + rounds  # Each lane is read up to here.
        blocks, turns = [], []
        for index, lane in live:
            if (start := lane.position) < level and (block := lane.read_exactly(level - start)):
                blocks.append(block)
                turns.append(np.arange(start, lane.position))
            if lane.position < level:
                self._note_end(index, lane.position)
        dealt = concatenate(blocks)
        self._row_bytes = dealt.nbytes // len(dealt)
        if rounds == 1:
            return dealt
        if len(dealt) == rounds * len(blocks):  # Each lane is in every round, so no sort is needed.
            return dealt.take(np.arange(len(dealt)).reshape(-1, rounds).T.ravel())
        return dealt.take(np.concatenate(turns).argsort(kind="stable"))

    def _goes_on(self, index: int, lane: Cursor) -> bool:
        if not (ready := lane.peek()):
            self._check_cancelled()
            self._note_end(index, lane.position)
        return ready > 0

    def _release(self) -> None:
        for lane in self._lanes.values():  # All at once, so that the waits for threads overlap.
            if isinstance(lane, AheadCursor):
                lane.cancel()


class AheadCursor(Cursor):
    """Keeps one block of a lane ready, on the threads that all the lanes share."""

    def __init__(self, lane: Cursor, context: Context, queue: TaskQueue):
        super().__init__(position=lane.position, pure=True)
        self._lane = lane
        self._executor = Executor[Block | None](context, queue)
        self._reading = threading.Lock()
        self._reader: int | None = None
        """The thread that holds `_reading`."""

    def start(self) -> None:
        self._executor.submit(self._read)

    def state(self, position: int) -> State:
        return self._lane.state(position)

    def cancel(self) -> None:
        super().cancel()
        self._executor.cancel()
        self._lane.cancel()

    def _produce(self, wanted: int) -> Block | None:
        if (block := self._executor.result()) is not None:
            self.start()
        return block

    def _read(self) -> Block | None:
        with self._reading:
            self._reader = threading.get_ident()
            try:
                return self._lane.read_ready()
            finally:
                self._reader = None
                if self._cancelled:  # A running generator can't be closed from another thread.
                    self._lane.close()

    def _release(self) -> None:
        self.cancel()
        # Garbage collection may close the cursor on the very thread that is reading.
        if self._reader != threading.get_ident() and self._reading.acquire(timeout=JOIN_TIMEOUT):
            try:
                self._lane.close()
            finally:
                self._reading.release()
