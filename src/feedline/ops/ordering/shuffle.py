"""`shuffle`."""

import itertools
import threading
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.elements import Array
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import (
    Cursor,
    State,
    ended_early,
    fields_of,
    skip_items,
    skip_stops_at_loss,
)
from feedline.engine.node import Node, UnaryNode
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits
from feedline.ops.ordering.shuffle_buffer import ShuffleBuffer, exchanged
from feedline.ops.ordering.shuffle_order import WHOLE, ShuffleOrder
from feedline.ops.sources.indexed import Range

_SLOTS_AT_ONCE = 1024
_RECENT_BLOCKS = 8
_FIRST_ROWS = 32
_FEW_ROWS, _PATIENCE = 8, 32


class Shuffle(UnaryNode):
    kind = "shuffle"
    traits = Traits(
        reads="nothing",
        order="by_position",
        count="same",
        rows="same",
        copies=False,
        whole_stream=False,
    )
    forwards_leaves = True

    size: int | None
    """`None` for the whole input."""
    randomness: Randomness
    each_epoch: bool

    def arguments(self) -> dict[str, Any]:
        return {"buffer_size": self.size, "reshuffle_each_iteration": self.each_epoch}

    def title(self) -> str:
        return f"shuffle({self.size or ''})"

    def random_source(self) -> Randomness:
        return self.randomness

    def random_use(self) -> RandomUse:
        return RandomUse(self.randomness.chosen, self.each_epoch)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        key = context.key(self.randomness, each_epoch=self.each_epoch)
        order = ShuffleOrder(key, min(self.size or WHOLE, WHOLE))
        if isinstance(self.input, Range):
            return _RangeCursor(self.input, order, context, position)
        buffer = _BufferPositions(self.input, order, context, position, state)
        try:
            cursor = _BlockShuffleCursor if buffer.input.pure else _OnDemandShuffleCursor
            return cursor(buffer, context, self.input.cardinality)
        except BaseException:
            buffer.input.close()
            raise


class _BufferPositions:
    """Works out which input positions the buffer holds at any step, and refills it on a restore."""

    def __init__(
        self, source: Node, order: ShuffleOrder, context: Context, position: int, state: State
    ):
        self.order = order
        self.start = position
        self.length: int | None = fields_of(state).get("length")
        """The input's length, once the input has ended."""
        self._input_has_state = not source.random_access
        self.wanted, self._consumed = self._contents(position)
        """The positions held at `start`: by slot or, if the input has ended, in output order."""
        self.input = source.open(context, self._oldest(position), fields_of(state).get("input"))

    def state(self, position: int, oldest: int | None = None) -> State:
        state: dict[str, Any] = {"length": self.order.length_needed(position, self.length)}
        if self._input_has_state:
            state["input"] = self.input.state(self._oldest(position) if oldest is None else oldest)
        return {key: value for key, value in state.items() if value is not None} or None

    def refill(self) -> Iterator[tuple[Array, Block]]:
        """Replay the input, and give the wanted elements, each with its index in `wanted`."""
        indices = np.argsort(self.wanted)
        indices = indices[self.wanted[indices] < self._consumed]
        positions, done = self.wanted[indices], 0
        while done < len(positions):
            start = int(positions[done])
            self.input.advance_to(start)
            block = self.input.read_at_most(min(self._consumed - start, self.input.peek()))
            if block is None:
                raise ended_early(self._consumed, start)
            stop = int(np.searchsorted(positions, start + len(block)))
            yield indices[done:stop], block.take(positions[done:stop] - start)
            done = stop
        self.input.advance_to(self._consumed)

    def _contents(self, position: int) -> tuple[Array, int]:
        if (length := self.order.length_needed(position, self.length)) is not None:
            return self.order.left_after(position, length), length
        if position == 0:
            return np.empty(0, np.int64), 0
        return self.order.held_after(position), self.order.size - 1 + position

    def _oldest(self, position: int) -> int:
        is_start = position == self.start
        held, consumed = (self.wanted, self._consumed) if is_start else self._contents(position)
        return int(held.min(initial=consumed))


