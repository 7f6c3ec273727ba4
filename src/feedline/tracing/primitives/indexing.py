"""Primitives that pick parts of an array."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.tracing.ir.builder import CodePath, current, emit
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    Window,
    require_numbers,
    shape_of,
    type_of,
)
from feedline.tracing.ir.runs import runs_of
from feedline.tracing.ir.uneven import Uneven, joined
from feedline.tracing.primitives import ragged
from feedline.tracing.primitives.elementwise import as_value
from feedline.tracing.primitives.slots import OperandSlot, fill_slots, map_parts, with_slots

_ALL = slice(None)


def text_aware(move: Callable[..., Array], operand: Any) -> Kernel:
    """Adapt a kernel that only rearranges its first operand, so that it accepts text too."""
    if not type_of(operand).is_text:
        return move

    def move_text(source: Any, *others: Any) -> Text:
        source = source if isinstance(source, Text) else Text.of(source, type_of(operand).dtype)
        order = move(np.arange(len(source.values)).reshape(source.shape), *others)
        return Text(source.values.take(order.reshape(-1)), source.dtype, order.shape)

    return move_text


def index(operand: Any, key: tuple[Any, ...]) -> Value:
    """`operand[key]`, where the key has one array at most."""
    if (mask := mask_in(key)) is not None:
        return emit(COMPRESS, as_value(operand), mask)
    keeps_array = any(item is Ellipsis for item in key)
    key = expanded(key, len(shape_of(operand)))
    sizes: list[Value] = []
    if _is_window(operand, key):
        bounded = with_slots(key, sizes)
        return emit(WINDOW, operand, *sizes, key=bounded)
    picks = _picks(key, keeps_array)
    rest = tuple(_ALL if i in picks else item for i, item in enumerate(key))
    rest = with_slots(rest, sizes)
    if not picks:
        return emit(SLICE, as_value(operand), *sizes, key=rest, keeps_array=keeps_array)

    if not (isinstance(operand, Value) or sizes):
        operand = operand[rest]
    elif any(item != _ALL for item in rest):
        operand = emit(SLICE, as_value(operand), *sizes, key=rest, keeps_array=False)
    for where in reversed(picks):
        indices, axis = key[where], sum(not isinstance(item, int) for item in key[:where])
        if isinstance(indices, np.ndarray) and indices.dtype == bool:
            if indices.shape != (shape_of(operand)[axis],):
                raise UntraceableError("it indexes with a mask that may not fit")
            indices = np.flatnonzero(indices)
        current().permutes |= bool(axis and shape_of(indices))
        operand = emit(TAKE, operand, indices, axis=axis)
    return operand  # type: ignore[no-any-return]


def peek(operand: Value, key: tuple[Any, ...]) -> Value:
    """As `index`, but the program does not compute the result."""
    with current().following(CodePath(current().path)):
        return index(operand, key)


def _is_window(operand: Any, key: tuple[Any, ...]) -> bool:
    """Whether a captured array of numbers is sliced at computed bounds, with no array as index."""
    if not isinstance(operand, np.ndarray) or operand.dtype.hasobject or not gives_view(key):
        return False
    bounds = (x for item in key if type(item) is slice for x in (item.start, item.stop, item.step))
    return any(isinstance(bound, Value) for bound in bounds)


def gives_view(key: tuple[Any, ...]) -> bool:
    """Whether indexing with a key shares memory, as it does unless the key has an array."""
    arrays = (item for item in key if isinstance(item, Value | np.ndarray))
    return not any(type_of(item).form is Form.ARRAY for item in arrays)


def mask_in(key: tuple[Any, ...]) -> Value | None:
    """The computed mask, if that is the whole key."""
    is_mask = len(key) == 1 and isinstance(key[0], Value) and key[0].type.kind == "b"
    return key[0] if is_mask else None


def _picks(key: tuple[Any, ...], keeps_array: bool) -> list[int]:
    """The positions in the key that hold an array or a traced integer."""
    picks = [i for i, item in enumerate(key) if isinstance(item, Value | np.ndarray)]
    if not picks:
        return picks
    picking = [i for i, item in enumerate(key) if i in picks or isinstance(item, int)]
    arrays = sum(bool(shape_of(key[i])) for i in picks)
    # NumPy moves the new axes to the front when the picking items are apart.
    apart = picking[-1] - picking[0] >= len(picking) or (keeps_array and len(picking) > 1)
    if arrays > 1 or (arrays and apart):
        raise UntraceableError("it indexes with several arrays at once")
    if keeps_array and len(picking) == len(key) and not arrays:
        raise UntraceableError("it indexes down to an array without axes")
    return picks


def expanded(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """A key with an item for every axis, and plain integers in place of NumPy's."""
    items = list(map(_key_item, key))
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise UntraceableError("it uses more indices than there are axes")
    start = ellipses[0] if ellipses else len(items)
    items[start : start + 1] = [_ALL] * missing
    return tuple(items)


def _key_item(item: Any) -> Any:
    if isinstance(item, slice):
        return map_parts(_key_item, item)
    if item is None or item is Ellipsis or isinstance(item, Value | np.ndarray):
        return item
    if isinstance(item, bool | np.bool_):
        raise UntraceableError("it indexes with a boolean")
    return operator.index(item)


