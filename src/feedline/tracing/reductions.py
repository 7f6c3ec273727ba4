"""Primitives that work along axes of one element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from feedline.core.elements import Array
from feedline.tracing.elementwise import ELEMENTWISE
from feedline.tracing.ir import (
    Graph,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    require_numbers,
)

_SUMS = (np.sum, np.prod, np.mean, np.nansum, np.nanprod, np.nanmean)
_SPREADS = (np.std, np.var, np.nanstd, np.nanvar)
_CUMULATIVE = (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
_OF_FLAT_INPUT = (*_CUMULATIVE, np.argmin, np.argmax, np.nanargmin, np.nanargmax, np.linalg.norm)
_OTHERS = (
    *(np.min, np.max, np.amin, np.amax, np.nanmin, np.nanmax, np.ptp),
    *(np.any, np.all, np.count_nonzero, np.median, np.nanmedian),
)

REDUCTIONS: dict[Callable[..., Any], tuple[str, ...]] = {
    **dict.fromkeys((*_OTHERS, *_OF_FLAT_INPUT), ("axis",)),
    **dict.fromkeys((*_SUMS, *_SPREADS, *_CUMULATIVE), ("axis", "dtype")),
    np.linalg.norm: ("ord", "axis"),
}
"""Each function that has a rule, and the parameters that may follow its array by position."""

_KEYWORDS = {"axis", "dtype", "keepdims", "ddof", "ord", "initial"}

# Up to this length NumPy does not sum pairwise either, so a plain loop loses no accuracy.
_SHORT_ROW = 128


def reduce(graph: Graph, function: Callable[..., Any], operand: Value, **options: Any) -> Value:
    for name in options.keys() - _KEYWORDS:
        raise UntraceableError(f"it passes {name}= to {function.__name__}")
    if graph.regular and _is_short_sum(function, operand.type, options):
        return _short_sum(graph, function, operand)
    return graph.emit(REDUCE, operand, function=function, **options)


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
    if axis is not None or (rank > 1 and function not in _OF_FLAT_INPUT):
        axes = tuple(index + 1 for index in _axes(axis, rank))
        shifted = axes[0] if len(axes) == 1 else axes
        return lambda column: function(column, axis=shifted, **options)

    def along_flat_rows(column: Array) -> Array:
        rows = len(column)
        reduced: Array = function(column.reshape(rows, column.size // rows), axis=1, **options)
        return reduced if function in _CUMULATIVE else reduced.reshape(rows, *(1,) * result.rank)

    return along_flat_rows


def _is_short_sum(function: Callable[..., Any], operand: Type, options: dict[str, Any]) -> bool:
    return (
        function in (np.sum, np.mean, np.var, np.std)
        and not options
        and operand.dtype in (np.float32, np.float64)
        and operand.rank == 1
        and 0 < (operand.shape[0] or 0) <= _SHORT_ROW
    )


def _short_sum(graph: Graph, function: Callable[..., Any], row: Value) -> Value:
    """Spell out a statistic of a short vector in sums.

    NumPy's reductions set up a loop per row, which costs more than adding a few dozen numbers;
    `einsum` does not. And spelt out, the mean and the deviations are shared with the caller's.
    """
    length = row.type.shape[0]
    total = graph.emit(ROW_SUM, row)
    if function is np.sum:
        return total
    mean = graph.emit(ELEMENTWISE, total, length, function=np.true_divide)
    if function is np.mean:
        return mean
    deviations = graph.emit(ELEMENTWISE, row, mean, function=np.subtract)
    squares = graph.emit(ROW_SUM, deviations, deviations)
    variance = graph.emit(ELEMENTWISE, squares, length, function=np.true_divide)
    return variance if function is np.var else graph.emit(ELEMENTWISE, variance, function=np.sqrt)


def _lower_row_sum(result: Type, *factors: Value) -> Kernel:
    subscripts = ",".join(["ij"] * len(factors)) + "->i"
    # `einsum` adds strided rows in another order.
    return lambda *columns: np.einsum(subscripts, *map(np.ascontiguousarray, columns))


REDUCE = Primitive("reduce", _infer, _lower)
ROW_SUM = Primitive("row sum", lambda *rows: Type.of((), rows[0].type.dtype), _lower_row_sum)
"""The sum of the product of its operands."""
