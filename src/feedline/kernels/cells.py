"""Splitting rows that have no quotes into cells, twice as fast as Arrow does."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import kernel
from feedline.kernels.memory import big_word_at, byte_at, copy, put_big_word

WORD = 8
_LF, _CR = b"\n\r"


@kernel(
    "const uint8[1d], const strided int64[1d], const strided int64[1d], int64, "
    "const int64[1d], int64[1d], "
    "int64[3d]"
)
def find_cells(
    data: Any, starts: Any, stops: Any, delimiter: int, columns: Any, cuts: Any, bounds: Any
) -> bool:
    """Put in `bounds[i, row]` where the cell of `columns[i]` starts and stops.

    `cuts` is scratch space, one longer than a row's cells. False if a row has another cell count.
    """
    width = len(cuts) - 1
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        for ending in (_LF, _CR):
            stop -= stop > start and byte_at(data, stop - 1) == ending
        cuts[0], count = start - 1, 1
        # Without branches: where a cell ends is too hard to predict.
        for at in range(start, stop):
            cuts[np.uint64(min(count, width))] = at
            count += byte_at(data, at) == delimiter
        if count != width:
            return False
        cuts[width] = stop
        for index in range(len(columns)):
            bounds[index, row, 0] = cuts[np.uint64(columns[index])] + 1
            bounds[index, row, 1] = cuts[np.uint64(columns[index] + 1)]
    return True


@kernel("const uint8[1d], const int64[2d], uint8[1d], int64[1d]")
def pack_cells(data: Any, bounds: Any, letters: Any, splits: Any) -> None:
    """Copy one column's cells end to end into `letters`, which needs `WORD` spare bytes."""
    splits[0] = size = 0
    for row in range(len(bounds)):
        start, stop = bounds[row, 0], bounds[row, 1]
        if stop <= start + WORD <= len(data):  # The next cell overwrites the excess.
            put_big_word(letters, size, big_word_at(data, start))
        else:
            copy(data, start, stop, letters, size)
        size += stop - start
        splits[row + 1] = size