def _infer_slice(operand: Value, *_: Value, key: tuple[Any, ...], keeps_array: bool) -> Type:
    if operand.type.form is Form.PYTHON:
        raise UntraceableError("it indexes a Python number")
    sizes = iter(operand.type.shape)
    shape: list[int | None] = []
    for item in key:
        size = 1 if item is None else next(sizes)
        if isinstance(item, int):
            if size is not None and not -size <= item < size:
                raise UntraceableError(f"index {item} is outside an axis of {size}")
        elif isinstance(item, OperandSlot):
            continue
        elif item is None or size is None:
            shape.append(size)
        else:
            traced = any(isinstance(x, OperandSlot) for x in (item.start, item.stop, item.step))
            shape.append(None if traced else len(range(size)[item]))
    result = Type.of(shape, operand.type.dtype)
    return result._replace(form=Form.ARRAY) if keeps_array else result


def _lower_slice(result: Type, operand: Value, *_: Value, key: Any, **__: Any) -> Kernel:
    key = (_ALL, *key)
    return text_aware(lambda x, *sizes: x[fill_slots(key, sizes) if sizes else key], operand)


def _window_of_slice(shape: Array, *sizes: int, key: tuple[Any, ...], **_: Any) -> Window:
    items = (item for item in fill_slots(key, sizes) if item is not None)
    picked = (range(size)[item] for size, item in zip(shape, items, strict=False))
    ends = ([x] if isinstance(x, int) else [*x[:1], *x[-1:]] for x in picked)
    return tuple(slice(min(x, default=0), max(x, default=-1) + 1) for x in ends)


def _infer_window(table: Array, *_: Value, key: tuple[Any, ...]) -> Type:
    return _infer_slice(Value(type_of(table)), key=key, keeps_array=False)


def _lower_window(result: Type, table: Array, *operands: Value, key: tuple[Any, ...]) -> Kernel:
    def slice_each(table: Array, *bounds: Array) -> Column:
        rows = zip(*(bound.tolist() for bound in bounds), strict=True)
        return joined([table[fill_slots(key, row)][None] for row in rows])

    def gather(table: Array, *bounds: Array) -> Column:
        return runs_of(table[_ALL, *key[1:]], *ragged.extent(key[0], bounds, len(table)))

    is_plain = type(key[0]) is slice and key[0].step is None
    return gather if is_plain and ragged.bounds_first_axis(key, operands) else slice_each


def _infer_take(operand: Any, indices: Any, *, axis: int) -> Type:
    require_numbers([indices])
    kind, picks = type_of(operand), type_of(indices)
    # An unsigned index of 2**63 or more would wrap around to a valid one.
    if picks.kind not in "iu" or not np.can_cast(picks.dtype, np.intp):
        raise UntraceableError(f"it indexes with {picks.dtype} values")
    result = Type.of((*kind.shape[:axis], *picks.shape, *kind.shape[axis + 1 :]), kind.dtype)
    return result if axis else result._replace(ragged_rank=picks.ragged_rank)


def _lower_take(result: Type, operand: Any, indices: Any, *, axis: int) -> Kernel:
    before, rank = (_ALL,) * axis, len(shape_of(indices))

    def take_per_row(source: Array, picks: Array) -> Array:
        rows = np.arange(len(source)).reshape(-1, *(1,) * rank)
        require_inside(source, axis + 1, picks)
        taken = np.moveaxis(source, axis + 1, 1)[rows, picks]
        return np.moveaxis(taken, range(1, 1 + rank), range(1 + axis, 1 + axis + rank))

    if not isinstance(indices, Value):
        return text_aware(lambda source, picks: source.take(picks, axis + 1), operand)
    if not isinstance(operand, Value):
        return text_aware(lambda table, picks: np.moveaxis(table[*before, picks], axis, 0), operand)
    return text_aware(take_per_row, operand)


def require_inside(source: Array, axis: int, indices: Array) -> None:
    """NumPy checks an integer index into an empty array, but not an array of them."""
    if not source.size:
        np.arange(source.shape[axis])[indices]


def _infer_compress(operand: Value, mask: Value) -> Type:
    shape, rank = operand.type.shape, mask.type.rank
    sizes = zip(shape, mask.type.shape, strict=False)
    if not 0 < rank <= len(shape) or any(a != b and None not in (a, b) for a, b in sizes):
        raise UntraceableError("it indexes with a mask that does not fit")
    return Type.of((None, *shape[rank:]), operand.type.dtype)


def _lower_compress(result: Type, operand: Value, _: Value) -> Kernel:
    pick = text_aware(operator.getitem, operand)

    def kernel(source: Column, mask: Array) -> Column:
        lengths = np.count_nonzero(mask, axis=tuple(range(1, mask.ndim)))
        return RaggedColumn(pick(source, mask), splits_of(lengths))

    return kernel


def _lengths(source: Column, axis: int) -> Array:
    if isinstance(source, RaggedColumn) and not axis:
        return source.lengths.astype(np.int64)
    if isinstance(source, Uneven):
        return np.array(source.shapes[:, axis])
    return np.full(len(source), (column.spec(source).shape or ())[axis])


SLICE = Primitive(
    "slice", _infer_slice, _lower_slice, ragged.slice_rows, first_size=1, window=_window_of_slice
)
WINDOW = Primitive("window", _infer_window, _lower_window)
"""Slices a constant array at each row's own bounds, and copies only what it picks."""
TAKE = Primitive("take", _infer_take, _lower_take, ragged.take)
COMPRESS = Primitive("compress", _infer_compress, _lower_compress, ragged.compress)
LENGTH = Primitive(
    "length",
    lambda operand, axis: Type.python(int),
    lambda result, operand, axis: lambda source: _lengths(source, axis),
    takes_uneven=True,
)
