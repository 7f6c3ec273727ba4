"""Works on a pure stage's next few blocks at once. NumPy releases the GIL for that long."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from feedline.core.context import Context

T = TypeVar("T")

_MAX_THREADS = 4  # Beyond this, such work waits for memory or for the GIL.
_WARM_UP = 2
"""How many large tasks in a row run on the caller's thread, so that a short job starts none."""


class Task(NamedTuple, Generic[T]):
    run: Callable[[], T]
    nbytes: int


class Workers(Generic[T]):
    """Gives the results of tasks in their order, on threads where the tasks are large enough.

    Not on `concurrent.futures`, which refuses work once the main thread has ended.
    """

    def __init__(self, context: Context):
        self._count = min(context.max_threads, _MAX_THREADS)
        self._large = max(1, context.block_bytes // 4)
        self._block_bytes = context.block_bytes
        self._streak = 0
        self._threads: list[threading.Thread] = []
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outboxes: deque[queue.SimpleQueue[Any]] = deque()

    def next_result(self, next_task: Callable[[], Task[T] | None]) -> T | None:
        """The result of the oldest task, or `None` if there are no more."""
        while not self._outboxes or (self._streak and len(self._outboxes) <= self._count):
            if (task := next_task()) is None:
                break
            blocks = max(1, task.nbytes // self._block_bytes)
            self._streak = self._streak + blocks if task.nbytes >= self._large else 0
            if not self._outboxes and (self._count == 1 or self._streak <= _WARM_UP):
                return task.run()
            self._submit(task)
        if not self._outboxes:
            return None
        result: T
        result, error = self._outboxes.popleft().get()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        for _ in self._threads:
            self._inbox.put(None)
        while self._threads:
            # The collector may close a cursor from any thread.
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join()
        self._outboxes.clear()

    def _submit(self, task: Task[T]) -> None:
        if len(self._threads) < self._count:
            thread = threading.Thread(None, _work, "feedline-worker", [self._inbox], daemon=True)
            thread.start()
            self._threads.append(thread)
        self._outboxes.append(queue.SimpleQueue())
        # The caller's context holds NumPy's error settings.
        self._inbox.put((contextvars.copy_context(), task.run, self._outboxes[-1]))


def _work(inbox: queue.SimpleQueue[Any]) -> None:
    for context, run, outbox in iter(inbox.get, None):
        try:
            outbox.put((context.run(run), None))
        except BaseException as error:
            outbox.put((None, error))
