"""Cursors: the running form of a node, for one pass."""

import contextvars
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, Protocol, Self, TypeVar

from feedline.base.errors import Cancelled, CheckpointError, Failure, is_loss
from feedline.data.block import Block, Item, Rows
from feedline.data.joining import concatenate

State = dict[str, Any] | list[Any] | str | None
"""The JSON value that a node needs to reopen at a position. `None` if the position is enough."""

_MAX_ROWS = 1024

_losses = contextvars.ContextVar[list[Failure] | None]("losses", default=None)
"""Set by `skip_to_loss`. A skip passes up through many cursors, and any may meet the data loss."""


class Owned(Protocol):
    """What a cursor cancels and closes: an input, or the tasks that work ahead for it."""

    @property
    def closed(self) -> bool: ...

    def cancel(self) -> None: ...

    def close(self) -> None: ...


OwnedT = TypeVar("OwnedT", bound=Owned)


class Cursor(ABC):
    """Reads one node's output, a block at a time.

    To write an operator's cursor, define `_produce`, and `state` if there is an input.
    `RelayCursor` and `ReplayingCursor` (replay.py) supply `state` for the usual cases. This base
    class buffers unread elements, counts positions, and cancels and closes the inputs.

    A consumer reads and skips blocks. It may switch to `items`, but never back.
    """

    def __init__(self, *inputs: Owned, position: int, pure: bool):
        self.position = position
        """The number of elements before the next block. `items` need not update it."""
        self.pure = pure
        """Whether this cursor and all upstream may run ahead with no visible side effect."""
        self.current: Block | None = None
        """The block that `items` is iterating over, which ends at `position`."""
        self._inputs = list(inputs)
        self._pending: Block | None = None
        self._taken = 0
        self._closed = False
        self._cancelled = False

    # 1. What an operator defines. Only `_produce` has no default.

    @abstractmethod
    def _produce(self, wanted: int) -> Block | None:
        """The non-empty block that starts at `position`, or `None` at the end.

        The consumer is sure to need `wanted` elements, but fewer will do. Only a pure cursor may
        produce more, ideally a multiple of `wanted`.
        """

    def state(self, position: int) -> State:
        """What `Node.open` needs to start at `position`, which may be any position passed so far.

        May be called after `close`, and while another thread is reading.
        """
        return None

    def _skip(self, count: int) -> int:
        """Skip 1 to `count` elements and return how many, or 0 at the end. Override to seek.

        Must stop just after a failure that truncates the data, and call `report_skipped_loss`.
        """
        block = self._produce(1 if self.pure else count)
        if block is None:
            return 0
        self._pending, self._taken = block, 0
        return self._skip_pending(count)

    def known_remaining(self) -> int:
        """A lower bound on the number of elements left, found without reading them."""
        return 0

    def _release(self) -> None:  # noqa: B027 (most cursors hold nothing)
        """Free the cursor's own files or threads. `close` takes care of the inputs."""

    # 2. What consumers call: the next stage, or the iterator.

    @property
    def closed(self) -> bool:
        return self._closed

    def peek(self, wanted: int = 1) -> int:
        """Buffer a block if none is buffered. Returns its unread length, or 0 at the end."""
        if self._pending is None and not self._closed:
            if self._cancelled:
                raise Cancelled
            self._pending, self._taken = self._produce(wanted), 0
        if self._pending is None:
            self.close()
            return 0
        return len(self._pending) - self._taken

    def read_at_most(self, count: int) -> Block | None:
        """The next 1 to `count` elements, or `None` at the end."""
        return self._hand_on(min(count, self.peek(count)))

    def read_ready(self, wanted: int = 1) -> Block | None:
        """As `read_at_most`, but returns the whole buffered block, which may exceed `wanted`."""
        return self._hand_on(self.peek(wanted))

    def read_exactly(self, count: int) -> Block | None:
        """The next `count` elements, from as many blocks as it takes. Fewer only at the end."""
        parts, missing = [], count
        # Asking a pure cursor for the full `count` aligns its next block with such reads.
        while missing and self.peek(count if self.pure else missing):
            parts.append(self._cut(min(missing, self.peek())))
            self.position += len(parts[-1])
            missing -= len(parts[-1])
        return concatenate(parts) if parts else None

    def skip(self, count: int) -> int:
        """Skip `count` elements as cheaply as possible. Returns how many were skipped."""
        start = self.position
        while (left := start + count - self.position) and not self._closed:
            self._check_cancelled()
            skipped = self._skip(left) if self._pending is None else self._skip_pending(left)
            self.position += skipped
            if not skipped:
                self.close()
            if skip_has_met_loss():
                break
        return self.position - start

    def skip_to_loss(self, count: int) -> Failure | None:
        """As `skip`, but stop just after a failure that truncates the data, and return it.

        For a stage that drops elements for good. A restore, or a worker that leaves elements to
        other workers, uses `skip`, because another reader delivers the failure.
        """
        losses: list[Failure] = []
        token = _losses.set(losses)
        try:
            self.skip(count)
        finally:
            _losses.reset(token)
        return losses[0] if losses else None

    def skip_past_losses(self, count: int) -> None:
        """As `skip`, but never stop at a loss, even within a `skip_to_loss`."""
        token = _losses.set(None)
        try:
            self.skip(count)
        finally:
            _losses.reset(token)

    def items(self) -> Iterator[Item]:
        """All remaining elements with their origins, one at a time."""
        return itertools.chain.from_iterable(x.items() for x in iter(self.read_current, None))

    def cancel(self) -> None:
        """From any thread: make work in progress, here and upstream, raise `Cancelled` soon."""
        self._cancelled = True
        for cursor in tuple(self._inputs):
            cursor.cancel()

    def close(self) -> None:
        """Release everything, upstream too. Safe to call twice."""
        if not self._closed:
            self._closed = True
            self._pending = self.current = None
            try:
                self._release()
            finally:
                self._close_inputs()

    # 3. Helpers for subclasses and for `Node.open`.

    def advance_to(self, position: int) -> Self:
        """Replay from a landmark up to `position`. A `CheckpointError` if the data ends first."""
        try:
            self.skip_past_losses(position - self.position)
            if self.position < position:
                raise ended_early(position, self.position)
        except BaseException:
            self.close()
            raise
        return self

    def _own(self, owned: OwnedT) -> OwnedT:
        """Adopt an input or task that was opened later, to be cancelled and closed with this."""
        self._inputs = [*(other for other in self._inputs if not other.closed), owned]
        self._check_cancelled()
        return owned

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled

    # 4. For the engine alone.

    def read_current(self) -> Block | None:
        self.current = self.read_ready()
        return self.current

    def abandon(self) -> None:
        """Mark as closed without releasing anything. After a fork, the parent owns the files."""
        self._closed = True

    def _close_inputs(self) -> None:
        while self._inputs:
            try:
                self._inputs.pop().close()
            except BaseException:
                self._close_inputs()
                raise

    def _hand_on(self, count: int) -> Block | None:
        self.position += count
        return self._cut(count) if count else None

    def _cut(self, count: int) -> Block:
        block, start = self._pending, self._taken
        assert block is not None
        self._taken += count
        if self._taken == (length := len(block)):
            self._pending = None
        return block if count == length else block[start : start + count]

    def _skip_pending(self, count: int) -> int:
        count, block = min(count, self.peek()), self._pending
        assert block is not None
        if losses := losses_by_index(block[self._taken : self._taken + count]):
            count = min(losses) + 1
            report_skipped_loss(losses[count - 1])
        return len(self._cut(count))


