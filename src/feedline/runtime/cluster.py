"""Workers on a Ray cluster. They are actors, since an open reader has to stay where it is."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import threading
from typing import Any

from feedline.base.errors import FailedPreconditionError, WorkerDiedError
from feedline.base.extras import from_extra
from feedline.runtime.serving import Reply, Server, WorkerRequest, refusal
from feedline.runtime.shipping import dumps

with from_extra("ray", "use a Ray cluster"):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_turns = itertools.count()
_joining = threading.Lock()


def join(address: str | None) -> int:
    """Connect unless this process is connected, and say how many cores the cluster has."""
    with _joining:
        if not ray.is_initialized():
            try:
                ray.init(address or os.environ.get("RAY_ADDRESS") or "auto")
            except ConnectionError as error:
                raise FailedPreconditionError(
                    "No Ray cluster was found, and feedline starts none. Call ray.init() first, or "
                    "name one in RAY_ADDRESS or Options(ray_address=...)."
                ) from error
    return max(1, len(_cores()))


def _cores() -> list[str]:
    """The node of each, with the nodes taking turns."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cores = [(n, x["NodeID"]) for x in nodes for n in range(int(x["Resources"].get("CPU", 0)))]
    return [node for _, node in sorted(cores)]


class _Server(Server):
    def answer_bytes(self, data: bytes) -> bytes:
        try:
            return dumps(self.answer(pickle.loads(data)))
        except Exception as error:
            return dumps(refusal(error))


@functools.cache
def _actor_class() -> Any:
    # They reserve no core, so that they and the trainers can never wait for each other to start.
    return ray.remote(num_cpus=0)(_Server)


class Actor:
    def __init__(self) -> None:
        strategy: Any = "DEFAULT"
        if cores := _cores():
            # Given the choice, Ray may take a head that has no cores. A lost node is a death.
            strategy = NodeAffinitySchedulingStrategy(cores[next(_turns) % len(cores)], soft=False)
        self._actor = _actor_class().options(scheduling_strategy=strategy).remote()
        self._session = _session()
        self._is_killed = False

    def exchange(self, request: WorkerRequest) -> Reply:
        data, cause = dumps(request), "it was stopped"
        try:
            reply = self._actor.answer_bytes.remote(data) if self._is_reachable() else None
            while self._is_reachable():
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    return pickle.loads(ray.get(reply, timeout=0.2))  # type: ignore[no-any-return]
        except ray.exceptions.RayError as error:
            cause = " ".join(str(error).split())
        raise WorkerDiedError(f"A Ray worker died ({cause}).")

    def kill(self) -> None:
        was_reachable, self._is_killed = self._is_reachable(), True
        if was_reachable:
            ray.kill(self._actor)

    def _is_reachable(self) -> bool:
        """Checked first, since Ray would answer a call after its shutdown by starting a cluster."""
        return not self._is_killed and ray.is_initialized() and _session() == self._session


def _session() -> Any:
    context = ray.get_runtime_context()
    return context.get_worker_id()
