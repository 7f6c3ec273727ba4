"""A pool of large arrays, each reused once nothing refers to it.

Fresh memory incurs a page fault for each page, which costs as much as light arithmetic on it.
"""

import contextlib
import math
import sys
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CACHE_LINE = 64
MIN_POOLED = 1 << 18
_POOLED_SIZES = range(MIN_POOLED, 10 << 20)

_recent: deque[NDArray[Any]] = deque(maxlen=10)


def empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """As `np.empty`, for numbers, but pooled and aligned to a cache line for vector loads."""
    size = math.prod(shape) * dtype.itemsize
    if size in _POOLED_SIZES:
        _recent.append(buffer := _idle(size + _CACHE_LINE))
    else:
        buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % _CACHE_LINE)


def _idle(size: int) -> NDArray[Any]:
    """A recent buffer that nothing refers to, or else a new one."""
    # Every view refers to the array that owns its memory, so the owner's refcount counts views.
    unshared = np.empty(0)
    with contextlib.suppress(IndexError):  # Other threads pop from `_recent` too.
        for _ in range(len(_recent)):
            buffer = _recent.popleft()
            is_idle = sys.getrefcount(buffer) == sys.getrefcount(unshared)
            if is_idle and size <= len(buffer) < 2 * size:
                return buffer
            _recent.append(buffer)
    return np.empty(size + size // 16, np.uint8)
