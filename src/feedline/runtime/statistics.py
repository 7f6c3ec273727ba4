"""Measures where a profiled pass spends its time. Otherwise each hook costs one look-up."""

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
    """The measurements of one stage."""

    busy: float = 0
    """Seconds on all threads together, less the time spent in the stage's inputs or in waiting."""
    processor: float = 0
    """The CPU seconds within `busy`."""
    elements: Counter[str] = field(default_factory=Counter)
    """Counts by the cursor method that gave them. One method may call another, so they overlap."""
    threads: int = 1
    fill: float = 0
    fill_samples: int = 0
    """How many samples of the queue's ready fraction have been added to `fill`."""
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
                self.busy += elapsed - frame.nested
                self.processor += processor - frame.nested_processor
            if outer is not None and outer.thread == frame.thread:
                outer.nested += elapsed
                outer.nested_processor += processor


class _Frame:
    """One timed call, and the time of the timed calls within it."""

    __slots__ = ("meter", "nested", "nested_processor", "thread")

    def __init__(self, meter: Meter):
        self.meter, self.thread = meter, threading.get_ident()
        self.nested = self.nested_processor = 0.0


_frame: contextvars.ContextVar[_Frame | None] = contextvars.ContextVar("frame", default=None)


def working(function: Callable[[], T]) -> T:
    """Call a function, and charge its time to the stage that started this thread's task."""
    return function() if (frame := _frame.get()) is None else frame.meter.timed(function)


def waiting(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function, and charge its time to no stage."""
    return function(*arguments) if _frame.get() is None else Meter().timed(function, *arguments)


def note_queue(fill: float, threads: int) -> None:
    """Record what fraction of a stage's queue is ready as its consumer asks for more."""
    if (frame := _frame.get()) is not None:
        meter = frame.meter
        meter.fill, meter.fill_samples = meter.fill + min(fill, 1), meter.fill_samples + 1
        meter.threads = max(threads, meter.threads)
