"""`padded_batch`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.delivery import columns_with_arrays, ragged_column_of
from feedline.data.elements import Array, Element
from feedline.data.ragged import Ragged
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, SparseSpec, Spec, TensorSpec, nested
from feedline.data.unconverted import Unconverted
from feedline.ops.batching.batch import Batch, UnlikeObjects, one_batch
from feedline.ops.batching.padding import (
    LONG_ARRAY_BYTES,
    Padder,
    PaddingValue,
    as_shape,
    padded_shape,
    values_per_leaf,
)


class PaddedBatch(Batch):
    kind = "padded_batch"
    stacks_by_columns = False
    forwards_leaves = False

    shapes: Any
    values: Any
    open_size: int | None = None
    """The size to pad an axis of unknown size to. `None` pads to the largest in the batch."""
    pads_left: bool = False

    @cached_property
    def spec(self) -> Spec:
        if self.input.spec is UNKNOWN_SPEC:
            return UNKNOWN_SPEC
        leaves, structure = nest.flatten(self.input.spec)

        def padded(leaf: TensorSpec | None, target: Any, path: str) -> TensorSpec | None:
            if type(leaf) is SparseSpec:
                raise _sparse_is_not_padded(path)
            if leaf is None or (leaf.is_object and leaf.batched(None).shape == (None,)):
                return leaf and leaf.batched(self.known_size)
            shape = leaf.shape if target is None else as_shape(target)
            if shape is not None and leaf.shape is not None:
                padded_shape([n or 0 for n in leaf.shape], shape, path)
                shape = tuple(a if b is None else b for a, b in zip(leaf.shape, shape, strict=True))
            return TensorSpec(shape, leaf.dtype).batched(self.known_size)

        targets = _per_leaf(structure, self.shapes)
        return nested(structure, map(padded, leaves, targets, structure.paths()))

    @property
    def is_row_by_row(self) -> bool:
        """False if it pads to the longest row, since every row then affects the others."""
        if self.spec is not UNKNOWN_SPEC:
            shapes = [leaf.shape and leaf.shape[1:] for leaf in nest.flatten(self.spec)[0] if leaf]
        else:
            shapes = [x if x is None else as_shape(x) for x in nest.flatten(self.shapes)[0]]
        return all(shape is not None and None not in shape for shape in shapes)

    def assemble(self, block: Block, size: int, first: int) -> Block:
        if len(block) > size:
            splits = np.arange(0, len(block) + 1, size)
            if (batches := self.pad_each_to_longest(block, splits)) is not None:
                return batches
        elif type(block) is Unconverted and block.nbytes >= size * LONG_ARRAY_BYTES:
            # Long rows go straight to their places. Only lists and objects then need a copy.
            batch = super().assemble(Rows(list(block.lent(None))), size, first)
            return batch if isinstance(batch, Columns) else batch.borrowed()
        return super().assemble(block, size, first)

    def pad_each_to_longest(self, block: Block, splits: Array) -> Block | None:
        """Pad all the batches between `splits` at once, each to its own longest row.

        A fast path for leaves that vary along their first axis alone. Returns `None` for any
        others.
        """
        count = len(splits) - 1
        if not isinstance(block, Columns) or count < 2 or self.open_size is not None:
            return None
        arrays = columns_with_arrays(block, self.input.spec)
        if arrays is not None and RaggedColumn in map(type, arrays.columns):
            with contextlib.suppress(InvalidArgumentError):
                padders = self.per_structure(self._padders, block.structure)
                leaves = [
                    [None] * count if source is None else padder.pad_each_batch(source, splits)
                    for source, padder in zip(arrays.columns, padders, strict=True)
                ]
                return Rows(list(block.structure.build_each(leaves, count)))
        return None

    def stack_columns(self, block: Columns, count: int, size: int) -> Block:
        padders = self.per_structure(self._padders, block.structure)
        columns = [
            None if leaf is None else column.grouped(padder.pad_column(leaf, count), count, size)
            for leaf, padder in zip(block.columns, padders, strict=True)
        ]
        return Columns(block.structure, columns, count)

    def stack_elements(self, elements: Sequence[Element]) -> Block:
        structure, leaves = self.leaves_of(elements)
        padders = self.per_structure(self._padders, structure)
        columns = map(self._pad_leaves, leaves, padders)
        return one_batch(structure, list(columns), len(elements))

    def are_arrays(self, leaves: Sequence[Any]) -> bool:
        return super().are_arrays(self.with_arrays(leaves, ""))

    def _padders(self, structure: nest.Structure) -> list[Padder]:
        def padder(value: PaddingValue, target: Any) -> Padder:
            known = self._input_specs.get(value.path)
            return Padder(value, target, known, open_size=self.open_size, pads_left=self.pads_left)

        values = values_per_leaf(structure, self.values)
        return list(map(padder, values, _per_leaf(structure, self.shapes)))

    def _pad_leaves(self, leaves: Sequence[Any], padder: Padder) -> Column | None:
        path, classes = padder.path, set(map(type, leaves))
        if type(leaves) is UnlikeObjects:
            return self.stack_leaves(leaves, path)
        known = self._input_specs.get(path)
        are_lists = classes == {list} and not (known and known.is_object)
        if are_lists and (packed := ragged_column_of(leaves)) is not None:
            return padder.pad_column(packed, 1)
        if classes != {np.ndarray}:
            classes = set(map(type, leaves := self.with_arrays(leaves, path)))
        if classes == {np.ndarray}:
            return padder.pad_arrays(leaves)
        if Sparse in classes:
            raise _sparse_is_not_padded(path)
        if Ragged in classes:
            raise InvalidTypeError(f"Expected {path} to be an array, but got a Ragged.")
        if np.ndarray in classes and list not in classes:
            raise InvalidArgumentError(f"Expected {path} to be an array in every element or none.")
        padded_shape((), padder.target(0), path)
        return self.stack_leaves(leaves, path)


def _sparse_is_not_padded(path: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"Expected {path} to be an array, but got a Sparse. Use batch, or to_dense() in a map."
    )


def _per_leaf(structure: nest.Structure, setting: Any) -> list[Any]:
    """A setting for each leaf. A single value given for a nest applies to all of its leaves."""
    if structure.kind is None or nest.container_kind(setting.__class__) is None:
        return [setting] * len(structure.paths())
    parts = zip(structure.children, structure.children_of(setting), strict=True)
    return [leaf for child, part in parts for leaf in _per_leaf(child, part)]
