"""Chooses how large tasks are and how many run at once, from how long they have taken."""

import time

from feedline.data.block import Block
from feedline.engine.context import Context

_TASK_SECONDS = {"thread": 0.002, "process": 0.03, "ray": 0.1}
"""How long a task should take: about 30 times the cost of handing it to the executor."""
_MAX_THREADS = 128
_MIN_SAMPLE_SECONDS = 0.01
_MIN_SPEEDUP = 1.15
_BUSY = 0.85


class TaskSizer:
    """Tasks start at one element and double, until they take long enough or fill a block."""

    def __init__(self, context: Context, executor: str):
        self.size = 1
        self.row_bytes = 0
        self._seconds = _TASK_SECONDS[executor]
        self._bytes = min(2 * context.block_bytes, context.ram_budget // 8)

    def observe(self, block: Block, seconds: float, input_bytes: int = 0) -> None:
        count = len(block)
        self.row_bytes = max(8, block.nbytes // count, input_bytes // count)
        fitting = min(self._seconds * count / max(seconds, 1e-9), self._bytes / self.row_bytes)
        if count >= self.size or seconds > self._seconds or count > fitting:
            self.size = max(1, min(int(fitting), 2 * count))


class ThreadTuner:
    """Starts with a thread for each core, and doubles their number while throughput grows.

    More threads can only help if the consumer has to wait although the CPU is not busy, as when the
    threads wait for a network. A doubling that does not help is undone, with exponential backoff.
    """

    def __init__(self, context: Context, start: int | None):
        self._cores = context.max_threads
        self._max_width = context.options.max_threads or max(_MAX_THREADS, self._cores)
        self.width = self.settled = min(start or self._cores, self._max_width)
        self._rate_before = 0.0
        self._backoff = self._failures = self._tasks = self._elements = 0
        self._waited = 0.0
        self._restart()

    def observe(self, count: int, waited: float) -> None:
        self._tasks, self._elements = self._tasks + 1, self._elements + count
        self._waited += waited
        elapsed = time.perf_counter() - self._start
        if self._tasks < 3 * self.width or elapsed < _MIN_SAMPLE_SECONDS:
            return
        rate, busy = self._elements / elapsed, (time.process_time() - self._processor) / elapsed
        is_idle = busy < _BUSY or 1 / _BUSY < busy < _BUSY * self._cores  # Near 1, it is the GIL.
        if self.width > self.settled and rate < _MIN_SPEEDUP * self._rate_before:
            self.width, self._failures = self.settled, self._failures + 1
            self._backoff = 3**self._failures
        elif self._backoff:
            self._backoff -= 1
        else:
            self.settled, self._rate_before = self.width, rate
            if is_idle and self._waited > elapsed / 10:
                self.width = min(2 * self.width, self._max_width)
        self._restart()

    def _restart(self) -> None:
        self._start, self._processor = time.perf_counter(), time.process_time()
        self._tasks = self._elements = 0
        self._waited = 0.0
