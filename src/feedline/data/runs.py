"""Moving runs of items, such as the rows of ragged leaves."""

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.data.ragged import ranges

_STEPS_PER_ITEM = 12


def copy_runs(
    source: Array, starts: Array | None, lengths: Array, target: Array, places: Array | None
) -> None:
    """Copy runs of these lengths from `starts` in one array to `places` in another.

    `None` stands for runs that lie one after another, and fill their array.
    """
    count = len(source if starts is None else target)
    is_plain = source.ndim == 1 and source.dtype.kind in "biuf" and source.itemsize <= 8
    if (
        is_plain
        and source.flags.c_contiguous
        and count_and_check(copy_runs, _STEPS_PER_ITEM * count)
    ):
        from feedline.kernels.memory import copy_each  # It loads Numba.

        packed, bits = lengths.cumsum() - lengths, f"u{source.itemsize}"
        indices = np.array(
            [packed if x is None else x for x in (starts, lengths, places)], np.int64
        )
        (readable := source.view(bits)).flags.writeable = False
        copy_each(readable, indices, target.view(bits))
    else:
        items = source if starts is None else source.take(ranges(starts, lengths), 0)
        target[... if places is None else ranges(places, lengths)] = items
