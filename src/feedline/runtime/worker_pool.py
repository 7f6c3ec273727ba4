"""The processes or Ray actors of a pass. A thread sends a worker a call, and awaits the reply."""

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
from feedline.engine.parallel import AcrossPasses, Parallel
from feedline.runtime.serving import Reply, WorkerRequest
from feedline.runtime.shipping import dumps, unpickle_error
from feedline.runtime.statistics import waiting
from feedline.runtime.threads import threads_of

ATTEMPTS = 3
"""How many workers an element may kill before it counts as failed."""

_numbers = itertools.count()


class Worker(Protocol):
    def exchange(self, request: WorkerRequest) -> Reply:
        """Send a request and wait for the reply. Raises `WorkerDiedError` if the worker dies."""

    def kill(self) -> None: ...


class Job:
    """A callable with `close`, pickled once. Each worker keeps its copy while this object lives."""

    def __init__(self, function: Any):
        self.number, self.definition = next(_numbers), dumps(function)


class Callee(Protocol):
    """Runs jobs in other processes: a `WorkerPool`, or the other workers of a `DataLoader`."""

    def call(self, job: Job, *arguments: Any, slot: int | None = None) -> Any: ...


class _WorkerSlot:
    """Holds one worker, which is started on first use and again after it has died."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.worker: Worker | None = None
        self.jobs: dict[int, Callable[[], Job | None]] = {}

    def kill_worker(self) -> None:
        worker, self.worker, self.jobs = self.worker, None, {}
        if worker is not None:
            worker.kill()


class _WorkerSlots:
    """A pool's slots. Their workers are killed when this object is collected, or at exit."""

    def __init__(self) -> None:
        self.all: list[_WorkerSlot] = []
        self.process = os.getpid()
        weakref.finalize(self, _kill_workers, self.all, self.process)


def _kill_workers(slots: list[_WorkerSlot], process: int) -> None:
    for slot in list(slots) if process == os.getpid() else ():
        slot.kill_worker()


class WorkerPool:
    """Starts workers as they are needed. After a whole pass, the stage keeps them for the next."""

    def __init__(self, context: Context, parallel: Parallel):
        self._across_passes: AcrossPasses = parallel.across_passes
        # Workers that were started with other settings would find other modules and files.
        self._key = parallel.executor, os.getpid(), os.getcwd(), *sys.path, *os.environ.items()
        if parallel.executor == "ray":
            from feedline.runtime import cluster

            self.cores = cluster.join(context.options.ray_address)
            self._new_worker: Callable[[], Worker] = cluster.Actor
        else:
            from feedline.runtime import processes

            self.cores, self._new_worker = context.max_threads, processes.Process
        self._slots = self._across_passes.pools.pop(self._key, None) or _WorkerSlots()
        self._lock = threading.RLock()
        self._is_closed = False

    def call(self, job: Job, *arguments: Any, slot: int | None = None) -> Any:
        """Call a job in the worker that has `slot`, or else in any free worker."""
        taken = self._take(slot)
        try:
            worker = self._worker_of(taken)
            forgotten = [number for number, known in taken.jobs.items() if known() is None]
            definition = None if job.number in taken.jobs else job.definition
            reply = worker.exchange(
                WorkerRequest(forgotten, job.number, definition, arguments, np.geterr())
            )
            for number in forgotten:
                taken.jobs.pop(number, None)
            if reply.error is None:
                taken.jobs[job.number] = weakref.ref(job)
        except WorkerDiedError:
            taken.kill_worker()
            if self._is_closed:
                raise Cancelled from None
            raise
        finally:
            taken.lock.release()
        return result_of(reply)

    def cancel(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            _kill_workers(self._slots.all, self._slots.process)

    def release(self, *, for_next_pass: bool) -> None:
        if not for_next_pass:
            self.cancel()
            if self._across_passes.pools.get(self._key) is self._slots:
                _kill_workers(self._across_passes.pools.pop(self._key).all, os.getpid())
        elif not self._is_closed:
            self._is_closed = True
            for slot in self._slots.all:
                self._forget_jobs(slot)
            self._across_passes.pools.clear()
            self._across_passes.pools[self._key] = self._slots

    def _forget_jobs(self, slot: _WorkerSlot) -> None:
        if not slot.lock.acquire(blocking=False):
            slot.kill_worker()
            return
        try:
            if slot.worker is not None:
                reply, slot.jobs = slot.worker.exchange(WorkerRequest(list(slot.jobs))), {}
                result_of(reply)
        except WorkerDiedError:
            slot.kill_worker()
        finally:
            slot.lock.release()

    def _take(self, number: int | None) -> _WorkerSlot:
        slots = self._slots.all
        with self._lock:
            if self._is_closed:
                raise Cancelled
            if number is None:
                if free := next((x for x in slots if x.lock.acquire(blocking=False)), None):
                    return free
                slots.append(new := _WorkerSlot())
                new.lock.acquire()
                return new
            slots += [_WorkerSlot() for _ in range(number + 1 - len(slots))]
        waiting(slots[number].lock.acquire)
        return slots[number]

    def _worker_of(self, slot: _WorkerSlot) -> Worker:
        with self._lock:
            if self._is_closed:
                raise Cancelled
            is_new = slot.worker is None
            slot.worker = worker = slot.worker or self._new_worker()
        if is_new:
            waiting(worker.exchange, WorkerRequest([]))  # Start-up is charged to no stage.
        return worker


def result_of(reply: Reply) -> Any:
    for message, category in reply.warned:
        warn(message, category)
    if reply.error is not None:
        raise unpickle_error(*reply.error)
    return reply.result


def worker_pool_of(context: Context, parallel: Parallel) -> WorkerPool:
    threads_of(context)  # First, so that the threads have ended when the pool is released.
    return context.resources.get(parallel.executor, lambda: WorkerPool(context, parallel))
