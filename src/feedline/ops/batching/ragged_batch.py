"""`ragged_batch`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns
from feedline.data.column import Column
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import UNKNOWN_SPEC, Spec, TensorSpec, nested
from feedline.ops.batching.batch import Batch
from feedline.ops.passthrough.annotations import Described


class RaggedBatch(Batch):
    """Makes every axis ragged, up to the last axis whose size the input's spec leaves unknown."""

    kind = "ragged_batch"

    splits_dtype: np.dtype[Any]

    @cached_property
    def spec(self) -> Spec:
        # A real pass never sees a sampled spec, so after one this stage must be sampled too.
        if self.input.spec is UNKNOWN_SPEC or any(isinstance(n, Described) for n in self.walk()):
            return UNKNOWN_SPEC
        leaves, structure = nest.flatten(self.input.spec)
        if any(leaf is not None and leaf.shape is None for leaf in leaves):
            return UNKNOWN_SPEC

        def batched(leaf: TensorSpec | None, path: str) -> TensorSpec | None:
            if leaf is not None and (rank := self.ragged_rank(path, leaf)) is not None:
                shape = (None,) * (rank + 1) + (leaf.shape or ())[rank + 1 :]
                leaf = TensorSpec(shape, leaf.dtype, ragged_rank=rank)
            return leaf and leaf.batched(self.known_size)

        return nested(structure, map(batched, leaves, structure.paths()))

    def ragged_rank(self, path: str, found: TensorSpec) -> int | None:
        known = self._input_specs.get(path)
        if known is not None and known.is_object:
            return None
        shape = [None] * len(found.shape or ()) if not known or known.shape is None else known.shape
        open_axes = [axis for axis, size in enumerate(shape) if size is None]
        marked = super().ragged_rank(path, found)
        return max([*open_axes, *([] if marked is None else [marked])], default=None)

    def stack_columns(self, block: Columns, count: int, size: int) -> Block:
        batches = super().stack_columns(block, count, size)
        assert isinstance(batches, Columns)
        return batches.map_columns(self._with_splits_dtype, count)

    def stack_leaves(self, leaves: Sequence[Any], path: str) -> Column | None:
        stacked = super().stack_leaves(leaves, path)
        return None if stacked is None else self._with_splits_dtype(stacked)

    def _with_splits_dtype(self, source: Column) -> Column:
        dtype = self.splits_dtype
        return source.with_splits_as(dtype) if isinstance(source, RaggedColumn) else source
