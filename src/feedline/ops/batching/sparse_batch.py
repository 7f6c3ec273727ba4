"""`sparse_batch`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.delivery import batchable
from feedline.data.elements import Array, Element, preview, stack_leaves
from feedline.data.ragged import Ragged, ranges
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, Shape, SparseSpec, Spec, TensorSpec, without_lists
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.padding import padded_shape


class SparseBatch(Batch):
    kind = "sparse_batch"
    forwards_leaves = False

    row_shape: Shape

    @cached_property
    def spec(self) -> Spec:
        if (leaf := self.input.spec) is UNKNOWN_SPEC:
            return leaf
        leaf = without_lists(leaf)
        if not isinstance(leaf, TensorSpec) or leaf.is_object or leaf.ragged_rank:
            raise InvalidTypeError(f"{self} expected elements of one array, but got {leaf}.")
        return SparseSpec((None, *self.row_shape), leaf.dtype)

    @property
    def is_row_by_row(self) -> bool:
        return None not in self.row_shape

    def stack_columns(self, block: Columns, count: int, size: int) -> Block:
        if count > 1 or block.structure != nest.LEAF or (source := block.columns[0]) is None:
            raise InvalidArgumentError("Each batch is made on its own.")
        spec = column.spec(source)
        if spec.is_object or spec.ragged_rank:
            raise InvalidArgumentError("These are no arrays.")
        batch = column.stacked(source)
        shapes = np.tile(np.array([n or 0 for n in batch.shape[1:]], np.int64), (size, 1))
        if isinstance(batch, Ragged):
            shapes[:, 0], batch = batch.row_lengths(), batch.values
        return self._sparse(batch.ravel(), shapes)

    def stack_elements(self, elements: Sequence[Element]) -> Block:
        elements = list(map(batchable, elements))
        for element in elements:
            if not isinstance(element, np.ndarray | np.generic | str | bytes):
                raise InvalidTypeError(f"Expected one array, but got {preview(element)}.")
            padded_shape(np.shape(element), self.row_shape, "element")
        flat = [x.ravel() if isinstance(x, np.ndarray) else stack_leaves([x]) for x in elements]
        values = np.concatenate([array for array in flat if len(array)] or flat)
        return self._sparse(values, np.array(list(map(np.shape, elements)), np.int64))

    def _sparse(self, values: Array, shapes: Array) -> Block:
        """One batch, from the elements' flattened values and a row of `shapes` for each element."""
        dense_shape = padded_shape(shapes.max(0).tolist(), self.row_shape, "element")
        counts = shapes.prod(1)
        indices: Any = np.empty((len(values), 1 + len(dense_shape)), np.int64)
        indices[:, 0] = rows = np.repeat(np.arange(len(shapes)), counts)
        offsets = ranges(0, counts)
        for axis in range(len(dense_shape), 1, -1):
            offsets, indices[:, axis] = np.divmod(offsets, shapes[rows, axis - 1])
        indices[:, 1:2] = offsets[:, None]
        return Rows([Sparse(indices, values, (len(shapes), *dense_shape))])
