"""Columns of `Sparse` leaves."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data.column import Packed
from feedline.data.elements import Array, preview, require_alike, stack_leaves, standard_dtype
from feedline.data.ragged import ranges, splits_of
from feedline.data.sparse import Sparse
from feedline.data.spec import SparseSpec, TensorSpec, text_type


class SparseColumn(Packed):
    """Leaves of one `shape`. Leaf i has the entries from `splits[i]` up to `splits[i + 1]`.

    Its arrays are never handed out, so it is always as good as borrowed.
    """

    __slots__ = ("indices", "shape", "splits", "values")

    def __init__(self, indices: Array, values: Array, splits: Array, shape: tuple[int, ...]):
        self.indices, self.values, self.splits, self.shape = indices, values, splits, shape

    @classmethod
    def slices_of(cls, sparse: Sparse) -> SparseColumn:
        """The slices along the first axis, which the leaf must have."""
        indices, values = sparse.indices, sparse.values.astype(standard_dtype(sparse.dtype))
        if len(outside := indices[((indices < 0) | (indices >= sparse.dense_shape)).any(1)]):
            raise InvalidArgumentError(
                f"Expected indices within the shape {sparse.shape}, but got {outside[0].tolist()}."
            )
        return cls._by_first_index(indices, values, sparse.shape)

    @classmethod
    def of(cls, leaves: Sequence[Any]) -> SparseColumn:
        """Leaves of one rank, in the least shape that holds each. Errors are as `stack_leaves`'."""
        for leaf in leaves:
            if not isinstance(leaf, Sparse):
                raise InvalidArgumentError(f"{preview(leaf)} among sparse arrays")
        require_alike("ranks", [len(leaf.shape) for leaf in leaves])
        # An empty list became a float array, whatever it would have held.
        values = [leaf.values for leaf in leaves if len(leaf.values)] or [leaves[0].values]
        # This raises if the dtypes are of kinds that don't mix, such as numbers and text.
        stack_leaves([np.zeros(1, dtype) for dtype in {array.dtype for array in values}])
        indices = np.concatenate([leaf.indices for leaf in leaves])
        shape = tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))
        return cls(
            indices, np.concatenate(values), splits_of([len(x.values) for x in leaves]), shape
        )

    @classmethod
    def concatenate(cls, parts: Sequence[SparseColumn]) -> SparseColumn:
        indices = np.concatenate([part.indices for part in parts])
        values = np.concatenate([part.values for part in parts])
        lengths = np.concatenate([np.diff(part.splits) for part in parts])
        return cls(indices, values, splits_of(lengths), parts[0].shape)

    @classmethod
    def _by_first_index(cls, indices: Array, values: Array, shape: tuple[int, ...]) -> SparseColumn:
        order = np.argsort(indices[:, 0], kind="stable")
        splits = splits_of(np.bincount(indices[:, 0], minlength=shape[0]))
        return cls(indices[order, 1:], values[order], splits, shape[1:])

    @property
    def spec(self) -> TensorSpec:
        text = text_type(self.values) if self.values.dtype == object else None
        return SparseSpec(self.shape, text or self.values.dtype)

    @property
    def layout(self) -> Hashable:
        return SparseColumn, self.shape, self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.values.nbytes + self.splits.nbytes

    def __len__(self) -> int:
        return len(self.splits) - 1

    def __getitem__(self, rows: slice) -> SparseColumn:
        return self.take(np.arange(*rows.indices(len(self))))

    def take(self, indices: Array) -> SparseColumn:
        lengths = self.splits[indices + 1] - self.splits[indices]
        kept = ranges(self.splits[indices], lengths)
        return SparseColumn(self.indices[kept], self.values[kept], splits_of(lengths), self.shape)

    def borrowed(self) -> SparseColumn:
        return self

    def stacked(self) -> Sparse:
        indices = np.column_stack([self._owners(), self.indices])
        return Sparse(indices, self.values.copy(), (len(self), *self.shape))

    def leaves(self) -> Iterator[Sparse]:
        for start, stop in itertools.pairwise(self.splits.tolist()):
            yield Sparse(
                self.indices[start:stop].copy(), self.values[start:stop].copy(), self.shape
            )

    def grouped(self, count: int, size: int) -> SparseColumn:
        indices = np.column_stack([self._owners() % max(size, 1), self.indices])
        splits = self.splits[np.arange(count + 1) * size]
        return SparseColumn(indices, self.values, splits, (size, *self.shape))

    def ungrouped(self) -> tuple[SparseColumn, int]:
        if not self.shape:
            raise InvalidArgumentError("Scalars have no axis.")
        (size, *rest), indices = self.shape, self.indices.copy()
        indices[:, 0] += self._owners() * size
        return self._by_first_index(indices, self.values, (len(self) * size, *rest)), size

    def _owners(self) -> Array:
        """For each entry, the index of its leaf."""
        return np.repeat(np.arange(len(self)), np.diff(self.splits))
