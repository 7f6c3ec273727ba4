"""The Castagnoli checksum, eight bytes at a step."""

from typing import Any

import llvmlite.ir
import numba
import numpy as np
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from feedline.kernels.cache import processor
from feedline.kernels.compiler import subroutine
from feedline.kernels.memory import byte_at, little_word_at

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF


def _tables() -> Any:
    """Row k has the checksum of each byte when k zeros follow it."""
    remainders, rows = np.arange(256), []
    for _ in range(8):
        for _ in range(8):
            remainders = (remainders >> 1) ^ (remainders & 1) * _POLYNOMIAL
        rows.append(remainders)
    return np.array(rows, np.uint32)


_TABLES = _tables()


@subroutine
def step_by_table(checksum: int, word: int) -> int:
    word, result = word ^ checksum, 0
    for index in range(8):
        result ^= _TABLES[7 - index, (word >> 8 * index) & 0xFF]
    return result


def _step_by_instruction(_: Any, checksum: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int64 = llvmlite.ir.IntType(64)
        kind = llvmlite.ir.FunctionType(int64, [int64, int64])
        function = get_or_insert_function(builder.module, kind, "llvm.x86.sse42.crc32.64.64")
        return builder.call(function, arguments)

    return numba.int64(numba.int64, numba.int64), emit


def _has_instruction() -> bool:
    platform, name, features = processor()
    is_implied = name in ("x86-64-v2", "x86-64-v3", "x86-64-v4") and "-sse" not in features
    has_it = platform.startswith("x86_64") and (is_implied or "+sse4.2" in features)
    return has_it and not numba.config.DISABLE_JIT


_step: Any = intrinsic(_step_by_instruction) if _has_instruction() else step_by_table


@subroutine
def crc32c(data: Any, start: int, stop: int) -> int:
    checksum, tail = _ONES, stop - (stop - start) % 8
    for index in range((stop - start) >> 3):
        checksum = _step(checksum, little_word_at(data, start + 8 * index))
    for at in range(tail, stop):
        checksum = _TABLES[0, (checksum ^ byte_at(data, at)) & 0xFF] ^ (checksum >> 8)
    return checksum ^ _ONES
