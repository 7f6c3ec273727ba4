"""Where a profiled pass spends its time. Outside one, each hook here is a single look-up."""

from __future__ import annotations

import contextvars
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Meter:
    """What one stage did."""

    busy: float = 0
    """Seconds, on all threads together, without those in its inputs or in waiting."""
    processor: float = 0
    """How much of that was spent computing."""
    elements: Counter[str] = field(default_factory=Counter)
    """By the way that they were taken. Some cursors build one way on another."""
    threads: int = 1
    fill: float = 0
    looks: int = 0
    """How many times the share of its queue that was ready has been added to `fill`."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def timed(self, function: Callable[..., T], *arguments: Any) -> T:
        outer = _frame.get()
        token, start = _frame.set(frame := _Frame(self)), time.perf_counter()
        processor = time.thread_time()
        try:
            return function(*arguments)
        finally:
            processor, elapsed = time.thread_time() - processor, time.perf_counter() - start
            _frame.reset(token)
            with self.lock:
                self.busy += elapsed - frame.elsewhere
                self.processor += processor - frame.processor_elsewhere
            if outer is not None and outer.thread == frame.thread:
                outer.elsewhere += elapsed
                outer.processor_elsewhere += processor


class _Frame:
    __slots__ = ("elsewhere", "meter", "processor_elsewhere", "thread")

    def __init__(self, meter: Meter):
        self.meter, self.thread = meter, threading.get_ident()
        self.elsewhere = self.processor_elsewhere = 0.0


_frame: contextvars.ContextVar[_Frame | None] = contextvars.ContextVar("frame", default=None)


def working(function: Callable[[], T]) -> T:
    """Call a function on behalf of the stage that started this thread's task."""
    return function() if (frame := _frame.get()) is None else frame.meter.timed(function)


def waiting(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function whose time is no stage's."""
    return function(*arguments) if _frame.get() is None else Meter().timed(function, *arguments)


def note_queue(fill: float, threads: int) -> None:
    """Called as a stage's consumer comes for more."""
    if (frame := _frame.get()) is not None:
        meter = frame.meter
        meter.fill, meter.looks = meter.fill + min(fill, 1), meter.looks + 1
        meter.threads = max(threads, meter.threads)
