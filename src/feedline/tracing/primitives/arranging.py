"""Primitives that move an array's items about, put arrays together, and pad them."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from feedline.data.elements import Array, to_element
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import Shape
from feedline.data.text import Text
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
    require_numbers,
    shape_of,
    type_of,
)
from feedline.tracing.primitives import ragged
from feedline.tracing.primitives.indexing import text_aware
from feedline.tracing.primitives.slots import OperandSlot, fill_slots

_TRIALS = ((7, 0), (7, 1), (12, 2), (17, 3))
"""Example values for the first unknown size, and for each traced integer."""
VIEWS = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rot90, np.flip, np.fliplr, np.flipud),
    *(np.expand_dims, np.squeeze, np.broadcast_to, np.diagonal, sliding_window_view),
)
"""These always give a view. The other functions that rearrange always give a copy."""


def probe_shape(
    function: Callable[..., Any], operand: Type, settings: Any, count: int, dtype: Any = None
) -> tuple[Shape, Array]:
    """Call `function` on example arrays, and return the result's shape and one result.

    `settings` holds its arguments, with slots for `count` traced integers.
    """

    def trial(size: int, integer: int) -> Any:
        shape = [size and size + axis if n is None else n for axis, n in enumerate(operand.shape)]
        arguments, options = fill_slots(settings, [integer] * count)
        array = np.arange(math.prod(shape)).astype(dtype or np.int64).reshape(shape)
        return function(array, *arguments, **options)

    varies = count or None in operand.shape
    try:
        results = [trial(*stand_ins) for stand_ins in (_TRIALS if varies else _TRIALS[:1])]
    except (ValueError, IndexError) as error:
        if not varies:
            raise
        # NumPy's message would be about the example, and so suggest a fault in the user's data.
        reason = f"it passes np.{function.__name__} arguments that don't suit rows of every size"
        raise UntraceableError(reason) from error
    if varies:
        with contextlib.suppress(ValueError, IndexError):
            results.append(trial(0, 1))  # A size that is capped shows only for a short row.
    if len({np.ndim(result) for result in results}) > 1:
        raise UntraceableError(f"np.{function.__name__} may give elements different ranks")
    shape = common_shape([np.shape(result) for result in results])
    # An axis that no trial was long enough to fill may have items for a longer row.
    return tuple(size or None for size in shape) if varies else shape, results[0]


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that covers all the given shapes: `None` for each size on which they differ."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def order_of(function: Callable[..., Any], shape: Sequence[Any], settings: Any) -> Array:
    """Where each item of the function's result comes from. It is a view if the result is."""
    items = np.arange(math.prod(shape)).reshape(shape)
    return np.asarray(function(items, *settings[0], **settings[1]))


def _infer_rearrange(operand: Value, *sizes: Value, function: Any, settings: Any) -> Type:
    axes = [x for x in (*settings[0], *settings[1].values()) if x is not None]
    if function is np.squeeze and None in operand.type.shape and not axes:
        raise UntraceableError("it squeezes with no axis, and any size may be 1")
    if function is np.diagonal and sizes:
        raise UntraceableError("it passes part of the element as an option of np.diagonal")
    kind = operand.type
    if function is np.squeeze and axes and not sizes:
        # A row for which a squeezed size is not 1 fails in the kernel, as it would in NumPy.
        ones = normalize_axis_tuple(axes[0], kind.rank)
        known = (1 if n is None and axis in ones else n for axis, n in enumerate(kind.shape))
        kind = kind._replace(shape=tuple(known))
    shape, example = probe_shape(function, kind, settings, len(sizes))
    if not isinstance(example, np.ndarray) or not (example.ndim or operand.type.rank):
        raise UntraceableError(f"it passes a scalar to np.{function.__name__}")
    return Type(shape, operand.type.dtype, Form.ARRAY)


