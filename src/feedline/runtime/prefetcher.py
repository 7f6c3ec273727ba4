"""Runs a cursor ahead of its consumer, on a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Callable

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import Cancelled
from feedline.data.block import Block
from feedline.engine.cursor import Cursor, State
from feedline.engine.draws import context_for_thread
from feedline.runtime.statistics import note_queue, working
from feedline.runtime.threads import JOIN_TIMEOUT, wait_until
from feedline.runtime.tuning import TaskSizer

_MIN_BLOCKS = 2


class Prefetcher(Cursor):
    """Keeps `depth` elements ready or, if that is `None`, as many as help within `budget` bytes.

    Once started, only the prefetching thread reads the input. That thread closes the input too,
    since a running generator can't be closed from another thread.
    """

    def __init__(
        self,
        source: Cursor,
        depth: int | None,
        budget: int,
        on_change: Callable[[], None] = lambda: None,
        sizer: TaskSizer | None = None,
    ):
        """A `sizer` lets blocks grow beyond what the consumer asks for at a time.

        That suits no generator, which may wait for what the consumer does with its last element.
        """
        super().__init__(position=source.position, pure=source.pure)
        self._input = source
        self._depth = depth
        self._budget = budget
        self._on_change = on_change
        self._sizer = sizer
        self._wanted = 1
        """How many elements the consumer last asked for."""
        self._is_awaited = False
        self._thread: threading.Thread | None = None
        self._claim = threading.Lock()
        """Whichever thread takes this lock closes the input. Ctrl-C may keep ours from starting."""
        self._deadline: float | None = None

        # Entered directly, since Ctrl-C within a condition's own `with` would leave it locked.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: deque[tuple[Block, int]] = deque()
        self._elements = self._bytes = 0
        self._max_blocks = _MIN_BLOCKS
        self._was_full = False
        self._finished = False
        self._error: BaseException | None = None

    def state(self, position: int) -> State:
        return self._input.state(position)

    def cancel(self) -> None:
        with self._lock:
            super().cancel()
            self._deadline = self._deadline or time.monotonic() + JOIN_TIMEOUT
            self._changed.notify_all()
        self._on_change()
        self._input.cancel()

    @property
    def is_ready(self) -> bool:
        """Whether a read would return without waiting."""
        return bool(self._pending or self._queue or self._finished or self._closed)

    def start(self) -> None:
        if self._thread is None and not self._closed:
            run, name = context_for_thread().run, "feedline-prefetch"
            self._thread = threading.Thread(None, run, name, [self._fill], daemon=True)
            self._thread.start()

    def _produce(self, wanted: int) -> Block | None:
        self._wanted, self._is_awaited = wanted, True
        self.start()
        with self._lock:
            queued = self._elements if self._depth else len(self._queue)
            note_queue(queued / (self._depth or self._max_blocks), 1)
            if self._was_full and not self._queue:
                # Each side has waited for the other, so a deeper queue would have helped.
                self._max_blocks *= 2
                self._was_full = False
            wait_until(self._changed, lambda: self.is_ready or self._cancelled)
            self._is_awaited = False
            self._check_cancelled()
            if not self._queue:
                error, self._error = self._error, None
                if error is not None:
                    raise error
                return None
            block, size = self._queue.popleft()
            self._elements -= len(block)
            self._bytes -= size
            self._changed.notify_all()
            return block

    def _skip(self, count: int) -> int:
        return self._input.skip(count) if self._thread is None else super()._skip(count)

    def _release(self) -> None:
        self.cancel()
        if self._claim.acquire(blocking=False):
            self._input.close()
        elif self._thread is not None and self._thread is not threading.current_thread():
            # Garbage collection may close the cursor on its own thread, which can't join itself.
            self._thread.join(max(0, (self._deadline or 0) - time.monotonic()))
        self._queue.clear()

    def _fill(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            try:
                with cancelled_when(lambda: self._cancelled):
                    while self._wait_for_room() and (block := working(self._read)):
                        self._put(block, block.nbytes)
            finally:
                self._input.close()
        except Cancelled:
            pass
        except BaseException as error:
            self._error = error
        with self._lock:
            self._finished = True
            self._changed.notify_all()
        self._on_change()

    def _read(self) -> Block | None:
        """An input that works on demand is asked for as many elements as there is room for."""
        if self._input.pure:
            return self._input.read_ready()
        with self._lock:
            count = max(self._wanted, self._sizer.size if self._sizer else 1)
            if self._depth is not None:
                awaited = self._wanted if self._is_awaited and not self._queue else 0
                count = min(count, max(self._depth - self._elements, awaited))
        start = time.perf_counter()
        block = self._input.read_ready(count)
        if self._sizer is not None and block is not None:
            self._sizer.observe(block, time.perf_counter() - start)
        return block

    def _put(self, block: Block, size: int) -> None:
        with self._lock:
            self._check_cancelled()
            self._queue.append((block, size))
            self._elements += len(block)
            self._bytes += size
            self._changed.notify_all()
        self._on_change()

    def _wait_for_room(self) -> bool:
        with self._lock:
            while self._is_full() and not self._cancelled:
                self._was_full = True
                self._changed.wait()
            return not self._cancelled

    def _is_full(self) -> bool:
        if self._depth is not None:
            return self._elements >= self._depth
        return len(self._queue) >= self._max_blocks or self._bytes >= max(1, self._budget)
