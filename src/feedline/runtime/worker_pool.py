"""The processes or Ray workers of a pass. A thread hands one a call, and waits for its reply."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from feedline.base.errors import Cancelled, WorkerDiedError, warn
from feedline.engine.context import Context
from feedline.engine.parallel import Home, Parallel
from feedline.runtime.serving import Reply, Request
from feedline.runtime.shipping import arrived, dumps
from feedline.runtime.statistics import waiting
from feedline.runtime.threads import threads_of

ATTEMPTS = 3
"""How many workers an element may kill before it counts as failed."""

_numbers = itertools.count()


class Worker(Protocol):
    def exchange(self, request: Request) -> Reply:
        """It may raise `WorkerDiedError`."""

    def kill(self) -> None: ...


class Job:
    """A callable with `close`, which each worker is sent once, and keeps while this exists."""

    def __init__(self, function: Any):
        self.number, self.definition = next(_numbers), dumps(function)


class _Seat:
    """Has a worker once it is needed, and a new one after that has died."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.worker: Worker | None = None
        self.jobs: dict[int, Callable[[], Job | None]] = {}

    def empty(self) -> None:
        worker, self.worker, self.jobs = self.worker, None, {}
        if worker is not None:
            worker.kill()


class _Seats:
    """Their workers end when this is collected, or at exit."""

    def __init__(self) -> None:
        self.all: list[_Seat] = []
        self.process = os.getpid()
        weakref.finalize(self, _empty, self.all, self.process)


def _empty(seats: list[_Seat], process: int) -> None:
    for seat in list(seats) if process == os.getpid() else ():
        seat.empty()


class Crew:
    def __init__(self, context: Context, parallel: Parallel):
        self._home: Home = parallel.home
        # Workers that were started with other settings would find other modules and files.
        self._key = parallel.executor, os.getpid(), os.getcwd(), *sys.path, *os.environ.items()
        if parallel.executor == "ray":
            from feedline.runtime import cluster

            self.cores, self._hire = cluster.join(context.options.ray_address), cluster.Actor
        else:
            from feedline.runtime import processes

            self.cores, self._hire = context.max_threads, processes.Process  # type: ignore[assignment]
        self._seats = self._home.crews.pop(self._key, None) or _Seats()
        self._lock = threading.RLock()
        self._is_over = False

    def call(self, job: Job, *arguments: Any, seat: int | None = None) -> Any:
        """Call a job in the worker with that number, or else in any that is free."""
        taken = self._take(seat)
        try:
            worker = self._worker_of(taken)
            forgotten = [number for number, known in taken.jobs.items() if known() is None]
            definition = None if job.number in taken.jobs else job.definition
            reply = worker.exchange(
                Request(forgotten, job.number, definition, arguments, np.geterr())
            )
            for number in forgotten:
                taken.jobs.pop(number, None)
            if reply.error is None:
                taken.jobs[job.number] = weakref.ref(job)
        except WorkerDiedError:
            taken.empty()
            if self._is_over:
                raise Cancelled from None
            raise
        finally:
            taken.lock.release()
        return _result_of(reply)

    def cancel(self) -> None:
        with self._lock:
            was_over, self._is_over = self._is_over, True
        if not was_over:
            _empty(self._seats.all, self._seats.process)

    def release(self, *, for_next_pass: bool) -> None:
        if not for_next_pass:
            self.cancel()
            if self._home.crews.get(self._key) is self._seats:
                _empty(self._home.crews.pop(self._key).all, os.getpid())
        elif not self._is_over:
            self._is_over = True
            for seat in self._seats.all:
                self._clear(seat)
            self._home.crews.clear()
            self._home.crews[self._key] = self._seats

    def _clear(self, seat: _Seat) -> None:
        if not seat.lock.acquire(blocking=False):
            seat.empty()
            return
        try:
            if seat.worker is not None:
                reply, seat.jobs = seat.worker.exchange(Request(list(seat.jobs))), {}
                _result_of(reply)
        except WorkerDiedError:
            seat.empty()
        finally:
            seat.lock.release()

    def _take(self, number: int | None) -> _Seat:
        seats = self._seats.all
        with self._lock:
            if self._is_over:
                raise Cancelled
            if number is None:
                if free := next((x for x in seats if x.lock.acquire(blocking=False)), None):
                    return free
                seats.append(new := _Seat())
                new.lock.acquire()
                return new
            seats += [_Seat() for _ in range(number + 1 - len(seats))]
        waiting(seats[number].lock.acquire)
        return seats[number]

    def _worker_of(self, seat: _Seat) -> Worker:
        with self._lock:
            if self._is_over:
                raise Cancelled
            is_new = seat.worker is None
            seat.worker = worker = seat.worker or self._hire()
        if is_new:
            waiting(worker.exchange, Request([]))  # Its start is no stage's work.
        return worker


def _result_of(reply: Reply) -> Any:
    for message, category in reply.warned:
        warn(message, category)
    if reply.error is not None:
        raise arrived(*reply.error)
    return reply.result


def crew_of(context: Context, parallel: Parallel) -> Crew:
    threads_of(context)  # First, so that they have ended when the crew is put away.
    return context.belongings.get(parallel.executor, functools.partial(Crew, context, parallel))
