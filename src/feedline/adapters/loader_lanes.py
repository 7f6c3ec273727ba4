"""Has a `DataLoader`'s workers share out lanes, and still give the dataset's own batches.

A batch has rows of many lanes, so no worker could make it from its own. The first worker therefore
makes every batch. The others give the loader nothing, and read their lanes for the first, on a
thread that keeps their process alive until the pass is over.
"""

import contextlib
import multiprocessing
import pickle
import threading
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

import numpy as np

from feedline.adapters.loader_state import LoaderSharedState
from feedline.base.errors import FailedPreconditionError, WorkerDiedError
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.engine.parallel import Parallel
from feedline.lanes.workers import Workers
from feedline.runtime.serving import Server, WorkerRequest, error_reply
from feedline.runtime.shipping import dumps
from feedline.runtime.worker_pool import Callee, Job, result_of

_MEETING_SECONDS, _POLL_SECONDS = 600, 0.005

_served: Node | None = None
"""In a worker other than the first, its own copy of the lanes' plan. It need not be picklable."""
_serving: threading.Thread | None = None


class OtherWorkers:
    """The first worker's connections to the others, by their ids."""

    def __init__(self, shared: LoaderSharedState, name: str, count: int):
        self.count = count
        self._connections: dict[int, Connection] = {}
        self._locks = [threading.Lock() for _ in range(count)]
        self._known_jobs: set[tuple[int, int]] = set()
        key = multiprocessing.current_process().authkey
        with Listener(backlog=count, authkey=key) as listener:
            shared.write(name, listener.address)
            for _ in range(count - 1):
                connection = listener.accept()
                self._connections[connection.recv()] = connection
        shared.path(name).unlink()

    def call(self, job: Job, *arguments: Any, slot: int | None = None) -> Any:
        assert slot is not None
        with self._locks[slot]:
            definition = None if (slot, job.number) in self._known_jobs else job.definition
            request = WorkerRequest([], job.number, definition, arguments, np.geterr())
            try:
                self._connections[slot].send_bytes(dumps(request))
                reply = pickle.loads(self._connections[slot].recv_bytes())
            except (EOFError, OSError):
                raise WorkerDiedError(f"The loader's worker {slot} has ended.") from None
            self._known_jobs.add((slot, job.number))
        return result_of(reply)

    def cancel(self) -> None:
        """A request that is under way is answered soon, and `release` waits for that."""

    def release(self, *, for_next_pass: bool = False) -> None:
        for slot, connection in self._connections.items():
            with self._locks[slot]:
                connection.close()


@dataclass(frozen=True)
class LoaderWorkers(Workers):
    others: OtherWorkers = field(compare=False)

    def _pool(self, parallel: Parallel, context: Context) -> tuple[Callee, int]:
        return context.resources.get(OtherWorkers, lambda: self.others), self.others.count

    def sent(self) -> Any:
        return _ServedPlan()

    def _is_this_process(self, slot: int) -> bool:
        return slot == 0


class _ServedPlan:
    def __reduce__(self) -> tuple[Any, ...]:
        return _served_plan, ()


def _served_plan() -> Node | None:
    return _served


def serve_lanes(plan: Node, shared: LoaderSharedState, name: str, worker: int) -> None:
    """Connect to the first worker, and from then on read the lanes that it asks for."""
    global _served, _serving
    deadline = time.monotonic() + _MEETING_SECONDS
    while (address := shared.read(name)) is None:
        if time.monotonic() > deadline:
            raise FailedPreconditionError("The loader's first worker has not started this epoch.")
        time.sleep(_POLL_SECONDS)
    connection = Client(address, authkey=multiprocessing.current_process().authkey)
    connection.send(worker)
    if _serving is not None:  # Two threads would share the random generators.
        _serving.join()
    _served, _serving = plan, threading.Thread(None, _serve, "feedline-lanes", [connection])
    _serving.start()


def _serve(connection: Connection) -> None:
    with contextlib.closing(Server()) as server, connection, contextlib.suppress(EOFError, OSError):
        while True:
            reply = server.answer(pickle.loads(connection.recv_bytes()))
            try:
                data = dumps(reply)
            except Exception as error:
                data = dumps(error_reply(error))
            connection.send_bytes(data)
