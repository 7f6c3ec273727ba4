"""Primitives that reduce, or accumulate, along axes of one element.

Float sums use `np.add.reduce`. `einsum` is faster on short rows, but compiled code could not match
its order.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from feedline.data.elements import Array
from feedline.tracing.ir.builder import emit
from feedline.tracing.ir.program import (
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    require_numbers,
)
from feedline.tracing.ir.uneven import BY_ITEM
from feedline.tracing.primitives import ragged_reductions
from feedline.tracing.primitives.elementwise import ELEMENTWISE
from feedline.tracing.primitives.indexing import SLICE
from feedline.tracing.primitives.ragged_reductions import UFUNCS

_CUMULATIVE = (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
_OF_FLAT_INPUT = (*_CUMULATIVE, np.argmin, np.argmax, np.nanargmin, np.nanargmax, np.linalg.norm)
_ROUNDING = (
    *(np.sum, np.prod, np.mean, np.std, np.var, np.linalg.norm),
    *(np.nansum, np.nanprod, np.nanmean, np.nanstd, np.nanvar),
)
_EXACT_COUNT = 1 << 24  # What a float32 can count to.
_FOLDED_DTYPES = (bool, np.uint8, np.int32, np.int64, np.float32, np.float64)
_SHORT = 8
"""NumPy reduces fewer numbers than this from left to right, and starts a loop for each line."""


def reduce(function: Callable[..., Any], operand: Value, **options: Any) -> Value:
    if _is_sum(function, operand.type, options):
        return _in_sums(function, operand, **options)
    return emit(REDUCE, operand, function=function, **options)


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(normalize_axis_tuple(axis, rank))


def _infer(operand: Value, *, function: Callable[..., Any], **options: Any) -> Type:
    require_numbers([operand])
    shape, axis = operand.type.shape, options.get("axis")
    if options.get("ord") is not None and axis is None and len(shape) != 1:
        raise UntraceableError("it takes the norm of a matrix")
    typing_options = {name: value for name, value in options.items() if name != "ddof"}
    example = function(operand.type.example(), **typing_options)
    if not isinstance(example, np.ndarray | np.generic):
        raise UntraceableError(f"{function.__name__} returns a Python number")

    axes = _axes(axis, len(shape))
    if function in _CUMULATIVE:
        size = None if None in shape else math.prod(n for n in shape if n is not None)
        shape = (size,) if axis is None else shape
    elif options.get("keepdims"):
        shape = tuple(1 if i in axes else size for i, size in enumerate(shape))
    else:
        shape = tuple(size for i, size in enumerate(shape) if i not in axes)
    return Type.of(shape, example.dtype)


def _lower(
    result: Type, operand: Value, *, function: Callable[..., Any], axis: Any = None, **options: Any
) -> Kernel:
    rank = operand.type.rank
    rounds = function in _ROUNDING and result.kind in "fc"

    def apply(column: Array, axis: Any) -> Array:
        # The order of the additions follows the memory layout, and an element is C-contiguous.
        column = np.ascontiguousarray(column) if rounds else column
        reduced: Array = function(column, axis=axis, **options)
        if function is np.nanmedian and np.isinf(reduced).any():
            raise OverflowError  # With an axis, NumPy doubles the middle number and halves it.
        return reduced

    is_short = (
        rank > 1 and _axes(axis, rank) == (rank - 1,) and 1 < (operand.type.shape[-1] or 0) < _SHORT
    )
    is_plain = result.dtype == operand.type.dtype and result.dtype in _FOLDED_DTYPES and not options
    if is_short and is_plain and function in UFUNCS and not (function is np.sum and rounds):
        return lambda column: _folded(UFUNCS[function], column)
    if axis is not None or (rank > 1 and function not in _OF_FLAT_INPUT):
        axes = tuple(index + 1 for index in _axes(axis, rank))
        shifted = axes[0] if len(axes) == 1 else axes
        return lambda column: apply(column, shifted)

    def along_flat_rows(column: Array) -> Array:
        rows = len(column)
        reduced = apply(column.reshape(rows, column.size // rows), 1)
        return reduced if function in _CUMULATIVE else reduced.reshape(rows, *(1,) * result.rank)

    return along_flat_rows


def _folded(ufunc: np.ufunc, column: Array) -> Array:
    """`ufunc.reduce` along a short last axis, bit for bit, with one call for each of its items."""
    result: Array = ufunc(column[..., 0], column[..., 1], order="C")
    for index in range(2, column.shape[-1]):
        ufunc(result, column[..., index], out=result)
    return result


def _lower_ragged(
    result: Type, operand: Value, *, function: Callable[..., Any], axis: Any = None, **options: Any
) -> Any:
    if 0 not in (axes := _axes(axis, operand.type.rank)):
        return BY_ITEM if axes else None
    if options.keys() - {"keepdims", "dtype"} or not (axis is None or len(axes) == 1):
        return None
    return ragged_reductions.lower(function, result, operand.type, len(axes) == operand.type.rank)


def _is_sum(function: Callable[..., Any], operand: Type, options: dict[str, Any]) -> bool:
    """Whether the call is a sum, mean, variance or deviation of floats over trailing axes."""
    if function not in (np.sum, np.mean, np.var, np.std) or options.keys() - {"axis", "keepdims"}:
        return False
    axes = sorted(_axes(options.get("axis"), operand.rank))
    return (
        operand.dtype in (np.float32, np.float64)
        and bool(axes)
        and all(operand.shape[1:] if axes[0] and operand.shape[0] is None else operand.shape)
        and axes == list(range(axes[0], operand.rank))
        and operand.size < _EXACT_COUNT
    )


def _in_sums(
    function: Callable[..., Any], operand: Value, axis: Any = None, keepdims: bool = False
) -> Value:
    """Expand a statistic into the steps that NumPy takes, so that common steps are shared."""
    axes = len(_axes(axis, operand.type.rank))
    count = Type.of(operand.type.shape[-axes:], operand.type.dtype).size

    def with_axes(value: Value) -> Value:
        key = (*[slice(None)] * value.type.rank, *[None] * axes)
        return emit(SLICE, value, key=key, keeps_array=False)

    def each(function: np.ufunc, *operands: Any) -> Value:
        return emit(ELEMENTWISE, *operands, function=function)

    result = emit(SUM, operand, axes=axes)
    if function is not np.sum:
        result = each(np.true_divide, result, count)
    if function in (np.var, np.std):
        deviations = each(np.subtract, operand, with_axes(result) if result.type.rank else result)
        squares = emit(SUM, each(np.multiply, deviations, deviations), axes=axes)
        result = each(np.true_divide, squares, count)
    if function is np.std:
        result = each(np.sqrt, result)
    return with_axes(result) if keepdims else result


def _lower_sum(result: Type, operand: Value, *, axes: int) -> Kernel:
    count = Type.of(operand.type.shape[-axes:], result.dtype).size

    def kernel(column: Array) -> Array:
        if axes == 1 and result.rank and 1 < count < _SHORT:
            total = _folded(np.add, column)
            total += 0  # NumPy starts from 0.0, so no sum is -0.0.
            return total
        # Contiguous, so that the order of the additions never depends on the block.
        lines = np.ascontiguousarray(column).reshape(*column.shape[:-axes], count)
        return np.add.reduce(lines, axis=-1)  # type: ignore[no-any-return]

    return kernel


REDUCE = Primitive("reduce", _infer, _lower, _lower_ragged)
SUM = Primitive(
    "sum",
    lambda operand, axes: Type.of(operand.type.shape[:-axes], operand.type.dtype),
    _lower_sum,
    lambda *_, axes: BY_ITEM,
)
"""The sum of floats over the last `axes` axes."""
