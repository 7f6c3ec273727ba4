"""Moving bytes. Indices are made unsigned, which spares Numba's check for negative ones."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel


@inlined
def byte_at(data: Any, at: int) -> Any:
    return np.int64(data[np.uint64(at)])


@inlined
def number_at(data: Any, at: int, size: int) -> int:
    """A little-endian number. Where `size` is a constant, this compiles to one load."""
    number = 0
    for index in range(size):
        number |= byte_at(data, at + index) << 8 * index
    return number


@inlined
def copy(source: Any, start: int, stop: int, target: Any, at: int) -> int:
    """Copy `source[start:stop]` to `target[at:]`, and say where it ends there."""
    for index in range(stop - start):
        target[np.uint64(at + index)] = source[np.uint64(start + index)]
    return at + stop - start


@kernel
def copy_each(source: Any, runs: Any, target: Any) -> None:
    """`runs` has a row of starts, one of lengths, and one of places in the target."""
    for run in range(runs.shape[1]):
        copy(source, runs[0, run], runs[0, run] + runs[1, run], target, runs[2, run])
