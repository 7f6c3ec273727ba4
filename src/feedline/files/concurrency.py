"""Runs requests side by side, since each spends nearly all of its time waiting for a server."""

import contextlib
import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from feedline.base.cancellation import cancel_when, check_cancelled
from feedline.runtime.threads import JOIN_TIMEOUT, POLL_SECONDS

MAX_REQUESTS = 96
"""Just below the 100 connections that an HTTP session allows."""
_MAX_THREADS = 48

T = TypeVar("T")
R = TypeVar("R")

_share = contextvars.ContextVar("share", default=MAX_REQUESTS)
"""The threads of one call divide their caller's share, so nested calls keep to the limit."""


def allowed_requests() -> int:
    """How many requests this thread may have under way."""
    return _share.get()


def concurrently(request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`request` of each item, in order, on threads that end with the call.

    The first error cancels the other requests, and is raised.
    """
    share = _share.get()
    if (width := min(share, _MAX_THREADS, len(items))) <= 1:
        return list(map(request, items))
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def work() -> None:
        _share.set(share // width)
        cancel_when(lambda: bool(errors))
        try:
            while (task := _next_of(waiting)) is not None:
                check_cancelled()
                results[task[0]] = request(task[1])
        except BaseException as error:
            errors.append(error)

    threads: list[threading.Thread] = []
    try:
        # If no more threads can start, as at exit, this one does the rest.
        with contextlib.suppress(RuntimeError):
            while waiting and not errors and len(threads) < width - 1:
                run = contextvars.copy_context().run
                threads.append(threading.Thread(None, run, "feedline-request", [work], daemon=True))
                threads[-1].start()
        contextvars.copy_context().run(work)
        for thread in threads:
            while thread.is_alive() and all(isinstance(x, Exception) for x in errors):
                thread.join(POLL_SECONDS)
    except BaseException as error:  # Ctrl-C.
        errors.append(error)
    deadline = time.monotonic() + JOIN_TIMEOUT
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(0, deadline - time.monotonic()))
    if errors:
        raise next((x for x in errors if isinstance(x, KeyboardInterrupt)), errors[0])
    return [results[number] for number in range(len(items))]


def _next_of(waiting: deque[T]) -> T | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft()
    return None
