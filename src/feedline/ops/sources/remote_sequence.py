"""Has workers fetch the items of a sequence, which each of them gets once in a pass."""

import dataclasses
from typing import Any

from feedline.data.block import Block, Rows
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.engine.context import Context
from feedline.engine.draws import DrawKeys
from feedline.ops.calling.rekeying import Rekeyer, fix_keys
from feedline.ops.calling.remote import job_of, repeated_failure, retry_on_worker_death
from feedline.runtime.worker_pool import worker_pool_of


class RemoteSequence:
    """A `Gatherer` for a `KeyedSequence`, which one worker serves for each call."""

    def __init__(self, node: Any, context: Context):
        self._node, self._stream = node, context.draw_keys(node.randomness)
        self._pool = worker_pool_of(context, node.parallel)
        # Kept by the pass, since each round of a `repeat` opens the stage again.
        self._job = context.resources.get(node.randomness, lambda: _SentSequence(node, context)).job

    def __call__(self, indices: Array) -> Block:
        def call(start: int, stop: int) -> Any:
            return self._pool.call(self._job, indices[start:stop], self._stream)

        def failed(row: int, cause: Exception) -> Block:
            return Rows([repeated_failure(cause, f"In {self._node}, on element {indices[row]}.")])

        return concatenate(retry_on_worker_death(call, failed, 0, len(indices)))


class _SentSequence:
    """A `PassResource` that holds the pickled sequence."""

    def __init__(self, node: Any, context: Context):
        fix_keys(node, context.draws[node.randomness].seed)
        rekeyer = Rekeyer(node.function, node.randomness, share=0)
        self.job = job_of(
            node, _FetchJob(dataclasses.replace(node, parallel=None, rekeyer=rekeyer))
        )

    def cancel(self) -> None:
        pass

    def release(self, *, for_next_pass: bool) -> None:
        vars(self).pop("job", None)


@dataclasses.dataclass
class _FetchJob:
    """The worker's end of a `RemoteSequence`."""

    node: Any

    def __call__(self, indices: Array, stream: DrawKeys) -> Block:
        return Rows(list(map(self.node.keyed_by(stream).fetch, indices.tolist())))

    def close(self) -> None:
        pass
