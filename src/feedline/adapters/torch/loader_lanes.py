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

from feedline.adapters.torch.loader_state import LoaderSharedState
from feedline.base.errors import FailedPreconditionError, WorkerDiedError, warn
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.engine.parallel import Parallel
from feedline.lanes.workers import Workers
from feedline.runtime.serving import Server, WorkerRequest, error_reply
from feedline.runtime.shipping import dumps
from feedline.runtime.worker_pool import Callee, Job, result_of

_POLL_SECONDS = 0.005
_WAIT_FOR_FIRST, _WAIT_FOR_OTHERS, _WAIT_AFTER_REFUSAL = 600, 30, 1
"""In seconds. A worker whose `worker_init_fn` has failed stays alive, and never turns up."""

_served: Node | None = None
"""In a worker other than the first, its own copy of the lanes' plan. It need not be picklable."""
_serving: threading.Thread | None = None


class OtherWorkers:
    """The first worker's connections to the others. Their slots count from 1."""

    def __init__(self, shared: LoaderSharedState, name: str, count: int):
        by_id = _invite(shared, name, count)
        self._connections = {slot: by_id[worker] for slot, worker in enumerate(sorted(by_id), 1)}
        self.count = 1 + len(by_id)
        self._locks = [threading.Lock() for _ in range(self.count)]
        self._known_jobs: set[tuple[int, int]] = set()

    def call(self, job: Job, *arguments: Any, slot: int | None = None) -> Any:
        assert slot is not None
        with self._locks[slot]:
            definition = None if (slot, job.number) in self._known_jobs else job.definition
            request = WorkerRequest([], job.number, definition, arguments, np.geterr())
            try:
                self._connections[slot].send_bytes(dumps(request))
                reply = pickle.loads(self._connections[slot].recv_bytes())
            except (EOFError, OSError):
                raise WorkerDiedError("One of the loader's workers has ended.") from None
            self._known_jobs.add((slot, job.number))
        return result_of(reply)

    def cancel(self) -> None:
        """Does nothing: a request that is under way ends soon, and `release` waits for it."""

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
    if (connection := _connect(shared, name, worker)) is None:
        return
    if _serving is not None:  # Two threads would share the random generators.
        _serving.join()
    _served, _serving = plan, threading.Thread(None, _serve, "feedline-lanes", [connection])
    _serving.start()


def _invite(shared: LoaderSharedState, name: str, count: int) -> dict[int, Connection]:
    """In the first worker: connections to those of the others that turn up, by their ids.

    An invitation is a worker's id and an address. Loaders with one seed post under the same name,
    so each invitation is taken only once.
    """
    connections: dict[int, Connection] = {}
    with Listener(backlog=count, authkey=multiprocessing.current_process().authkey) as listener:
        ours = [[worker, listener.address] for worker in range(1, count)]
        with shared.lock():
            shared.write(name, shared.read(name, []) + ours)
        deadline = time.monotonic() + _WAIT_FOR_OTHERS
        while len(connections) < len(ours) and time.monotonic() < deadline:
            posted = shared.read(name, [])
            if len(connections) < sum(invitation not in posted for invitation in ours):
                connection = listener.accept()
                connections[connection.recv()] = connection
                deadline = time.monotonic() + _WAIT_FOR_OTHERS
            else:
                time.sleep(_POLL_SECONDS)
    # The loader reports another worker's error only once this one has given a batch.
    if absent := [worker for worker, _ in ours if worker not in connections]:
        message = f"The loader's workers {absent} have not started, so the rest read their lanes."
        warn(message, RuntimeWarning)
    return connections


def _connect(shared: LoaderSharedState, name: str, worker: int) -> Connection | None:
    """In another worker: a connection to the first, or `None` if that has gone on without it."""
    deadline, was_refused = time.monotonic() + _WAIT_FOR_FIRST, False
    while time.monotonic() < deadline:
        if (address := _take_invitation(shared, name, worker)) is None:
            time.sleep(_POLL_SECONDS)
            continue
        try:
            connection = Client(address, authkey=multiprocessing.current_process().authkey)
        except (EOFError, OSError):  # If it was an earlier loader's, this one's follows soon.
            deadline, was_refused = time.monotonic() + _WAIT_AFTER_REFUSAL, True
        else:
            connection.send(worker)
            return connection
    if not was_refused:
        raise FailedPreconditionError("The loader's first worker has not started this epoch.")
    return None


def _take_invitation(shared: LoaderSharedState, name: str, worker: int) -> str | None:
    with shared.lock():
        posted = shared.read(name, [])
        address = next((address for invited, address in posted if invited == worker), None)
        if address is not None:
            posted.remove([worker, address])
            shared.write(name, posted)
            if not posted:  # Most epochs have a seed, and so a name, of their own.
                shared.path(name).unlink()
    return address


def _serve(connection: Connection) -> None:
    with contextlib.closing(Server()) as server, connection, contextlib.suppress(EOFError, OSError):
        while True:
            reply = server.answer(pickle.loads(connection.recv_bytes()))
            try:
                data = dumps(reply)
            except Exception as error:
                data = dumps(error_reply(error))
            connection.send_bytes(data)
