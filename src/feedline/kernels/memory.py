"""Moving bytes. Indices are made unsigned, which spares Numba's check for negative ones."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import kernel


@kernel
def byte_at(data: Any, at: int) -> Any:
    return np.int64(data[np.uint64(at)])


@kernel
def copy(source: Any, start: int, stop: int, target: Any, at: int) -> int:
    """Copy `source[start:stop]` to `target[at:]`, and say where it ends there."""
    for index in range(stop - start):
        target[np.uint64(at + index)] = source[np.uint64(start + index)]
    return at + stop - start
