"""Primitives for matrix products, and for functions that work along one axis."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from feedline.data.elements import Array
from feedline.tracing.ir.program import (
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
    require_numbers,
    shape_of,
)
from feedline.tracing.ir.uneven import BY_ITEM
from feedline.tracing.primitives.arranging import probe_shape, require_fit
from feedline.tracing.primitives.elementwise import broadcast_shapes


def _infer_product(left: Any, right: Any) -> Type:
    require_numbers([left, right])
    ours, theirs = shape_of(left), shape_of(right)
    if not (ours and theirs) or len({ours[-1], theirs[-2:][0]} - {None}) > 1:
        raise UntraceableError(f"it multiplies matrices of the shapes {ours} and {theirs}")
    outer = broadcast_shapes([ours[:-2], theirs[:-2]])
    columns = theirs[-1:] if len(theirs) > 1 else ()
    tiny = (np.ravel(example_of(operand))[:0] for operand in (left, right))
    return Type.of((*outer, *ours[-2:-1], *columns), np.matmul(*tiny).dtype)


def _lower_product(result: Type, left: Any, right: Any) -> Kernel:
    ranks = len(shape_of(left)), len(shape_of(right))
    added = tuple(axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1)

    def as_matrices(array: Array, operand: Any, axis: int) -> Array:
        array = np.expand_dims(array, axis) if len(shape_of(operand)) == 1 else array
        if not isinstance(operand, Value):
            return array
        missing = max(2, *ranks) + 1 - array.ndim
        return np.expand_dims(np.ascontiguousarray(array), tuple(range(1, 1 + missing)))

    # A product per element, since one large product rounds each row according to its place.
    return lambda a, b: (as_matrices(a, left, -2) @ as_matrices(b, right, -1)).squeeze(added)


def _infer_along(operand: Value, *, function: Any, axis: int, options: dict[str, Any]) -> Type:
    require_numbers([operand])
    normalize_axis_index(axis, operand.type.rank)
    settings = (), {**options, "axis": axis}
    shape, example = probe_shape(function, operand.type, settings, 0, operand.type.dtype)
    return Type.of(shape, example.dtype)


def _lower_along(
    result: Type, operand: Value, *, function: Any, axis: int, options: dict[str, Any]
) -> Kernel:
    shifted = normalize_axis_index(axis, operand.type.rank) + 1

    def kernel(column: Array) -> Array:
        results: Array = function(column, axis=shifted, **options)
        require_fit(result, results.shape[1:])
        return results

    return kernel


PRODUCT = Primitive("matrix product", _infer_product, _lower_product)
ALONG = Primitive(
    "along",
    _infer_along,
    _lower_along,
    lambda result, operand, axis, **_: BY_ITEM if axis % result.rank else None,
)
"""A NumPy `function` of each line along one `axis`, such as `np.sort`."""
