"""Copies runs of items, such as the rows of ragged leaves, between arrays."""

import math
from typing import Any

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.data.ragged import ranges

_STEPS_PER_ITEM = 4
_LONG_RUN = 256
"""From this many numbers, one slice assignment for each run beats selecting every number."""
_MAX_MASK = 8
"""A mask may be this many times as long as what it selects. Indices are cheaper after that."""


def copy_runs(
    source: Array, starts: Array | None, lengths: Array, target: Array, places: Array | None
) -> None:
    """Copy runs of these lengths from `starts` in `source` to `places` in `target`.

    `None` for `starts` or `places` means that the runs are contiguous and fill that array.
    """
    count = len(source) if starts is None else len(target) if places is None else lengths.sum()
    width = math.prod(source.shape[1:])
    if count * width >= _LONG_RUN * len(lengths):
        for start, length, place in zip(*_table(starts, lengths, places).tolist(), strict=True):
            target[place : place + length] = source[start : start + length]
    elif not (source.flags.c_contiguous and target.flags.c_contiguous):
        items = source if starts is None else source[ranges(starts, lengths)]
        target[... if places is None else ranges(places, lengths)] = items
    elif source.ndim > 1:
        starts, places = (None if x is None else x * np.int64(width) for x in (starts, places))
        copy_runs(source.reshape(-1), starts, lengths * np.int64(width), target.reshape(-1), places)
    elif _suits_kernel(source, target) and (copy_each := _kernel_once_long(int(count))):
        bits = f"u{source.itemsize}"
        copy_each(source.view(bits), _table(starts, lengths, places), target.view(bits))
    else:
        items = source[_selection(starts, lengths, count, len(source))]
        target[_selection(places, lengths, count, len(target))] = items


def _suits_kernel(source: Array, target: Array) -> bool:
    return source.dtype == target.dtype and source.dtype.kind in "biuf" and source.itemsize <= 8


def _kernel_once_long(items: int) -> Any:
    """The kernel that copies runs, or `None` until the job is long and the kernel compiled."""
    if not count_and_check(copy_runs, _STEPS_PER_ITEM * items):
        return None
    from feedline.kernels.memory import copy_each  # Numba is slow to import.

    return copy_each if copy_each.is_ready() else None


def _table(starts: Array | None, lengths: Array, places: Array | None) -> Array:
    packed = lengths.cumsum() - lengths
    return np.array([packed if x is None else x for x in (starts, lengths, places)], np.int64)


def _selection(starts: Array | None, lengths: Array, count: int, size: int) -> Any:
    """An index that picks the runs, `count` items in all, from an array of `size` items."""
    if starts is None:
        return ...
    if size <= _MAX_MASK * count:
        edges = np.empty(2 * len(starts) + 2, np.int64)
        edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, starts + lengths, size
        gaps_and_runs = edges[1:] - edges[:-1]
        if gaps_and_runs.min() >= 0:  # The runs are in order, and don't overlap.
            is_run = np.zeros(len(gaps_and_runs), bool)
            is_run[1::2] = True
            return is_run.repeat(gaps_and_runs)
    return ranges(starts, lengths)