def _lower_rearrange(result: Type, operand: Value, *_: Any, function: Any, settings: Any) -> Kernel:
    @functools.lru_cache(16)
    def plan(shape: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[Array, bool]:
        order = order_of(function, shape, fill_slots(settings, sizes))
        require_fit(result, order.shape)
        return order, function in VIEWS and order.size > 0

    def kernel(source: Array, *sizes: int) -> Array:
        order, viewed = plan(source.shape[1:], sizes)
        flat = np.ascontiguousarray(source).reshape(len(source), source.size // len(source))
        if not viewed:
            return flat.take(order, axis=1)
        strides = [step // order.itemsize * flat.itemsize for step in order.strides]
        shape = (len(flat), *order.shape)
        start = flat[:, order.flat[0] :]
        return as_strided(start, shape, [flat.strides[0], *strides], writeable=False)

    return text_aware(kernel, operand)


def _lower_restore(result: Type, *_: Value, function: Any, settings: Any) -> Kernel:
    def kernel(source: Array, changed: Array) -> Array:
        restored = np.array(source, order="C")
        order = order_of(function, source.shape[1:], settings)
        restored.reshape(len(source), -1)[:, order] = changed
        return restored

    return kernel


def require_fit(kind: Type, shape: tuple[int, ...]) -> None:
    """Refuse a block whose result has another shape than the trials suggested."""
    if any(size not in (None, found) for size, found in zip(kind.shape, shape, strict=True)):
        raise ValueError


def _infer_reshape(operand: Value, *_: Value, shape: tuple[Any, ...]) -> Type:
    sizes = [None if isinstance(size, OperandSlot) else size for size in shape]
    if None not in (*sizes, *operand.type.shape):
        sizes = list(np.broadcast_to(0, operand.type.shape).reshape(sizes).shape)  # type: ignore[arg-type]
    sizes = [None if size is None or size < 0 else size for size in sizes]
    return Type(tuple(sizes), operand.type.dtype, Form.ARRAY)


def _lower_reshape(result: Type, operand: Value, *_: Value, shape: tuple[Any, ...]) -> Kernel:
    def kernel(source: Array, *sizes: int) -> Array:
        return source.reshape(len(source), *fill_slots(shape, sizes))

    return text_aware(kernel, operand)


def _widths(widths: Any, rank: int) -> Array:
    return np.broadcast_to(np.array(widths, object), (rank, 2))


def _infer_pad(operand: Value, *_: Value, widths: Any, fill: Any) -> Type:
    require_numbers([operand, fill])
    if not operand.type.rank:
        raise UntraceableError("it passes a scalar to np.pad")
    np.pad(np.zeros(1, operand.type.dtype), 1, constant_values=fill)
    shape = (
        None
        if size is None or any(isinstance(x, OperandSlot) for x in pair)
        else size + int(sum(pair))
        for size, pair in zip(operand.type.shape, _widths(widths, operand.type.rank), strict=True)
    )
    return Type(tuple(shape), operand.type.dtype, Form.ARRAY)


def _lower_pad(result: Type, operand: Value, *_: Value, widths: Any, fill: Any) -> Kernel:
    def kernel(source: Array, *sizes: int) -> Array:
        pairs = _widths(fill_slots(widths, sizes), result.rank).tolist()
        return np.pad(source, [(0, 0), *pairs], constant_values=fill)

    return kernel


def _agreed_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape of arrays that must match. A size is known if any of the shapes has it."""
    options = [set(sizes) - {None} for sizes in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or any(len(sizes) > 1 for sizes in options):
        raise UntraceableError("it joins arrays whose shapes don't match")
    return tuple(sizes.pop() if sizes else None for sizes in options)


def _joined_dtype(operands: Sequence[Any]) -> Any:
    if any(type_of(operand).is_text for operand in operands):
        if len(dtypes := {type_of(operand).dtype for operand in operands}) > 1:
            raise UntraceableError("it joins text with something else")
        return dtypes.pop()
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

        def as_array(part: Any, is_column: bool, rows: int) -> Any:
            if is_column:
                return part.objects() if result.is_text else part
            constant = np.array(to_element(part), object) if result.is_text else part
            return np.broadcast_to(constant, (rows, *np.shape(part)))

        def kernel(*parts: Any) -> Any:
            rows = len(parts[traced.index(True)])
            joined = join([as_array(*x, rows) for x in zip(parts, traced, strict=True)], shifted)
            return Text.of(joined, result.dtype) if result.is_text else joined

        return kernel

    return lower


def _infer_flat_values(operand: Value) -> Type:
    kind = operand.type
    return Type.of((None, *kind.shape[(kind.ragged_rank or 0) + 1 :]), kind.dtype)


def _lower_flat_values(result: Type, operand: Value) -> Kernel:
    def kernel(source: Any) -> RaggedColumn:
        rows: Any = RaggedColumn.of(source, operand.type.ragged_rank or 0)
        while isinstance(inner := rows.values, RaggedColumn):
            rows = RaggedColumn(inner.values, inner.splits[rows.splits].astype(np.int64))
        return rows.borrowed()  # type: ignore[no-any-return]

    return kernel


REARRANGE = Primitive("rearrange", _infer_rearrange, _lower_rearrange, first_size=1)
"""Any NumPy `function` that only moves or repeats items. The function is run on an array of
indices, with the arguments in `settings`, so NumPy's rules need not be restated here."""
RESTORE = Primitive("restore", lambda source, changed, **_: source.type, _lower_restore)
"""An array, after a view that `REARRANGE` made of it was changed."""
RESHAPE = Primitive("reshape", _infer_reshape, _lower_reshape, ragged.reshape, first_size=1)
PAD = Primitive("pad", _infer_pad, _lower_pad, ragged.pad, first_size=1, owns_result=True)
STACK = Primitive("stack", _infer_stack, _joining(np.stack), ragged.stack, owns_result=True)
CONCATENATE = Primitive(
    "concatenate",
    _infer_concatenate,
    _joining(np.concatenate),
    ragged.concatenate,
    owns_result=True,
)
FLAT_VALUES = Primitive("flat values", _infer_flat_values, _lower_flat_values, takes_uneven=True)
"""The array beneath all the ragged axes of a `Ragged`."""
RANGE = Primitive(
    "range",
    lambda place, *bounds: Type.of([None], np.dtype(np.int64)),
    lambda *_: lambda places, *bounds: np.tile(np.arange(*bounds), (len(places), 1)),
    ragged.arange,
    first_size=1,
)
REPEAT = Primitive(
    "repeat",
    lambda item, count: Type.of((None, *item.type.shape), item.type.dtype),
    lambda *_: ragged.repeat,
)
"""Takes an item of a known shape, and a count. Gives that many copies along a new first axis."""