class _RangeCursor(Cursor):
    """Shuffles a `range` by storing only positions, from which the values follow."""

    def __init__(self, source: Range, order: ShuffleOrder, context: Context, position: int):
        super().__init__(position=position, pure=True)
        self._order = order
        self._context = context
        self._length = source.cardinality
        self._numbers_at = source.gatherer(context)
        self._held: Array | None = None
        self._left: Array | None = None

    def state(self, position: int) -> State:
        length = self._order.length_needed(position, self._length)
        return None if length is None else {"length": length}

    def _produce(self, wanted: int) -> Block | None:
        order, start = self._order, self.position
        stop = start + self._context.block_rows(8, wanted, start)
        steps = order.steps_for(self._length)
        if (start, steps) == (0, 1):
            return self._numbers_at(order.slots(0, 1))  # Each slot still holds its own number.
        if start < steps:
            if self._held is None:
                self._held = order.held_after(start)
            return self._numbers_at(order.emitted(self._held, start, min(stop, steps)))
        if self._left is None:
            self._held, self._left = None, order.left_after(steps, self._length)
        positions = self._left[start - steps : stop - steps]
        return self._numbers_at(positions) if len(positions) else None

    def _skip(self, count: int) -> int:
        if count < self._order.size:
            return super()._skip(count)
        self._held = None  # Recomputing the buffer costs about as much as `size` steps.
        return min(count, self._length - self.position)

    def _release(self) -> None:
        self._held = self._left = None


class _BlockShuffleCursor(Cursor):
    """Takes a block's worth of steps at once, on handles to the elements in a `ShuffleBuffer`."""

    def __init__(self, buffer: _BufferPositions, context: Context, cardinality: int):
        super().__init__(buffer.input, position=buffer.start, pure=buffer.input.pure)
        self._buffer = buffer
        self._context = context
        size = buffer.order.size
        self._storage = ShuffleBuffer(min(size, max(cardinality, 0)), limit=size)
        self._row_bytes = 0
        self._handles = np.zeros(len(buffer.wanted), np.int64)
        """The buffer's handles: by slot or, once the input has ended, in output order."""
        self._tracker = _OldestTracker()
        for indices, block in buffer.refill():
            self._handles[indices] = self._add(block, buffer.wanted[indices])

    def state(self, position: int) -> State:
        return self._buffer.state(position, self._tracker.oldest(position))

    def _produce(self, wanted: int) -> Block | None:
        buffer = self._buffer
        if buffer.length is None:
            if self.position == 0:
                self._fill()
            if (block := self._read(wanted)) is not None:
                return self._exchange(block)
            held = self._handles[: buffer.input.position]
            self._handles = buffer.order.drain(held, self.position)
            buffer.length = buffer.input.position
        rows = self._context.block_rows(self._row_bytes, wanted, self.position)
        outgoing, self._handles = self._handles[:rows], self._handles[rows:]
        return self._storage.remove(outgoing) if len(outgoing) else None

    def _exchange(self, block: Block) -> Block:
        """Take a step for each of the block's elements, and return the elements that go out."""
        order, storage, steps = self._buffer.order, self._storage, self.position
        if not (isinstance(block, Columns) and storage.can_exchange(block)):
            outgoing = order.exchange(self._handles, self._add(block), steps)
            self._tracker.leave(outgoing, steps)
            storage.recycle(outgoing)
            return storage.remove(outgoing)
        slots, stop = order.vacancies(steps, len(block)), self._buffer.input.position
        self._handles[slots[0]] = storage.reserve()
        handles = self._handles.take(slots)
        self._tracker.exchange(handles, np.arange(stop - len(block), stop), steps)
        return storage.exchange(block, handles)

    def _read(self, wanted: int) -> Block | None:
        return self._buffer.input.read_ready(wanted)

    def _fill(self) -> None:
        source, size = self._buffer.input, self._buffer.order.size
        while missing := size - 1 - source.position:
            if not (ready := source.peek(1 if self.pure else min(missing, self._max_rows))):
                break
            block = source.read_at_most(min(missing, ready))
            assert block is not None
            self._add(block)
        self._handles = np.arange(source.position + 1)  # New storage counts handles from 0.

    @property
    def _max_rows(self) -> int:
        """How many rows make a block, if they are like the last."""
        return (
            min(self._context.block_rows(self._row_bytes), _SLOTS_AT_ONCE)
            if self._row_bytes
            else _FIRST_ROWS
        )

    def _add(self, block: Block, positions: Array | None = None) -> Array:
        self._row_bytes, stop = block.nbytes // len(block), self._buffer.input.position
        handles = self._storage.add(block)
        positions = np.arange(stop - len(block), stop) if positions is None else positions
        self._tracker.enter(handles, positions)
        return handles

    def _release(self) -> None:
        # A `repeat` keeps closed cursors, to ask them for their state.
        del self._storage, self._handles
        self._tracker = _OldestTracker()


