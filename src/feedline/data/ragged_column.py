"""Columns whose leaves differ in the length of their first axis."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column, Packed
from feedline.data.elements import Array
from feedline.data.ragged import Ragged, ranges, splits_of
from feedline.data.runs import copy_runs
from feedline.data.spec import TensorSpec


class RaggedColumn(Packed):
    """Leaf i is `values[splits[i] : splits[i + 1]]`: a `Ragged` if `values` is ragged too."""

    __slots__ = ("size", "splits", "values")

    def __init__(self, values: Column, splits: Array, size: int | None = None):
        self.values = values
        self.splits = splits
        self.size = size
        """The length of every leaf, if they are batches of one size."""

    @classmethod
    def of(cls, source: Column, rank: int) -> RaggedColumn:
        """A column with the same values, whose leaves have at least `rank` ragged axes."""
        if isinstance(source, RaggedColumn):
            ragged = source
        else:
            values, size = column.ungrouped(source)
            ragged = cls(values, np.arange(len(source) + 1) * size)
        if not rank:
            return ragged
        return cls(cls.of(ragged.values, rank - 1), ragged.splits, ragged.size)

    @classmethod
    def concatenate(cls, parts: Sequence[RaggedColumn]) -> RaggedColumn:
        lengths = np.concatenate([part.lengths for part in parts])
        return parts[0]._like(column.join([part.values for part in parts]), splits_of(lengths))

    @property
    def lengths(self) -> Array:
        return self.splits[1:] - self.splits[:-1]

    @property
    def spec(self) -> TensorSpec:
        inner = column.spec(self.values)
        rank = 0 if inner.ragged_rank is None else inner.ragged_rank + 1
        return TensorSpec((self.size, *(inner.shape or ())), inner.dtype, ragged_rank=rank)

    @property
    def layout(self) -> Hashable:
        return RaggedColumn, self.size, column.layout(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.splits.nbytes

    def __len__(self) -> int:
        return len(self.splits) - 1

    def __getitem__(self, rows: slice) -> RaggedColumn:
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        splits = self.splits[start : max(start, stop) + 1]
        return self._like(self.values[int(splits[0]) : int(splits[-1])], splits - splits[0])

    def take(self, indices: Array) -> RaggedColumn:
        starts = self.splits[indices]
        lengths = self.splits[indices + 1] - starts
        source, splits = self.values, splits_of(lengths)
        if isinstance(source, Packed) or not source.flags.c_contiguous:
            return self._like(column.take(source, ranges(starts, lengths)), splits)
        values = np.empty((splits[-1], *source.shape[1:]), source.dtype)
        copy_runs(source, starts, lengths, values, None)
        return self._like(values, splits)

    def borrowed(self) -> RaggedColumn:
        return self._like(column.borrowed(self.values), column.borrow(self.splits))

    def stacked(self) -> Ragged:
        return Ragged.unchecked(column.stacked(self.values), self.splits.copy())

    def grouped(self, count: int, size: int) -> RaggedColumn:
        return RaggedColumn(self, np.arange(count + 1, dtype=self.splits.dtype) * size, size)

    def ungrouped(self) -> tuple[Column, Array | int]:
        return self.values, self.lengths if self.size is None else self.size

    def dense_if_even(self) -> Column:
        """A plain column if all leaves have one length, and otherwise this column."""
        size, rest = divmod(int(self.splits[-1]), len(self))
        if rest or isinstance(self.values, RaggedColumn) or (self.lengths != size).any():
            return self
        return column.grouped(self.values, len(self), size)

    def with_splits_as(self, dtype: Any) -> RaggedColumn:
        values = self.values
        if isinstance(values, RaggedColumn):
            values = values.with_splits_as(dtype)
        return RaggedColumn(values, self.splits.astype(dtype, copy=False), self.size)

    def _like(self, values: Column, splits: Array) -> RaggedColumn:
        return RaggedColumn(values, splits.astype(self.splits.dtype, copy=False), self.size)
