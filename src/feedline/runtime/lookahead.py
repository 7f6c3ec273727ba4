"""Works on a pure stage's next few blocks at once. NumPy releases the GIL for that long."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from feedline.base.arguments import AUTOTUNE
from feedline.base.cancellation import cancelled_when
from feedline.engine.context import Context
from feedline.engine.parallel import Parallel
from feedline.runtime.threads import Lane, threads_of

T = TypeVar("T")

_MAX_THREADS = 4  # Unless asked for more. Light work then waits for memory or for the GIL.
_WARM_UP = 2
"""How many large tasks in a row run on the caller's thread, so that a short job starts none."""


class Task(NamedTuple, Generic[T]):
    run: Callable[[], T]
    nbytes: int


class Workers(Generic[T]):
    """Gives the results of tasks in their order, on threads where the tasks are large enough."""

    def __init__(self, context: Context, asked: Parallel | None = None):
        self._count = min(context.max_threads, _MAX_THREADS)
        if asked is not None:
            self._count = context.max_threads if asked.count == AUTOTUNE else asked.count
        self._context = context
        self._depth = self._count
        self._streak = 0
        self._lane: Lane[T] | None = None

    def next_result(self, next_task: Callable[[], Task[T] | None]) -> T | None:
        """The result of the oldest task, or `None` if there are no more."""
        block_bytes = self._context.block_bytes
        while not self._lane or (self._streak and len(self._lane) <= self._depth):
            if (task := next_task()) is None:
                break
            is_large = task.nbytes >= max(1, block_bytes // 4)
            self._streak = self._streak + max(1, task.nbytes // block_bytes) if is_large else 0
            if not self._lane and (self._count == 1 or self._streak <= _WARM_UP):
                return self._run_here(task)
            if self._lane is None:
                self._lane = Lane(self._context, self._count)
            self._depth = min(self._count, self._context.ram_budget // max(1, task.nbytes))
            self._lane.submit(task.run)
        return self._lane.result() if self._lane else None

    def _run_here(self, task: Task[T]) -> T:
        """Another thread may close the pass while the task waits for a server."""
        threads = threads_of(self._context)
        with cancelled_when(lambda: threads.is_cancelled):
            return task.run()

    def close(self) -> None:
        if self._lane is not None:
            self._lane.cancel()
