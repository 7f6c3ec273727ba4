"""First-fit packing."""

from typing import Any

from feedline.kernels.compiler import kernel


@kernel
def place(lengths: Any, filled: Any, capacity: int, places: Any) -> int:
    """Put each sequence in the first row with room, until one fits in none. Say how many did.

    `places` gets where each starts, counted through all the rows.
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
