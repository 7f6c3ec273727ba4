"""Undoes PNG's filters, each of which stores a byte as its difference from a prediction.

The prediction comes from the same channel of three pixels: to the left, above, and above the left.
Those outside the image count as 0.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.memory import byte_at

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


@inlined
def _paeth(left: int, above: int, corner: int) -> int:
    """The one that is nearest to `left + above - corner`, by two comparisons and no distances.

    The corner wins only if it lies in the middle third between the others. Otherwise the one
    further from it does.
    """
    less, more = min(left, above), max(left, above)
    thirds = 3 * corner - left - above
    other = less if thirds >= more else corner
    return more if thirds <= less else other


@inlined
def _next(kind: int, stored: Any, above: Any, row: Any, at: int, left: int, corner: int) -> Any:
    """Restore one byte. Return it and the one above, which are the next pixel's neighbours."""
    upper = byte_at(above, at)
    guess = (
        left
        if kind == _SUB
        else (left + upper) >> 1
        if kind == _AVERAGE
        else _paeth(left, upper, corner)
    )
    row[np.uint64(at)] = value = (byte_at(stored, at) + guess) & 0xFF
    return value, upper


@inlined
def _from_left(kind: int, stored: Any, above: Any, row: Any, channels: int) -> None:
    """Each byte waits for its left neighbour, so the processor gets three channels side by side."""
    a = b = c = 0, 0
    for at in range(0, len(row) if channels >= 3 else 0, channels):
        a = _next(kind, stored, above, row, at, a[0], a[1])
        b = _next(kind, stored, above, row, at + 1, b[0], b[1])
        c = _next(kind, stored, above, row, at + 2, c[0], c[1])
    for channel in range(3 if channels >= 3 else 0, channels):
        a = 0, 0
        for at in range(channel, len(row), channels):
            a = _next(kind, stored, above, row, at, a[0], a[1])


@inlined
def _unfilter_image(rows: Any, channels: int, image: Any) -> bool:
    """Each of `rows` is a filter's number, and a row of `image`. False if a filter is unknown."""
    image[0] = 0  # Until each byte is written, it serves as the one above itself.
    for y in range(len(rows)):
        kind, stored, above, row = rows[y, 0], rows[y, 1:], image[max(y - 1, 0)], image[y]
        if kind == _NONE:
            for at in range(len(row)):
                row[at] = stored[at]
        elif kind == _UP:
            for at in range(len(row)):
                row[at] = stored[at] + above[at]
        elif kind == _PAETH:  # As a constant, it leaves no test in the loop.
            _from_left(_PAETH, stored, above, row, channels)
        elif kind < _PAETH:
            _from_left(kind, stored, above, row, channels)
        else:
            return False
    return True


@kernel("const uint8[3d], int64, uint8[3d]")
def unfilter(rows: Any, channels: int, images: Any) -> bool:
    """Restore images of one shape from their filtered rows. False if a filter is unknown."""
    is_known = True
    for index in range(len(images)):
        is_known &= _unfilter_image(rows[index], channels, images[index])
    return is_known
