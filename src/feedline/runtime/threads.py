"""The threads of a pass, and the executor through which a stage uses them.

Not on `concurrent.futures`, which refuses work once the main thread has ended.
"""

from __future__ import annotations

import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from feedline.base.cancellation import cancel_when
from feedline.base.errors import Cancelled
from feedline.engine.context import Context
from feedline.engine.draws import context_for_thread
from feedline.runtime.statistics import note_queue, waiting, working

T = TypeVar("T")

JOIN_TIMEOUT = 2.0
"""How many seconds closing waits for user code, which can't be interrupted, to return."""

POLL_SECONDS = 0.1
"""The longest that a consumer waits at a time, in seconds.

A wait misses a Ctrl-C that comes just as it starts, or that goes to another thread.
"""


def wait_until(changed: threading.Condition, find: Callable[[], T | None]) -> T:
    """Wait on a condition whose lock is held, until `find` returns a true value."""
    found: T | None = None
    while not found:
        found = waiting(changed.wait_for, find, POLL_SECONDS)
    return found


class Threads:
    """The threads of a pass. A new one starts whenever work comes and none is idle."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle: list[None] = []
        """An entry for each idle thread. Waiting for the lock would make one look busy."""
        self._lock = threading.RLock()
        self.is_cancelled = False

    def start(self, function: Callable[[], None]) -> None:
        with self._lock:
            if self.is_cancelled:
                raise Cancelled
            if self._idle:
                self._idle.pop()
            else:
                thread = threading.Thread(None, self._work, "feedline-worker", daemon=True)
                self._threads.append(thread)
                thread.start()
            self._inbox.put(function)

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            self._inbox.put(None)

    def release(self, *, for_next_pass: bool) -> None:
        self.cancel()
        threads, self._threads, deadline = self._threads, [], time.monotonic() + JOIN_TIMEOUT
        for thread in threads:
            # Garbage collection runs on any thread, and Ctrl-C may have kept one from starting.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        while (function := self._inbox.get()) is not None:
            function()
            del function
            self._idle.append(None)
        self._inbox.put(None)  # Passes the stop signal on to the next thread.


def threads_of(context: Context) -> Threads:
    return context.resources.get(Threads, Threads)


class _Task:
    __slots__ = ("context", "error", "is_done", "result", "run")

    def __init__(self, run: Callable[[], Any]):
        self.run, self.context = run, context_for_thread()
        self.is_done = False
        self.result: Any = None
        self.error: BaseException | None = None


class TaskQueue:
    """Runs calls on the pass's threads in the order given, at most `width` at a time."""

    def __init__(self, width: int):
        self.width = width
        self._lock = threading.RLock()
        self._waiting: deque[tuple[object, Callable[[], None]]] = deque()
        self._running = 0

    def add(self, owner: object, call: Callable[[], None], threads: Threads) -> None:
        with self._lock:
            self._waiting.append((owner, call))
            if self._running >= self.width:
                return
            self._running += 1
        threads.start(self._work)

    def withdraw(self, owner: object) -> None:
        """Drop an owner's calls that have not started."""
        with self._lock:
            self._waiting = deque(entry for entry in self._waiting if entry[0] is not owner)

    def _work(self) -> None:
        while (call := self._next()) is not None:
            call()

    def _next(self) -> Callable[[], None] | None:
        with self._lock:
            if self._waiting and self._running <= self.width:
                return self._waiting.popleft()[1]
            self._running -= 1
            return None


class Executor(Generic[T]):
    """Submits one cursor's tasks to a queue, which other lanes may share, and keeps the results.

    A task for a worker process or for Ray sends its work there and waits for the reply.
    """

    def __init__(self, context: Context, queue: TaskQueue):
        self.queue = queue
        self._context = context
        # Entered directly, since Ctrl-C within a condition's own `with` would leave it locked.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._tasks: deque[_Task] = deque()
        self._awaited: _Task | None = None
        """The task that the consumer is waiting for, or `None` if any will do."""
        self._done = 0
        self._is_cancelled = False

    def submit(self, run: Callable[[], T]) -> None:
        with self._lock:
            self._tasks.append(task := _Task(run))
        self.queue.add(self, functools.partial(self._finish, task), threads_of(self._context))

    def result(self, *, in_order: bool = True) -> T:
        """Wait for the oldest task or, without `in_order`, for any. Raises what the task raised."""

        def find() -> _Task | None:
            if self._is_cancelled:
                raise Cancelled
            if in_order:
                return self._tasks[0] if self._tasks[0].is_done else None
            return next((task for task in self._tasks if task.is_done), None)

        with self._lock:
            note_queue(self._done / max(1, len(self._tasks)), self.queue.width)
            self._awaited = self._tasks[0] if in_order and self._tasks else None
            task = wait_until(self._changed, find)
            self._awaited = None
            self._tasks.remove(task)
            self._done -= 1
        if task.error is not None:
            raise task.error
        return task.result  # type: ignore[no-any-return]

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for task in self._tasks:
                task.error = None  # Its traceback refers to the task, and keeps its data alive.
            self._tasks.clear()
            self._changed.notify_all()
        self.queue.withdraw(self)

    def _finish(self, task: _Task) -> None:
        try:
            task.result = task.context.run(self._run, task)
        except BaseException as error:
            with self._lock:
                task.error = None if self._is_cancelled else error
        with self._lock:
            task.is_done, self._done = True, self._done + 1
            # Waking the consumer costs more than many a task, so only its own task does that.
            if self._awaited in (None, task):
                self._changed.notify_all()

    def _run(self, task: _Task) -> Any:
        cancel_when(lambda: self._is_cancelled)  # The context is the task's own, and ends with it.
        return working(task.run)
