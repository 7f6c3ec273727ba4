"""Primitives that assign to parts of an array."""

from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.tracing.ir.builder import emit
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    require_numbers,
    shape_of,
)
from feedline.tracing.primitives import ragged
from feedline.tracing.primitives.elementwise import ELEMENTWISE, broadcast_shapes, cast
from feedline.tracing.primitives.indexing import (
    COMPRESS,
    expanded,
    index,
    mask_in,
    peek,
    require_inside,
)
from feedline.tracing.primitives.slots import fill_slots, with_slots

_ALL = slice(None)


def assigned(target: Value, key: tuple[Any, ...], new: Any) -> Value:
    """What `target` is after `target[key] = new`."""
    new = _converted(new, target.type.dtype)
    if (mask := mask_in(key)) is not None:
        COMPRESS.infer(target, mask)
        if len(shape_of(new)) > target.type.rank - mask.type.rank or None in mask.type.shape[1:]:
            raise UntraceableError("it assigns an array through a mask")
        spread = index(mask, (..., *[None] * (target.type.rank - mask.type.rank)))
        return _same_shape(target, emit(ELEMENTWISE, spread, new, target, function=np.where))

    region = peek(target, key).type
    if len(shape_of(new)) > region.rank:
        raise UntraceableError("it assigns an array that has too many axes")
    broadcast_shapes([region.shape, shape_of(new)])
    key = expanded(key, target.type.rank)
    picks = [i for i, item in enumerate(key) if isinstance(item, Value)]
    arrays = [item for item in key if isinstance(item, Value | np.ndarray) and shape_of(item)]
    if picks and arrays and (shape_of(new) or len(picks) > 1 or arrays[0] is not key[picks[0]]):
        raise UntraceableError("it assigns an array at indices that it computes")
    rest = tuple(_ALL if i in picks else item for i, item in enumerate(key))
    bounds: list[Value] = []
    bounded = with_slots(rest, bounds)
    if bounds:
        if picks or arrays:
            raise UntraceableError("it assigns at both bounds and indices that it computes")
        return emit(ASSIGN_SLICE, target, new, *bounds, key=bounded)
    axes = tuple(sum(not isinstance(item, int) for item in key[:where]) for where in picks)
    return emit(ASSIGN, target, new, *(key[i] for i in picks), key=rest, axes=axes)


def _same_shape(target: Value, result: Value) -> Value:
    if result.type.shape != target.type.shape:
        raise UntraceableError("it assigns an array that may not fit")
    return result


def _converted(new: Any, dtype: Any) -> Any:
    require_numbers([new, Value(Type.of((), dtype))])
    if not isinstance(new, Value):
        converted = np.empty(np.shape(new), dtype)
        converted[...] = new
        return converted[()]
    # NumPy refuses an integer that does not fit, but wraps an array of them around.
    return cast(new, dtype, Form.SCALAR, checked=new.type.form is not Form.ARRAY)


def _lower_assign(
    result: Type, target: Value, new: Any, *indices: Value, key: Any, axes: tuple[int, ...]
) -> Kernel:
    front = range(1, 1 + len(axes))
    rank = max((x.type.rank for x in indices), default=0)

    def kernel(source: Array, values: Any, *picks: Array, out: Array | None = None) -> Array:
        changed = region = source if out is source else np.array(source, order="C")
        where = (_ALL, *key)
        if picks:
            region = np.moveaxis(changed[where], [axis + 1 for axis in axes], front)
            for axis, pick in zip(front, picks, strict=True):
                require_inside(region, axis, pick)
            where = (np.arange(len(source)).reshape(-1, *(1,) * rank), *picks)
        if isinstance(new, Value):
            needed = region.ndim - len(picks) + rank if picks else region[:0][where].ndim
            values = values[_ALL, *[None] * (needed - values.ndim)]
        region[where] = values
        return changed

    return kernel


def _lower_assign_slice(result: Type, target: Value, new: Any, *_: Value, key: Any) -> Kernel:
    def kernel(source: Array, values: Any, *sizes: int) -> Any:
        assign = _lower_assign(result, target, new, key=fill_slots(key, sizes), axes=())
        return assign(source, values)

    return kernel


ASSIGN = Primitive(
    "assign",
    lambda target, *_, key, axes: target.type,
    _lower_assign,
    ragged.assign,
    takes_out=True,
    owns_result=True,
)
"""Takes the array, the new values, and an index for each of `axes` of the part that `key` picks."""
ASSIGN_SLICE = Primitive(
    "assign to a slice",
    lambda target, *_, key: target.type,
    _lower_assign_slice,
    ragged.assign_slice,
    first_size=2,
    owns_result=True,
)
