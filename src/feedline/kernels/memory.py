"""Byte loads, stores and copies. Unsigned indices avoid Numba's check for negative indices."""

from typing import Any

import numba
import numpy as np
from llvmlite.ir import IntType
from numba.extending import intrinsic

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.signatures import UNSIGNED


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


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, at = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:  # Numba checks only the indexing that it compiles itself.
        for index in (at, builder.add(at, at.type(7))):
            numba.core.cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), IntType(64).as_pointer())


def _type_load(_: Any, data: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.bswap(builder.load(_word_pointer(context, builder, *call), align=1))

    return numba.uint64(data, numba.int64), emit


def _type_little_load(_: Any, data: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_word_pointer(context, builder, *call), align=1)

    return numba.int64(data, numba.int64), emit


def _type_store(_: Any, data: Any, at: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> None:
        builder.store(builder.bswap(call[1][2]), _word_pointer(context, builder, *call), align=1)

    return numba.void(data, numba.int64, numba.int64), emit


# Eight bytes as a big-endian number. Written as loops, these would move one byte at a time.
big_word_at: Any = intrinsic(_type_load)
put_big_word: Any = intrinsic(_type_store)
little_word_at: Any = intrinsic(_type_little_load)


@inlined
def copy(source: Any, start: int, stop: int, target: Any, at: int) -> int:
    """Copy `source[start:stop]` to `target[at:]`, and return the end offset in `target`."""
    for index in range(stop - start):
        target[np.uint64(at + index)] = source[np.uint64(start + index)]
    return at + stop - start


@kernel(*(f"const {x}[1d], const int64[2d], {x}[1d]" for x in UNSIGNED))
def copy_each(source: Any, runs: Any, target: Any) -> None:
    """Copy many ranges. The rows of `runs` are source starts, lengths and target starts."""
    for run in range(runs.shape[1]):
        copy(source, runs[0, run], runs[0, run] + runs[1, run], target, runs[2, run])
