"""Compiles the source that feedline writes for a user's program, and keeps the result on disk."""

import functools
import hashlib
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from feedline.kernels.compiler import inlined, kernel

LANES = 8


@intrinsic  # type: ignore[untyped-decorator]
def _lane_sums(typing: Any, numbers: Any, start: Any, rounds: Any) -> Any:
    """The sum of every eighth number, eight times over, and then of those in pairs."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(numbers)(context, builder, arguments[0]).data
        vector = ir.VectorType(context.get_value_type(numbers.dtype), LANES)
        first = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        sums = numba.core.cgutils.alloca_once_value(builder, builder.load(first, align=1))
        one = arguments[2].type(1)
        with numba.core.cgutils.for_range(builder, arguments[2], start=one) as loop:
            more = builder.load(builder.gep(first, [loop.index]), align=1)
            builder.store(builder.fadd(builder.load(sums), more), sums)
        total, picks = builder.load(sums), ir.VectorType(ir.IntType(32), LANES)
        for distance in (1, 2, 4):
            partners = picks([lane ^ distance for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return numbers.dtype(numbers, numba.int64, numba.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def late(typing: Any, count: Any, unknown: Any) -> Any:
    """A loop's length, which LLVM learns after it has unrolled loops and before it vectorises.

    Known from the start, a short loop is unrolled into scalar code. Never known, it needs checks
    that take as long as its work. `unknown` is any number that is no constant.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(1), [arguments[1].type])
        test = builder.module.declare_intrinsic("llvm.is.constant", kind.args, kind)
        return builder.add(
            arguments[0], builder.zext(builder.call(test, arguments[1:]), kind.args[0])
        )

    return numba.int64(numba.int64, numba.int64), build


@inlined
def short_sum(numbers: Any, start: int, count: int) -> Any:
    """Of up to 128 floats, added in the order that NumPy adds them."""
    total = _lane_sums(numbers, start, count // LANES) if count >= LANES else numbers[start]
    for at in range(max(count // LANES * LANES, 1), count):
        total += numbers[np.uint64(start + at)]
    return total


@inlined
def select(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


class _Compiler(numba.core.compiler.Compiler):  # type: ignore[misc]
    """Says that no array that is written shares memory with another, which spares many checks."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


@functools.cache
def compiled(source: str, _: object = None) -> Callable[..., Any]:
    """The function `run` that `source` defines.

    The cache tells such kernels apart by their module's name, and finds their helpers by its file.
    """
    module = types.ModuleType(f"feedline_kernel_{hashlib.sha256(source.encode()).hexdigest()[:32]}")
    vars(module).update(np=np, math=math, late=late, short_sum=short_sum, select=select)
    module.__file__ = __file__
    exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))
    sys.modules[module.__name__] = module  # Numba imports it to load the kernel.
    run: Callable[..., Any] = module.run
    return kernel(run, pipeline_class=_Compiler, error_model="numpy")