class EmptyCursor(Cursor):
    """A cursor at its end. `state` returns the state that the cursor was opened with."""

    def __init__(self, *, position: int, pure: bool, state: State = None):
        super().__init__(position=position, pure=pure)
        self._state = state

    def state(self, position: int) -> State:
        return self._state

    def _produce(self, wanted: int) -> None:
        return None


class RelayCursor(Cursor):
    """A base for stages that give one element per input element, and so save only the input."""

    def __init__(self, source: Cursor):
        super().__init__(source, position=source.position, pure=source.pure)
        self._input = source

    def state(self, position: int) -> State:
        return self._input.state(position)


class ElementCursor(Cursor):
    """A base for stages that work one element at a time, as user code with side effects requires.

    A subclass defines the generator `_generate` instead of `_produce`. Adjacent element cursors
    chain their generators, so no block is built between them.
    """

    def __init__(self, *inputs: Cursor, position: int):
        super().__init__(*inputs, position=position, pure=False)
        self._stream: Generator[Item] | None = None

    @abstractmethod
    def _generate(self) -> Generator[Item]: ...

    def items(self) -> Iterator[Item]:
        return self._started()

    def _started(self) -> Iterator[Item]:
        if self._stream is None and not self._closed:
            self._stream = self._generate()
        return self._stream or iter(())

    def _produce(self, wanted: int) -> Block | None:
        items = list(itertools.islice(self._started(), min(wanted, _MAX_ROWS)))
        return Rows.of(items) if items else None

    def _skip(self, count: int) -> int:
        return skip_items(self._started(), count)

    def _release(self) -> None:
        if self._stream is not None:
            self._stream.close()


def skip_items(items: Iterator[Item], count: int) -> int:
    """`Cursor._skip`, one element at a time."""
    skipped = 0
    for element, _ in itertools.islice(items, count):
        skipped += 1
        if is_loss(element):
            report_skipped_loss(element)
            break
    return skipped


def losses_by_index(block: Block) -> dict[int, Failure]:
    """The failures in a block that truncate the data, keyed by index."""
    if not block.failures():
        return {}
    return {index: element for index, element in enumerate(block.elements()) if is_loss(element)}


def report_skipped_loss(loss: Failure) -> None:
    """Report a skipped failure that truncates the data to the running `skip_to_loss`, if any."""
    if (losses := _losses.get()) is not None:
        losses.append(loss)


def skip_stops_at_loss() -> bool:
    """Whether the running skip ends at a loss, so that no later element is sure to be needed."""
    return _losses.get() is not None


def skip_has_met_loss() -> bool:
    """Whether the running `skip_to_loss` has stopped at a loss, and not at the end."""
    return bool(_losses.get())


def fields_of(state: State) -> dict[str, Any]:
    """A state that must be a dict, or else a `CheckpointError`. Empty at the start of a pass."""
    if not isinstance(state, dict | None):
        raise CheckpointError(f"The state is damaged: expected a dict, but got {state!r:.80}.")
    return state or {}


def ended_early(expected: int, found: int) -> CheckpointError:
    return CheckpointError(
        f"The state was saved after {expected} elements of a stage that now ends after {found}. "
        "The data or a function has changed since."
    )
