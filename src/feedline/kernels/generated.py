"""Compiles the source that feedline writes for a user's program, and keeps the result on disk."""

import functools
import hashlib
import math
import sys
import types
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from feedline.kernels import cache
from feedline.kernels.compiler import Kernel, inlined
from feedline.kernels.signatures import Signature

WIDTH = 8


@intrinsic  # type: ignore[untyped-decorator]
def _vector_sum(typing: Any, numbers: Any, start: Any, rounds: Any) -> Any:
    """Sum `rounds` vectors of eight numbers, then add the eight partial sums pairwise."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(numbers)(context, builder, arguments[0]).data
        vector = ir.VectorType(context.get_value_type(numbers.dtype), WIDTH)
        first = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        sums = numba.core.cgutils.alloca_once_value(builder, builder.load(first, align=1))
        one = arguments[2].type(1)
        with numba.core.cgutils.for_range(builder, arguments[2], start=one) as loop:
            more = builder.load(builder.gep(first, [loop.index]), align=1)
            builder.store(builder.fadd(builder.load(sums), more), sums)
        total, picks = builder.load(sums), ir.VectorType(ir.IntType(32), WIDTH)
        for distance in (1, 2, 4):
            partners = picks([index ^ distance for index in range(WIDTH)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return numbers.dtype(numbers, numba.int64, numba.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def late(typing: Any, count: Any, unknown: Any) -> Any:
    """`count`, hidden from LLVM until after it unrolls loops and before it vectorises them.

    A short loop of constant length is unrolled into scalar code, and a loop of unknown length needs
    checks that take as long as its work. `unknown` is any number that is not a constant.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(1), [arguments[1].type])
        test = builder.module.declare_intrinsic("llvm.is.constant", kind.args, kind)
        zero = builder.zext(builder.call(test, arguments[1:]), kind.args[0])
        return builder.add(arguments[0], zero)

    return numba.int64(numba.int64, numba.int64), build


@inlined
def short_sum(numbers: Any, start: int, count: int) -> Any:
    """The sum of up to 128 floats, added in the same order as NumPy adds them."""
    total = _vector_sum(numbers, start, count // WIDTH) if count >= WIDTH else numbers[start]
    for at in range(max(count // WIDTH * WIDTH, 1), count):
        total += numbers[np.uint64(start + at)]
    return total


@inlined
def select(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


class _Compiler(numba.core.compiler.Compiler):  # type: ignore[misc]
    """Tells LLVM that no written array aliases another, which saves many run-time checks."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class GeneratedKernel(Kernel[..., Any]):
    """The kernel of the function `run` that `source` defines.

    The disk cache tells such kernels apart by module name, and finds their helpers by `__file__`.
    """

    def __init__(self, source: str, signature: Signature):
        digest = hashlib.sha256(source.encode()).hexdigest()[:32]
        module = types.ModuleType(f"feedline_kernel_{digest}")
        vars(module).update(np=np, math=math, late=late, short_sum=short_sum, select=select)
        module.__file__ = __file__
        exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))
        sys.modules[module.__name__] = module  # Numba imports it to load the kernel.
        super().__init__(module.run, [signature], pipeline_class=_Compiler, error_model="numpy")
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return GeneratedKernel, (self._source, *self.signatures)


def kernel_for(source: str, arguments: Sequence[Any]) -> GeneratedKernel:
    """This process's kernel of `source`, for arguments of these types."""
    return _kernel_of(source, tuple(map(numba.typeof, arguments)), cache.folder())


@functools.cache
def _kernel_of(source: str, signature: Signature, folder: object) -> GeneratedKernel:
    """`folder` only keys the memo."""
    return GeneratedKernel(source, signature)
