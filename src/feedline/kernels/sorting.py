"""A radix sort for uniformly distributed 64-bit numbers, such as hashes."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel

DIGITS = 1 << 10


@inlined
def _spread(source: Any, shift: int, ends: Any, target: Any) -> None:
    """One counting-sort pass on the digit at `shift`. `ends` receives each bucket's end."""
    ends[:] = 0
    for number in source:
        ends[number >> np.uint64(shift) & np.uint64(DIGITS - 1)] += 1
    total = 0
    for digit in range(DIGITS):
        ends[digit], total = total, total + ends[digit]
    for number in source:
        own = number >> np.uint64(shift) & np.uint64(DIGITS - 1)
        target[np.uint64(ends[own])] = number
        ends[own] += 1


@kernel("uint64[1d], uint64[1d], int64[2d]")
def sort_hashes(numbers: Any, spare: Any, ends: Any) -> None:
    """Sort `numbers` in place. `spare` has the same length, and `ends` is 2 by `DIGITS`."""
    _spread(numbers, 54, ends[0], spare)
    start = 0
    for stop in ends[0]:
        part = numbers[start:stop]
        _spread(spare[start:stop], 44, ends[1], part)
        for index in range(1, len(part)):  # An insertion sort, as few are out of place.
            number, at = part[np.uint64(index)], index
            while at and part[np.uint64(at - 1)] > number:
                part[np.uint64(at)] = part[np.uint64(at - 1)]
                at -= 1
            part[np.uint64(at)] = number
        start = stop
