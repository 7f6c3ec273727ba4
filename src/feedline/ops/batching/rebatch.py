"""`rebatch`: batches an unbatched input again, to sizes that repeat in a cycle."""

from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Rows
from feedline.data.ragged import Ragged
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, TensorSpec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor
from feedline.ops.batching.batch import Batch, BatchCursor
from feedline.ops.batching.unbatch import Unbatch


class Rebatch(Batch):
    """`size` is the sum of `sizes`: the elements in one cycle."""

    kind = "rebatch"
    has_one_size = False
    cardinality = UNKNOWN_CARDINALITY

    sizes: tuple[int, ...]

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        return self.sizes

    @property
    def known_size(self) -> int | None:
        before = self.input.batch_size if isinstance(self.input, Unbatch) else None
        size = self.sizes[0]
        if set(self.sizes) != {size}:
            return None
        return size if self.drop_remainder or (before is not None and before % size == 0) else None

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": list(self.sizes), "drop_remainder": self.drop_remainder}

    def consumed(self, position: int) -> int:
        rounds, turn = divmod(position, len(self.sizes))
        return rounds * self.size + sum(self.sizes[:turn])

    def describe_batch(self, position: int, size: int) -> str:
        return f"batch {position}"

    def cursor(self, context: Context, source: Cursor, position: int) -> Cursor:
        if len(self.sizes) == 1:
            return super().cursor(context, source, position)
        return _RebatchCursor(self, source, position)

    def empty_batch(self) -> Any:
        if self.spec is UNKNOWN_SPEC:
            problem = "A batch of 0 takes its form from the spec. Declare an output_signature."
            return Failure(InvalidArgumentError(problem), f"In {self}.")
        return nest.map_leaves(lambda leaf: leaf and _empty(leaf), self.spec)


def _empty(spec: TensorSpec) -> Any:
    rank, shape = spec.ragged_rank or 0, spec.shape or (0,)
    sizes = (size or 0 for size in shape[rank + 1 :])
    leaf: Any = np.zeros((0, *sizes), object if spec.is_text else spec.dtype)
    for _ in range(rank):
        leaf = Ragged(leaf, [0])
    return leaf


class _RebatchCursor(BatchCursor):
    _node: Rebatch

    def _produce(self, wanted: int) -> Block | None:
        node = self._node
        if self._input.closed:
            return None
        if not (size := node.sizes[self.position % len(node.sizes)]):
            return Rows([node.empty_batch()])
        return self._next_batch(size)