class _OldestTracker:
    """Tracks the oldest input position in the buffer, now and for the last few blocks.

    `ShuffleOrder` can compute that too, but takes twenty times as long, for every saved state.
    """

    def __init__(self) -> None:
        self._held = np.empty(0, np.int64)
        """The input position of each handle's element."""
        self._left: tuple[tuple[int, Array], ...] = ()
        """The first step of each recent block, and the positions that went out in it."""
        self._lock = threading.RLock()
        """Another thread may save a state, and must not miss positions that are going out."""

    def enter(self, handles: Array, positions: Array) -> None:
        if (missing := int(handles.max()) + 1 - len(self._held)) > 0:
            self._held = np.append(self._held, np.full(max(missing, len(self._held)), WHOLE))
        self._held[handles] = positions

    def leave(self, handles: Array, step: int) -> None:
        with self._lock:
            self._note_left(step, self._held.take(handles))
            self._held[handles] = WHOLE

    def exchange(self, handles: Array, positions: Array, step: int) -> None:
        """`enter` and `leave` in one, to match `ShuffleBuffer.exchange`."""
        self.enter(handles[:1], positions[:1])  # Only the first handle can be new.
        with self._lock:
            self._note_left(step, exchanged(self._held, handles, positions))
            self._held[handles[-1]] = WHOLE

    def oldest(self, step: int) -> int | None:
        with self._lock:
            held, left = self._held.min(initial=WHOLE), self._left
        if not (step and left and left[0][0] <= step <= left[-1][0] + len(left[-1][1])):
            return None
        later = (x[max(0, step - first) :].min(initial=WHOLE) for first, x in left)
        return None if (oldest := int(min(held, *later))) == WHOLE else oldest

    def _note_left(self, step: int, positions: Array) -> None:
        self._left = (*self._left[-_RECENT_BLOCKS:], (step, positions))


class _OnDemandShuffleCursor(_BlockShuffleCursor):
    """Reads one element for each element that it gives, as an input with side effects requires.

    A consumer that keeps asking for a few elements at a time gets them from a plain list instead.
    """

    def __init__(self, buffer: _BufferPositions, context: Context, cardinality: int):
        self._stream: Generator[Item] | None = None
        self._small_reads = 0
        super().__init__(buffer, context, cardinality)

    def state(self, position: int) -> State:
        return super().state(position) if self._stream is None else self._buffer.state(position)

    def items(self) -> Iterator[Item]:
        if self._stream is None and not self._closed:
            pending = self.read_ready() if self._pending is not None else None
            self._stream = self._generate(pending)
        return self._stream or iter(())

    def _produce(self, wanted: int) -> Block | None:
        self._small_reads = self._small_reads + 1 if wanted < _FEW_ROWS else 0
        if self._stream is None and self._small_reads <= _PATIENCE:
            return super()._produce(wanted)
        items = list(itertools.islice(self.items(), min(wanted, _SLOTS_AT_ONCE)))
        return Rows.of(items) if items else None

    def _skip(self, count: int) -> int:
        if not skip_stops_at_loss():
            return super()._skip(count)
        return skip_items(self.items(), count)

    def _read(self, wanted: int) -> Block | None:
        return self._buffer.input.read_exactly(min(wanted, max(self._max_rows, _FIRST_ROWS) * 8))

    def _generate(self, pending: Block | None) -> Generator[Item]:
        buffer, order, steps = self._buffer, self._buffer.order, self.position
        held = self._held_items()
        yield from pending.items() if pending else ()
        if buffer.length is None:
            items = buffer.input.items()
            if steps == 0:
                held += itertools.islice(items, order.size - 1)
                held += [None] * (len(held) == order.size - 1)
            vacant = order.vacancy(steps)
            for item, slot in zip(items, self._slots(steps), strict=False):
                held[vacant] = item
                item, held[slot], vacant = held[slot], None, slot
                steps += 1
                yield item
            held[:] = [held[slot] for slot in order.drain(np.arange(len(held)), steps).tolist()]
            buffer.length = steps + len(held)
        held.reverse()
        while held:
            yield held.pop()

    def _held_items(self) -> list[Any]:
        """Move the buffer's elements out of its storage. The vacant slot gets `None`."""
        handles, is_running = self._handles, self._buffer.length is None
        if is_running and self.position == 0:
            return []
        vacant = [self._buffer.order.vacancy(self.position)] if is_running else []
        handles = np.delete(handles, vacant)
        held: list[Any] = list(self._storage.remove(handles).items()) if len(handles) else []
        for slot in vacant:
            held.insert(slot, None)
        self._storage = ShuffleBuffer(0, limit=0)
        return held

    def _slots(self, steps: int) -> Iterator[int]:
        for start in itertools.count(steps, _SLOTS_AT_ONCE):
            yield from self._buffer.order.slots(start, start + _SLOTS_AT_ONCE).tolist()

    def _release(self) -> None:
        super()._release()
        if self._stream is not None:
            self._stream.close()
