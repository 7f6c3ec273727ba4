"""`batch(collate_fn=...)`: one stage lists each batch's elements, and a map calls the function."""

from collections.abc import Callable
from typing import Any, Self

from feedline.base.errors import first_failure
from feedline.data.block import Block, Rows
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import Randomness
from feedline.ops.batching.batch import Batch, BatchCursor
from feedline.ops.elementwise.map import Map
from feedline.tracing.captures import Captures


class ListBatch(Batch):
    """Gives each batch as the list of its elements."""

    spec = UNKNOWN_SPEC
    forwards_leaves = False

    def cursor(self, context: Context, source: Cursor, position: int) -> Cursor:
        return _ListBatchCursor(self, source, position)

    def assemble(self, block: Block, size: int, first: int) -> Block:
        elements = list(block.elements())
        batches = (elements[start : start + size] for start in range(0, len(elements), size))
        return Rows([first_failure(batch) or batch for batch in batches])


class _ListBatchCursor(BatchCursor):
    def _produce(self, wanted: int) -> Block | None:
        # As Python's objects, a whole block of elements would take far more memory.
        return self._next_batch(self._node.size)


class Collate(Map):
    kind = "collate"
    untraced_because = "it is given a list of elements"
    is_row_by_row = True
    """A rank collates its own rows alone."""

    @classmethod
    def of(cls, lists: ListBatch, function: Callable[..., Any], parallel: Parallel | None) -> Self:
        own = function, Randomness.create("map", None), Captures(function)
        return cls(lists, *own, name=lists.name, parallel=parallel)
