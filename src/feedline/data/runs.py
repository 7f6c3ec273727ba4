"""Copies runs of items, such as the rows of ragged leaves, between arrays."""

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.data.ragged import ranges

_STEPS_PER_ITEM = 12


def copy_runs(
    source: Array, starts: Array | None, lengths: Array, target: Array, places: Array | None
) -> None:
    """Copy runs of these lengths from `starts` in `source` to `places` in `target`.

    `None` for `starts` or `places` means that the runs are contiguous and fill that array.
    """
    count = len(source if starts is None else target)
    is_numeric = source.dtype.kind in "biuf" and source.itemsize <= 8
    suits_kernel = is_numeric and source.ndim == 1 and source.flags.c_contiguous
    if suits_kernel and count_and_check(copy_runs, _STEPS_PER_ITEM * count):
        from feedline.kernels.memory import copy_each  # Numba is slow to import.

        packed, bits = lengths.cumsum() - lengths, f"u{source.itemsize}"
        runs = [packed if x is None else x for x in (starts, lengths, places)]
        (readable := source.view(bits)).flags.writeable = False
        copy_each(readable, np.array(runs, np.int64), target.view(bits))
    else:
        items = source if starts is None else source.take(ranges(starts, lengths), 0)
        target[... if places is None else ranges(places, lengths)] = items
