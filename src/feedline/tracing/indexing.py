"""Primitives that pick parts of an array, and that put arrays together."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from feedline.core.elements import Array
from feedline.core.spec import Shape
from feedline.core.text import Text
from feedline.tracing.ir import (
    Form,
    Graph,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
    require_numbers,
    shape_of,
)


def index(graph: Graph, operand: Any, key: tuple[Any, ...]) -> Value:
    """`operand[key]`, where at most one item of the key is an array or a traced integer."""
    keeps_array = any(item is Ellipsis for item in key)
    key = _spelt_out(key, len(shape_of(operand)))
    arrays = [i for i, item in enumerate(key) if isinstance(item, Value | np.ndarray)]
    if not arrays:
        return graph.emit(SLICE, operand, key=key, keeps_array=keeps_array)

    where, indices = arrays[0], key[arrays[0]]
    picks = [i for i, item in enumerate(key) if i == where or isinstance(item, int)]
    # NumPy moves the new axes to the front when the picking items are apart.
    apart = picks[-1] - picks[0] >= len(picks) or (keeps_array and len(picks) > 1)
    if len(arrays) > 1 or (apart and shape_of(indices)):
        raise UntraceableError("it indexes with several arrays at once")
    if keeps_array and len(picks) == len(key) and not shape_of(indices):
        raise UntraceableError("it indexes down to an array without axes")

    rest = (*key[:where], slice(None), *key[where + 1 :])
    if not isinstance(operand, Value):
        operand = operand[rest]
    elif any(item != slice(None) for item in rest):
        operand = graph.emit(SLICE, operand, key=rest, keeps_array=False)
    axis = sum(not isinstance(item, int) for item in key[:where])
    if isinstance(indices, np.ndarray) and indices.dtype == bool:
        if indices.shape != (shape_of(operand)[axis],):
            raise UntraceableError("it indexes with a mask that may not fit")
        indices = np.flatnonzero(indices)
    return graph.emit(TAKE, operand, indices, axis=axis)


def _spelt_out(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """A key with an item for every axis, and plain integers in place of NumPy's."""
    items = list(map(_key_item, key))
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise UntraceableError("it uses more indices than there are axes")
    start = ellipses[0] if ellipses else len(items)
    items[start : start + 1] = [slice(None)] * missing
    return tuple(items)


def _key_item(item: Any) -> Any:
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if item is None or item is Ellipsis or isinstance(item, Value | np.ndarray):
        return item
    if isinstance(item, bool | np.bool_):
        raise UntraceableError("it indexes with a boolean")
    return operator.index(item)


def _infer_slice(operand: Value, *, key: tuple[Any, ...], keeps_array: bool) -> Type:
    if operand.type.form is Form.PYTHON:
        raise UntraceableError("it indexes a string or a Python number")
    sizes = iter(operand.type.shape)
    shape: list[int | None] = []
    for item in key:
        size = 1 if item is None else next(sizes)
        if isinstance(item, int):
            if size is not None and not -size <= item < size:
                raise UntraceableError(f"index {item} is outside an axis of {size}")
        else:
            shape.append(size if item is None or size is None else len(range(size)[item]))
    result = Type.of(shape, operand.type.dtype)
    return result._replace(form=Form.ARRAY) if keeps_array else result


def _lower_slice(result: Type, operand: Value, *, key: tuple[Any, ...], **_: Any) -> Kernel:
    pick = operator.itemgetter((slice(None), *key))
    if operand.type.is_text:
        return lambda column: Text.of(np.array(pick(column.objects())), column.dtype)
    return pick


def _infer_take(operand: Any, indices: Any, *, axis: int) -> Type:
    require_numbers([operand, indices])
    dtype = np.asarray(example_of(indices)).dtype
    # An unsigned index of 2**63 or more would wrap around to a valid one.
    if dtype.kind not in "iu" or not np.can_cast(dtype, np.intp):
        raise UntraceableError(f"it indexes with {dtype} values")
    shape = shape_of(operand)
    shape = (*shape[:axis], *shape_of(indices), *shape[axis + 1 :])
    return Type.of(shape, example_of(operand).dtype)


def _lower_take(result: Type, operand: Any, indices: Any, *, axis: int) -> Kernel:
    before = (slice(None),) * axis
    if not isinstance(indices, Value):
        return lambda column, picks: column.take(picks, axis + 1)
    if not isinstance(operand, Value):
        return lambda table, picks: np.moveaxis(table[(*before, picks)], axis, 0)

    rank = indices.type.rank

    def take_per_row(column: Array, picks: Array) -> Array:
        rows = np.arange(len(column)).reshape(-1, *(1,) * rank)
        taken = np.moveaxis(column, axis + 1, 1)[rows, picks]
        return np.moveaxis(taken, range(1, 1 + rank), range(1 + axis, 1 + axis + rank))

    return take_per_row


def _agreed_shape(shapes: Sequence[Shape]) -> Shape:
    options = [set(sizes) - {None} for sizes in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or any(len(sizes) > 1 for sizes in options):
        raise UntraceableError("it joins arrays whose shapes don't match")
    return tuple(sizes.pop() if sizes else None for sizes in options)


def _joined_dtype(operands: Sequence[Any]) -> np.dtype[Any]:
    require_numbers(operands)
    return np.concatenate([np.ravel(example_of(operand))[:0] for operand in operands]).dtype


def _infer_stack(*operands: Any, axis: int) -> Type:
    shape = _agreed_shape(list(map(shape_of, operands)))
    axis = normalize_axis_index(axis, len(shape) + 1)
    return Type.of((*shape[:axis], len(operands), *shape[axis:]), _joined_dtype(operands))


def _infer_concatenate(*operands: Any, axis: int) -> Type:
    shapes = list(map(shape_of, operands))
    axis = normalize_axis_index(axis, min(map(len, shapes)))
    others = _agreed_shape([(*shape[:axis], *shape[axis + 1 :]) for shape in shapes])
    sizes = [shape[axis] for shape in shapes]
    total = None if None in sizes else sum(size for size in sizes if size)
    return Type.of((*others[:axis], total, *others[axis:]), _joined_dtype(operands))


def _joining(join: Any) -> Any:
    def lower(result: Type, *operands: Any, axis: int) -> Kernel:
        traced = [isinstance(operand, Value) for operand in operands]
        shifted = axis % result.rank + 1

        def kernel(*parts: Any) -> Any:
            rows = len(parts[traced.index(True)])
            columns = [
                part if is_column else np.broadcast_to(part, (rows, *np.shape(part)))
                for part, is_column in zip(parts, traced, strict=True)
            ]
            return join(columns, shifted)

        return kernel

    return lower


SLICE = Primitive("slice", _infer_slice, _lower_slice)
TAKE = Primitive("take", _infer_take, _lower_take)
STACK = Primitive("stack", _infer_stack, _joining(np.stack))
CONCATENATE = Primitive("concatenate", _infer_concatenate, _joining(np.concatenate))
