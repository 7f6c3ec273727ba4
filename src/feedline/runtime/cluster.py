"""Workers on a Ray cluster. They are actors, since an open reader must outlive one call."""

import contextlib
import functools
import itertools
import os
import pickle
import threading
from typing import Any

from feedline.base.errors import FailedPreconditionError, WorkerDiedError
from feedline.base.extras import from_extra
from feedline.runtime.serving import Reply, Server, WorkerRequest, error_reply
from feedline.runtime.shipping import dumps

with from_extra("ray", "use a Ray cluster"):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_actor_numbers = itertools.count()
_joining = threading.Lock()


def join(address: str | None) -> int:
    """Connect to Ray if this process has not yet, and return how many cores the cluster has."""
    with _joining:
        if not ray.is_initialized():
            try:
                ray.init(address or os.environ.get("RAY_ADDRESS") or "auto")
            except ConnectionError as error:
                raise FailedPreconditionError(
                    "No Ray cluster was found, and feedline starts none. Call ray.init() first, or "
                    "name one in RAY_ADDRESS or Options(ray_address=...)."
                ) from error
    return max(1, len(_node_of_each_core()))


def _node_of_each_core() -> list[str]:
    """A node id for each core of the cluster, in round-robin order over the nodes."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cores = [(n, x["NodeID"]) for x in nodes for n in range(int(x["Resources"].get("CPU", 0)))]
    return [node for _, node in sorted(cores)]


class _Server(Server):
    def answer_bytes(self, data: bytes) -> bytes:
        try:
            return dumps(self.answer(pickle.loads(data)))
        except Exception as error:
            return dumps(error_reply(error))


@functools.cache
def _actor_class() -> Any:
    # Actors reserve no core, so that actors and trainers never wait for each other to start.
    return ray.remote(num_cpus=0)(_Server)


class Actor:
    """A `Worker` that runs as a Ray actor."""

    def __init__(self) -> None:
        strategy: Any = "DEFAULT"
        if cores := _node_of_each_core():
            # Ray might choose a head node with no cores. Losing the node counts as a death.
            node = cores[next(_actor_numbers) % len(cores)]
            strategy = NodeAffinitySchedulingStrategy(node, soft=False)
        self._actor = _actor_class().options(scheduling_strategy=strategy).remote()
        self._session = _session_id()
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
        return not self._is_killed and ray.is_initialized() and _session_id() == self._session


def _session_id() -> Any:
    return ray.get_runtime_context().get_worker_id()
