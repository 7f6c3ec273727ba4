"""Kernels that reduce all ragged rows of a block at once, and round as a call on each row does."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.data.ragged_column import RaggedColumn
from feedline.tracing.ir.program import Kernel, Type
from feedline.tracing.ir.runs import Runs

UFUNCS: dict[Any, np.ufunc] = {
    **dict.fromkeys((np.min, np.amin), np.minimum),
    **dict.fromkeys((np.max, np.amax), np.maximum),
    np.any: np.logical_or,
    np.all: np.logical_and,
    np.sum: np.add,
    np.prod: np.multiply,
}
"""The ufunc that each reduction applies."""
_EXACT_FLOATS = 2**53
_MAX_PADDING = 8
"""Rows are padded to the longest only if that takes at most this many times their memory."""


def lower(function: Callable[..., Any], result: Type, source: Type, is_flat: bool) -> Kernel | None:
    """A kernel that reduces along the ragged axis, and with `is_flat` along all the others too."""
    reduce = _reducer(function, result, source, is_flat)
    if reduce is None or source.kind not in "biuf" or 0 in source.shape:
        return None
    width = math.prod(source.item_shape)

    def kernel(rows: Runs) -> Any:
        if is_flat and source.rank > 1:
            rows = Runs(rows.values.reshape(-1), None, rows.lengths * width)
        reduced = reduce(rows)
        if not isinstance(reduced, np.ndarray):
            return reduced
        return reduced.reshape(len(rows), *result.shape)

    return kernel


def _reducer(function: Any, result: Type, source: Type, is_flat: bool) -> Kernel | None:
    dtype, is_exact = result.dtype, result.kind in "biu" and source.kind in "biu"
    if function is np.count_nonzero:
        return lambda rows: _reduced(np.add, rows.values != 0, rows, dtype)
    if function in UFUNCS and (is_exact or function not in (np.sum, np.prod)):
        return lambda rows: _reduced(UFUNCS[function], rows.values, rows, dtype)
    if function is np.cumsum and is_exact and result.kind != "b":
        return lambda rows: _running_totals(rows, dtype)
    if function in (np.argmin, np.argmax) and is_flat:
        return lambda rows: _first_extreme(
            np.minimum if function is np.argmin else np.maximum, rows
        )
    is_own_float = dtype == source.dtype and dtype in (np.float32, np.float64)
    is_of_integers = dtype == np.float64 and source.kind in "biu"
    if function in (np.sum, np.mean, np.var, np.std) and (is_own_float or is_of_integers):
        return lambda rows: _statistic(function, rows, dtype)
    return None


def _reduced(ufunc: np.ufunc, items: Array, rows: Runs, dtype: Any) -> Array:
    if rows.lengths.all():
        return ufunc.reduceat(items, rows.splits[:-1], dtype=dtype)
    if ufunc.identity is None:
        raise ValueError
    results = np.full((len(rows), *items.shape[1:]), ufunc.identity, dtype)
    filled = rows.lengths > 0
    results[filled] = ufunc.reduceat(items, rows.splits[:-1][filled], dtype=dtype)
    return results


def _running_totals(rows: Runs, dtype: Any) -> RaggedColumn:
    """One `cumsum` over all rows, less the total before each row. That is exact for integers."""
    items = rows.values
    totals = np.zeros((len(items) + 1, *items.shape[1:]), dtype)
    np.cumsum(items, 0, dtype, totals[1:])
    return RaggedColumn(totals[1:] - totals[rows.splits[:-1]].repeat(rows.lengths, 0), rows.splits)


def _first_extreme(ufunc: np.ufunc, rows: Runs) -> Array:
    items, starts = rows.values, rows.splits[:-1]
    extremes = _reduced(ufunc, items, rows, items.dtype)
    matches = items == extremes.repeat(rows.lengths)
    if np.count_nonzero(extremes != extremes):
        matches |= items != items
    places = np.flatnonzero(matches)
    return places[places.searchsorted(starts)] - starts


def _statistic(function: Any, rows: Runs, dtype: Any) -> Array | None:
    """The steps that NumPy takes for a sum, mean, variance or deviation of floats."""
    items, lengths = rows.values, rows.lengths
    if function is not np.sum and not lengths.all():
        return None  # NumPy warns.
    if items.dtype != dtype:
        # NumPy converts and adds integers in batches, which shows only if their sums round.
        items = items.astype(dtype)
        if np.abs(items).max(initial=0) * lengths.max() >= _EXACT_FLOATS:
            return None
    is_vector = math.prod(items.shape[1:]) == 1
    if not is_vector and len(rows) * lengths.max() > _MAX_PADDING * len(items):
        return None
    sums = _pairwise_sums if is_vector else _sums_in_order
    result, counts = sums(items, rows), lengths.reshape(-1, *[1] * (items.ndim - 1))
    if function is not np.sum:
        result = (result / counts).astype(dtype)
    if function in (np.var, np.std):
        deviations = items - result.repeat(lengths, 0)
        result = (sums(deviations * deviations, rows) / counts).astype(dtype)
    return np.sqrt(result) if function is np.std else result


def _sums_in_order(items: Array, rows: Runs) -> Array:
    """NumPy adds the lines of a table one by one, so lines of zeros after them change nothing."""
    longest = int(rows.lengths.max())
    padded = np.zeros((len(rows) * longest, *items.shape[1:]), items.dtype)
    Runs(items, None, rows.lengths).copy_to(padded, np.arange(len(rows)) * longest)
    return padded.reshape(len(rows), longest, *items.shape[1:]).sum(1)  # type: ignore[no-any-return]


def _pairwise_sums(items: Array, rows: Runs) -> Array:
    """`np.sum` adds a row pairwise to 0, and `reduceat` adds the rest of a run to its first item.

    So with a 0 put before each row, the two round alike.
    """
    starts = rows.splits[:-1] + np.arange(len(rows))
    spaced = np.zeros((len(items) + len(rows), *items.shape[1:]), items.dtype)
    Runs(items, None, rows.lengths).copy_to(spaced, starts + 1)
    return np.add.reduceat(spaced, starts)
