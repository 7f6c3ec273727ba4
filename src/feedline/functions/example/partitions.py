"""The partitions that cut a `RaggedFeature`'s values into rows."""

from dataclasses import dataclass

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn

_MAX_ROWS = 1 << 27  # An id of a few bytes could otherwise ask for any amount of memory.


@dataclass(frozen=True)
class ByFeature:
    """A partition that the int64 feature named `key` describes."""

    key: str

    def lengths(self, given: RaggedColumn, totals: Array) -> RaggedColumn:
        """Each record's row lengths, from its partition feature and its number of values."""
        rows = self._lengths(np.asarray(given.values), given.splits, totals)
        lengths = np.asarray(rows.values)
        self._require((lengths >= 0) & (lengths <= totals.max(initial=0)))
        self._require(np.diff(splits_of(lengths)[rows.splits]) == totals)
        return rows

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        raise NotImplementedError

    def _require(self, condition: Array) -> None:
        if not condition.all():
            raise InvalidArgumentError(f"{self} does not fit the values that it partitions.")


class RowLengths(ByFeature):
    """The feature `key` has the number of values in each row."""

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        return RaggedColumn(values, splits)


class RowLimits(ByFeature):
    """The feature `key` has where each row ends."""

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        starts = np.roll(values, 1)
        starts[splits[:-1][np.diff(splits) > 0]] = 0
        return RaggedColumn(values - starts, splits)


class RowStarts(ByFeature):
    """The feature `key` has where each row starts."""

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        limits, filled = np.roll(values, -1), np.diff(splits) > 0
        limits[splits[1:][filled] - 1] = totals[filled]
        return RaggedColumn(limits - values, splits)


class RowSplits(RowLimits):
    """The feature `key` has 0, and then where each row ends."""

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        counts = np.diff(splits)
        self._require(values[firsts := splits[:-1][counts > 0]] == 0)
        limits = np.delete(values, firsts)
        return super()._lengths(limits, splits_of(np.maximum(counts - 1, 0)), totals)


class ValueRowIds(ByFeature):
    """The feature `key` has the row of each value, in ascending order."""

    def _lengths(self, values: Array, splits: Array, totals: Array) -> RaggedColumn:
        counts = np.diff(splits)
        self._require((values >= 0) & (values < _MAX_ROWS))
        rows = np.zeros(len(counts), np.int64)
        rows[counts > 0] = values[splits[1:][counts > 0] - 1] + 1
        self._require(values < np.repeat(rows, counts))
        self._require(rows.sum(keepdims=True) <= _MAX_ROWS)
        ids = values + np.repeat(splits_of(rows)[:-1], counts)
        self._require(ids[1:] >= ids[:-1])
        return RaggedColumn(np.bincount(ids, minlength=rows.sum()), splits_of(rows))


@dataclass(frozen=True)
class UniformRowLength:
    """Every row has `length` values."""

    length: int

    def __post_init__(self) -> None:
        integer("length", self.length, 1)


Partition = RowSplits | RowLengths | RowStarts | RowLimits | ValueRowIds | UniformRowLength
