"""The column that ragged kernels work on: each row is a run of items in one array."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from feedline.base import buffers
from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import ranges
from feedline.data.ragged_column import RaggedColumn
from feedline.data.runs import copy_runs
from feedline.data.text import Text

_MANY_ITEMS = 1 << 15


class Runs(RaggedColumn):
    """Row i is `source[starts[i] :][: lengths[i]]`.

    So a slice of each row costs no copy, as in NumPy. The items are packed into `values` when
    something asks for those, which the evaluator does for every column that leaves it.
    """

    def __init__(self, source: Column, starts: Array | None, lengths: Array):
        """Without `starts`, the runs are consecutive and fill `source`."""
        self.splits = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, out=self.splits[1:])
        self.size = None
        self.source = source
        self._starts = starts
        self._lengths = lengths
        lengths.setflags(write=False)

    @classmethod
    def viewing(cls, rows: Column) -> Runs:
        """The rows of a ragged column, or of a dense one with at least one axis."""
        if isinstance(rows, Runs):
            return rows
        if isinstance(rows, RaggedColumn):
            return cls(rows.values, None, rows.lengths.astype(np.int64, copy=False))
        count, size = len(rows), rows.shape[1]  # type: ignore[union-attr]
        if isinstance(rows, np.ndarray) and not rows.strides[0]:
            return cls(rows[0], np.zeros(count, np.int64), np.full(count, size))
        return cls(column.ungrouped(rows)[0], None, np.full(count, size))

    @property
    def starts(self) -> Array:
        return self.splits[:-1] if self._starts is None else self._starts

    @property
    def lengths(self) -> Array:
        return self._lengths

    @functools.cached_property
    def values(self) -> Any:  # type: ignore[override]
        source = self.source
        if self._starts is None:
            return source
        if isinstance(source, np.ndarray):
            packed: Column = empty_items(self.splits[-1], source.shape[1:], source.dtype)
            self.copy_to(packed, None)  # type: ignore[arg-type]
        else:
            packed = source.take(ranges(self._starts, self._lengths))
        self.source, self._starts = packed, None
        return packed

    @property
    def nbytes(self) -> int:
        return self.source.nbytes * int(self.splits[-1]) // max(len(self.source), 1)

    def take(self, indices: Array) -> RaggedColumn:  # type: ignore[override]
        """A view of some rows, or a copy once they are packed: a later stage may write to those."""
        if self._starts is None:
            return super().take(indices)
        return Runs(self.source, self.starts[indices], self._lengths[indices])

    def copy_to(self, target: Array, places: Array | None) -> None:
        """Write each row into `target`, from its place on. Text is written as objects."""
        source = self.source if isinstance(self.source, np.ndarray) else self.values.objects()
        copy_runs(source, self._starts, self._lengths, target, places)

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedColumn, (self.values, self.splits)


def empty_items(count: int, item_shape: tuple[int, ...], dtype: Any) -> Array:
    """As `np.empty`. A large array comes from the pool, which spares its page faults."""
    is_large = count * math.prod(item_shape) >= _MANY_ITEMS and np.dtype(dtype).kind in "biufc"
    return (buffers.empty if is_large else np.empty)((int(count), *item_shape), dtype)


def runs_of(source: Column, starts: Array, lengths: Array) -> Column:
    """Some runs of `source` as a column, which is dense if they are numbers of one length."""
    length = int(lengths[0])
    if not (length and isinstance(source, np.ndarray)) or np.count_nonzero(lengths != length):
        return Runs(source, starts, lengths)
    shape = (len(source) - length + 1, length, *source.shape[1:])
    strides = (source.strides[0], *source.strides)
    if source.flags.c_contiguous and source.size and source.dtype.kind in "biufc":
        windows = np.ndarray(shape, source.dtype, source, 0, strides)  # Far quicker to make.
    else:
        windows = np.lib.stride_tricks.as_strided(source, shape, strides, writeable=False)
    return np.ascontiguousarray(windows[starts])


def repeated_rows(rows: Column, counts: Array) -> Column:
    """Each row of a dense column, as many times in a row as its count says."""
    if isinstance(rows, Text):
        return rows.take(np.arange(len(rows)).repeat(counts))
    assert isinstance(rows, np.ndarray)
    if rows.strides[0]:
        return rows.repeat(counts, 0)
    return np.full((counts.sum(), *rows.shape[1:]), rows[0], rows.dtype)
