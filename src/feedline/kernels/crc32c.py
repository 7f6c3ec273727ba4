"""The Castagnoli checksum, eight bytes at a step."""

from typing import Any

import llvmlite.binding
import llvmlite.ir
import numba
import numpy as np
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from feedline.kernels.compiler import kernel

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


@kernel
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
    for_this_machine = numba.config.CPU_NAME is None and numba.config.CPU_FEATURES is None
    if not for_this_machine or numba.config.DISABLE_JIT:
        return False
    is_x86 = llvmlite.binding.get_process_triple().startswith("x86_64")
    return is_x86 and bool(llvmlite.binding.get_host_cpu_features().get("sse4.2"))


_step: Any = intrinsic(_step_by_instruction) if _has_instruction() else step_by_table


@kernel
def crc32c(data: Any, start: int, stop: int) -> int:
    checksum, tail = _ONES, stop - (stop - start) % 8
    for word in data[start:tail].view(np.int64):
        checksum = _step(checksum, word)
    for byte in data[tail:stop]:
        checksum = _TABLES[0, (checksum ^ byte) & 0xFF] ^ (checksum >> 8)
    return checksum ^ _ONES
