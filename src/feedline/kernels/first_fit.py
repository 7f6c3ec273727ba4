"""First-fit packing."""

from typing import Any

from feedline.kernels.compiler import kernel


@kernel("const int64[1d], int64[1d], int64, int64[1d]")
def first_fit(lengths: Any, filled: Any, capacity: int, places: Any) -> int:
    """Put each sequence in the first row with room. Return how many fit before one does not.

    `places` receives each sequence's start, as an offset into the rows laid end to end.
    """
    for index in range(len(lengths)):
        row = 0
        while row < len(filled) and filled[row] + lengths[index] > capacity:
            row += 1
        if row == len(filled):
            return index
        places[index] = row * capacity + filled[row]
        filled[row] += lengths[index]
    return len(lengths)
