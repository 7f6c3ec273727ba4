"""The statistics of a stream of numbers, gathered in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data.column import borrow
from feedline.data.elements import Array

_CHUNK_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Statistics:
    """What `Dataset.statistics` finds for one leaf: numbers, or vectors with one for each feature.

    Where no value is present, the mean, variance, least and greatest are NaN.
    """

    count: Any
    """How many values are present."""
    mean: Any
    variance: Any
    """The population's variance, as in `np.var` and Keras's `Normalization`."""
    std: Any
    """The square root of `variance`."""
    min: Any
    max: Any
    missing: Any
    """How many values are NaN or `None`."""


class Moments:
    """Accumulates rows of `width` features, by Chan, Golub and LeVeque's pairwise update.

    Rows are summed in chunks of a fixed size, so the result has the same bits however they arrive.
    """

    def __init__(self, width: int):
        self.width = width
        self._chunk_rows = max(1, _CHUNK_VALUES // max(width, 1))
        self._waiting: list[Array] = []
        self._waiting_rows = self._rows = 0
        self._count = np.zeros(width, np.int64)
        self._origin = np.zeros(width)
        """Each feature's first value. Sums are of distances from it, which cancel no digits."""
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._least: Any = None
        self._greatest: Any = None

    def add(self, rows: Array) -> None:
        """Count a matrix of rows. It may be changed afterwards."""
        while len(rows):
            room = self._chunk_rows - self._waiting_rows
            self._waiting.append(np.array(rows[:room].T, order="C"))
            self._waiting_rows += len(rows[:room])
            rows = rows[room:]
            if self._waiting_rows == self._chunk_rows:
                self._merge_waiting()

    def result(self, absent: int, *, is_scalar: bool) -> Statistics:
        """The statistics so far. `absent` rows were `None` as a whole."""
        self._merge_waiting()
        count, nothing = self._count, np.full(self.width, np.nan)
        least, greatest = (nothing if x is None else x for x in (self._least, self._greatest))
        with np.errstate(all="ignore"):
            mean = np.where(count, self._origin + self._mean, np.nan)
            # The update makes NaN of one infinity, where a plain sum keeps it.
            mean = np.where(np.isinf(least) | np.isinf(greatest), 1.0 * least + greatest, mean)
            variance = self._squares / count
        fields = count, mean, variance, variance**0.5, least, greatest, self._rows + absent - count
        # The vectors are read-only, since a traced function takes them as constants.
        return Statistics(*(field[0] if is_scalar else borrow(field) for field in fields))

    def _merge_waiting(self) -> None:
        if self._waiting:
            features = np.concatenate(self._waiting, axis=1)
            self._waiting, self._waiting_rows = [], 0
            with np.errstate(all="ignore"):
                self._merge(features)

    def _merge(self, features: Array) -> None:
        least, greatest = np.fmin.reduce(features, 1), np.fmax.reduce(features, 1)
        self._least = least if self._least is None else np.fmin(self._least, least)
        self._greatest = greatest if self._greatest is None else np.fmax(self._greatest, greatest)

        values = features.astype(np.float64, copy=False)
        is_missing = np.isnan(values)
        count = values.shape[1] - np.count_nonzero(is_missing, axis=1)
        firsts = values[np.arange(self.width), is_missing.argmin(1)]
        self._origin = np.where(self._count, self._origin, np.nan_to_num(firsts))
        values -= self._origin[:, None]
        values[is_missing] = 0
        mean = values.sum(1) / np.maximum(count, 1)
        values -= mean[:, None]
        values[is_missing] = 0

        step, share = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares += np.square(values, out=values).sum(1) + step * step * self._count * share
        self._mean += step * share
        self._count = self._count + count
        self._rows += values.shape[1]
