"""Memory for results, used again once nothing refers to it.

The system hands out fresh memory a page at a time, which costs as much as light arithmetic on it.
"""

import contextlib
import math
import sys
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LINE = 64
_SIZES = range(1 << 18, 10 << 20)

_recent: deque[NDArray[Any]] = deque(maxlen=10)


def empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """As `np.empty`, for numbers. It starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size in _SIZES:
        _recent.append(buffer := _idle(size + _LINE))
    else:
        buffer = np.empty(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % _LINE)


def _idle(size: int) -> NDArray[Any]:
    """A recent buffer that nothing refers to, or else a new one."""
    # Every view refers to the array that owns its memory, so that one's count tells of them all.
    unshared = np.empty(0)
    with contextlib.suppress(IndexError):  # Other threads take from it too.
        for _ in range(len(_recent)):
            buffer = _recent.popleft()
            if (
                sys.getrefcount(buffer) == sys.getrefcount(unshared)
                and size <= len(buffer) < 2 * size
            ):
                return buffer
            _recent.append(buffer)
    return np.empty(size + size // 16, np.uint8)
