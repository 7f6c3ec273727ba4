"""The steps of a shuffle buffer, on one column."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from feedline.kernels.compiler import kernel
from feedline.kernels.memory import copy
from feedline.kernels.signatures import UNSIGNED

_CACHE_LINE = 64
_LOOKAHEAD = 8
"""How many steps early a row is fetched. The processor can't foresee random rows by itself."""
_MAX_PREFETCHED = 512
"""Once so many bytes of a long row have been read, the processor fetches the rest unasked."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Have the processor fetch the cache line at a byte offset. No address can make it fault."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, ir.IntType(8).as_pointer()), [arguments[1]])
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        hint = numba.core.cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, number(1), number(3), number(1)])  # To write, keep, data.

    return numba.void(array, numba.int64), build


@kernel(*(f"{x}[1d], const int64[1d], int64, const {x}[1d], {x}[1d]" for x in UNSIGNED))
def exchange(stored: Any, rows: Any, width: int, incoming: Any, outgoing: Any) -> None:
    """Step t stores incoming row t in `rows[t]`, and then gives out what `rows[t + 1]` holds.

    The arrays are flat, with `width` numbers a row. Each write goes to the row that was just read,
    which is still in the cache.
    """
    steps, row_bytes = len(rows) - 1, width * stored.itemsize
    for step in range(steps):
        soon = rows[np.uint64(min(step + _LOOKAHEAD, steps))] * row_bytes
        for offset in range(0, min(row_bytes, _MAX_PREFETCHED) + _CACHE_LINE - 1, _CACHE_LINE):
            _prefetch(stored, soon + min(offset, row_bytes - 1))
        vacant, drawn = rows[np.uint64(step)] * width, rows[np.uint64(step + 1)] * width
        copy(incoming, step * width, (step + 1) * width, stored, vacant)
        copy(stored, drawn, drawn + width, outgoing, step * width)
