"""How NumPy's functions are traced."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import current, emit, refuse
from feedline.tracing.ir.program import PLACE, Form, Primitive, Type, Value, shape_of, type_of
from feedline.tracing.primitives.arranging import CONCATENATE, PAD, RANGE, REPEAT, RESHAPE, STACK
from feedline.tracing.primitives.calls import FROM_BYTES
from feedline.tracing.primitives.elementwise import as_value, cast
from feedline.tracing.primitives.linear import PRODUCT
from feedline.tracing.primitives.slots import with_slots
from feedline.tracing.rules import numpy_families
from feedline.tracing.rules.numpy_families import as_tracer, may_alias, rearranged, viewed
from feedline.tracing.tracers.arrays import (
    FUNCTION_RULES,
    CapturedArray,
    Tracer,
    elementwise,
    made,
    stored_in,
)
from feedline.tracing.tracers.base import (
    ArrayView,
    Traced,
    array_operand,
    is_traced,
    kind_of,
    operand_of,
    require,
    resolved,
    resolved_items,
    setting_of,
    unsealed,
    wrap,
)
from feedline.tracing.tracers.clock import without_clock
from feedline.tracing.tracers.lists import List
from feedline.tracing.tracers.merging import merging
from feedline.tracing.tracers.parameters import Rule

_NOT_GIVEN = object()
_OF_CONSTANTS: dict[Any, str] = {
    np.linspace: "start stop num endpoint * dtype axis",
    np.logspace: "start stop num endpoint base dtype axis",
    np.identity: "n dtype",
    **dict.fromkeys((np.eye, np.tri), "N M k dtype"),
    **dict.fromkeys((np.hanning, np.hamming, np.blackman), "M"),
}
"""Each function that makes an array of constants, and the parameters that its rule knows."""


def _where(condition: Any, /, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        refuse("it passes np.where other than two choices")
    return elementwise(np.where, condition, *choices) if choices else _nonzero(condition)


def _flatnonzero(a: Any) -> Any:
    flags = as_tracer(a).astype(bool).flatten()
    return as_tracer(_arange(flags.size))[flags]


def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (shape := as_tracer(a).shape):
        refuse("it asks for the indices of a scalar")
    rest, indices = _flatnonzero(a), []
    for size in shape[:0:-1]:
        indices.append(rest % size)
        rest = rest // size
    return rest, *reversed(indices)


def _triangle(function: Any, m: Any, k: Any = 0) -> Any:
    """What `np.tril` or `np.triu` gives."""
    if (source := as_tracer(m)).ndim < 2:
        refuse(f"it passes np.{function.__name__} fewer than two axes")
    rows, columns = (as_tracer(_arange(size)) for size in source.shape[-2:])
    above = columns - rows[:, None]
    return _where(above <= k if function is np.tril else above >= k, source, source.dtype.type(0))


def _clip(
    a: Any,
    a_min: Any = _NOT_GIVEN,
    a_max: Any = _NOT_GIVEN,
    out: Any = None,
    *,
    min: Any = _NOT_GIVEN,
    max: Any = _NOT_GIVEN,
) -> Any:
    given = [bound is not _NOT_GIVEN for bound in (a_min, a_max, min, max)]
    if any(given[:2]) and given != [True, True, False, False]:
        refuse("it passes np.clip bounds that NumPy refuses")
    low, high = (a_min, a_max) if given[0] else (None if x is _NOT_GIVEN else x for x in (min, max))
    if out is not None:
        return stored_in(out, _clip(a, low, high), a, *(x for x in (low, high) if x is not None))
    # As the first argument, a Python number is not weakly typed.
    a = as_tracer(a) if is_traced(a) else np.asarray(a)
    if low is None:
        return elementwise(clip_above, a, high)
    return elementwise(clip_below, a, low) if high is None else elementwise(np.clip, a, low, high)


def clip_above(values: Any, high: Any) -> Any:
    return np.clip(values, None, high)


def clip_below(values: Any, low: Any) -> Any:
    return np.clip(values, low, None)


def _round(a: Any, decimals: int = 0) -> Any:
    result = numpy_families.of_each_number(np.round, a, decimals=decimals)
    # Some versions of NumPy give back the very array of integers.
    may_be_same = kind_of(result).kind in "iu" and isinstance(a, Traced)
    return may_alias(a, result) if may_be_same else result


def _product(left: Any, right: Any, /) -> Any:
    return wrap(emit(PRODUCT, operand_of(left), operand_of(right)))


def _dot(a: Any, b: Any) -> Any:
    if not all(0 < len(shape_of(operand_of(x))) <= 2 for x in (a, b)):
        refuse("it passes np.dot something other than vectors and matrices")
    return _product(a, b)


def _join(primitive: Primitive, arrays: Sequence[Any], axis: int = 0, dtype: Any = None) -> Any:
    if dtype is not None:
        arrays = [as_tracer(array) for array in arrays]
        if not all(np.can_cast(array.dtype, dtype, "same_kind") for array in arrays):
            refuse("it joins arrays as numbers of another kind")
        arrays = [array.astype(dtype) for array in arrays]
    operands = list(map(array_operand, resolved_items(arrays)))
    if any(type_of(x).is_text and not shape_of(x) for x in operands):
        refuse("it makes an array of NumPy's strings")
    return wrap(emit(primitive, *operands, axis=axis))


def _with_rank(array: Any, rank: int) -> Any:
    array = as_tracer(array)
    return array[(None,) * max(0, rank - array.ndim)] if array.ndim < rank else array


def _hstack(tup: Sequence[Any]) -> Any:
    parts = [_with_rank(array, 1) for array in resolved_items(tup)]
    return _join(CONCATENATE, parts, int(parts[0].ndim > 1))


def _as_columns(array: Any) -> Any:
    return array if array.ndim > 1 else _with_rank(array, 1)[:, None]


def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    if axis is not None:
        return _join(CONCATENATE, [arr, values], axis)
    return _join(CONCATENATE, [as_tracer(x).flatten() for x in (arr, values)])


def _reshape(a: Any, shape: Any) -> Any:
    source = viewed(a)
    sizes: list[Value] = []
    shape = setting_of(shape)
    shape = with_slots(tuple(shape) if isinstance(shape, list | tuple) else (shape,), sizes)
    before = kind_of(source).shape

    def read(value: Value) -> Value:
        return emit(RESHAPE, value, *sizes, shape=shape)

    # A reshape is sure to be a view only if the array is C-contiguous.
    if isinstance(source._held, ArrayView) or current().permutes or None in before:
        return may_alias(source, Tracer(read(source._value)))
    read(source._value)  # The step may raise, so it is made even if nothing reads the view.
    return Tracer(ArrayView(source, read, lambda _, new: emit(RESHAPE, new, shape=before)))


def _pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = _NOT_GIVEN
) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap") and constant_values is _NOT_GIVEN:
        return rearranged(np.pad, array, pad_width=pad_width, mode=mode)
    fill = 0 if constant_values is _NOT_GIVEN else constant_values
    if mode != "constant" or is_traced(fill) or np.ndim(fill := setting_of(fill)):
        refuse("it passes np.pad an option that has no rule")
    sizes: list[Value] = []
    widths = with_slots(setting_of(pad_width), sizes)
    return wrap(emit(PAD, operand_of(array), *sizes, widths=widths, fill=fill))


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    source = a if isinstance(a, Tracer) else operand_of(a)
    source = np.asarray(source).view(CapturedArray) if isinstance(source, np.ndarray) else source
    if type_of(operand_of(indices)).kind not in "iu" or not isinstance(source, Tracer | np.ndarray):
        refuse("it passes np.take something that has no rule")
    if axis is None:
        source, axis = source.flatten(), 0
    taken = source[(slice(None),) * range(source.ndim)[axis] + (indices,)]
    return taken.copy()


def _filled(fill: Any, shape: Any, dtype: Any) -> Any:
    if not is_traced(fill, shape):
        return made(without_clock(np.full(unsealed(shape), unsealed(fill), dtype), fill))
    if is_traced(fill) and dtype is not None and np.dtype(dtype).kind not in "fc":
        refuse("it fills an array of integers with part of the element")
    one = _array(fill, dtype) if is_traced(fill) else without_clock(np.full((), fill, dtype), fill)
    count, *rest = (
        shape if isinstance(shape := resolved(shape), tuple | list) and shape else [shape]
    )
    count = resolved(count)
    is_count = isinstance(count, Tracer) and not kind_of(count).rank and kind_of(count).kind in "iu"
    if is_count and not is_traced(one, rest) and not one.ndim:
        return wrap(emit(REPEAT, as_value(np.full(rest, one)), count._value))
    return rearranged(np.broadcast_to, one, shape=shape).copy()


def _like(a: Any, fill: Any, dtype: Any = None) -> Any:
    source = as_tracer(a)
    return _filled(fill, source.shape, source.dtype if dtype is None else dtype)


def _converted(values: Any, dtype: Any, form: Form) -> Any:
    if isinstance(values := unsealed(values), list | tuple) and dtype is not None:
        # NumPy converts each item straight to `dtype`, and not through the items' common type.
        return _join(STACK, [merging(_item)(item, np.dtype(dtype)) for item in values])
    if isinstance(values, List) and dtype is not None:
        return Tracer(cast(values._value, dtype, form, checked=True))
    value = operand_of(values)
    if value.type.ragged_rank:
        refuse("it makes an array of a Ragged, and not of its flat_values")
    if value.type.is_text:
        if form is not Form.ARRAY or not isinstance(values, Tracer) or dtype is not None:
            refuse("it makes an array of NumPy's strings")
        return Tracer(value)
    return Tracer(cast(value, value.type.dtype if dtype is None else dtype, form))


def _item(item: Any, dtype: np.dtype[Any]) -> Any:
    if not is_traced(item):
        return without_clock(np.array([item], dtype)[0], item)
    if isinstance(item, Tracer) and not kind_of(item).rank:
        return Tracer(cast(item._value, dtype, Form.SCALAR, checked=True))
    return _converted(item, dtype, Form.SCALAR)


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    if not copy:
        return _asarray(object, dtype) if copy is None else refuse("it passes np.array copy=False")
    if not is_traced(object):
        return made(without_clock(np.array(unsealed(object), dtype), object))
    return _converted(object, dtype, Form.ARRAY)


def _asarray(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, np.ndarray):
        return without_clock(np.asarray(a, dtype), a).view(CapturedArray)
    if isinstance(a, Tracer) and kind_of(a).form is Form.ARRAY and not kind_of(a).ragged_rank:
        return a if dtype is None else a.astype(dtype, copy=False)
    return _array(a, dtype)


def _contiguous(a: Any, dtype: Any = None) -> Any:
    result = _with_rank(_asarray(a, dtype), 1)
    return may_alias(result, result.copy())


def _arange(*bounds: Any, dtype: Any = None) -> Any:
    if not is_traced(bounds):
        return made(without_clock(np.arange(*bounds, dtype=dtype), bounds))
    if not all(kind_of(x).kind == "i" and not kind_of(x).rank for x in map(resolved, bounds)):
        refuse("it passes np.arange something other than integers")
    if dtype is not None and np.dtype(dtype).kind not in "iuf":
        refuse(f"it asks np.arange for {np.dtype(dtype)}")
    numbers = wrap(emit(RANGE, PLACE, *map(operand_of, bounds)))
    return numbers if dtype is None else wrap(cast(numbers._value, dtype, Form.ARRAY, checked=True))


def _frombuffer(buffer: Any, dtype: Any = float, *, offset: Any = 0) -> Any:
    if not is_traced(buffer) or kind_of(buffer) != Type.python(bytes):
        refuse("it passes np.frombuffer something other than the element's bytes")
    if (dtype := np.dtype(dtype)).kind not in "iufc" or not dtype.isnative:
        refuse(f"it asks np.frombuffer for {dtype}")
    skipped, rest = divmod(operator.index(offset), dtype.itemsize)
    if rest or skipped < 0:
        refuse("it passes np.frombuffer an offset within a number")
    numbers = wrap(emit(FROM_BYTES, buffer._value, dtype=dtype))
    if skipped:
        require(numbers._length() >= skipped)
    numbers._frozen = True  # It is read-only.
    return numbers[skipped:] if skipped else numbers


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    source = viewed(ary)
    cuts = numpy_families.constants(np.split, {"cuts": indices_or_sections})["cuts"]
    before = (slice(None),) * range(source.ndim)[axis]
    parts = np.split(np.arange(operator.index(source.shape[axis])), cuts)
    return [source[(*before, slice(x[0], x[-1] + 1) if len(x) else slice(0))] for x in parts]


def _making(function: Callable[..., Any], first: Any, **options: Any) -> Any:
    options = numpy_families.constants(function, {"first": first, **options})
    return made(function(options.pop("first"), **options))


def _date(value: Any = None, /, *unit: Any) -> Any:
    return without_clock(np.datetime64(*unsealed((value, *unit))), value)


def to_scalar(dtype: np.dtype[Any], value: Any = 0) -> Any:
    """What a type such as `np.float32` gives when it is called."""
    if not is_traced(value):
        result = dtype.type(unsealed(value))
        # Given an array of the same dtype, NumPy returns that very array.
        return made(result) if type(value) in (list, tuple) else result
    if isinstance(value, Tracer) and kind_of(value).form is Form.ARRAY:
        array = _asarray(value, dtype)
        return array if array.ndim else array[()]
    return _converted(value, dtype, Form.SCALAR)


_SINGLE_RULES: dict[Any, Callable[..., Any]] = {
    np.stack: lambda arrays, axis=0, *, dtype=None: _join(STACK, arrays, axis, dtype),
    np.concatenate: lambda arrays, /, axis=0, *, dtype=None: _join(
        CONCATENATE, arrays, axis, dtype
    ),
    np.hstack: _hstack,
    np.vstack: lambda tup: _join(CONCATENATE, [_with_rank(x, 2) for x in resolved_items(tup)]),
    np.append: _append,
    np.split: _split,
    np.column_stack: lambda tup: _hstack([_as_columns(as_tracer(x)) for x in tup]),
    np.where: _where,
    np.nonzero: _nonzero,
    np.flatnonzero: _flatnonzero,
    np.argwhere: lambda a: _join(STACK, _nonzero(a), 1),
    **{f: functools.partial(_triangle, f) for f in (np.tril, np.triu)},
    np.clip: _clip,
    np.isclose: lambda a, b: elementwise(np.isclose, a, b),
    np.round: _round,
    np.around: _round,
    np.matmul: _product,
    np.dot: _dot,
    np.outer: lambda a, b: as_tracer(a).flatten()[:, None] * as_tracer(b).flatten(),
    np.reshape: _reshape,
    np.ravel: lambda a: _reshape(a, -1),
    np.pad: _pad,
    np.take: _take,
    np.copy: lambda a: _array(a),
    np.shape: lambda a: as_tracer(a).shape,
    np.ndim: lambda a: as_tracer(a).ndim,
    np.size: lambda a: as_tracer(a).size,
    np.atleast_1d: lambda a, /: _with_rank(viewed(a), 1),
    np.atleast_2d: lambda a, /: _with_rank(viewed(a), 2),
    np.zeros_like: lambda a, dtype=None: _like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _like(a, 1, dtype),
    np.full_like: lambda a, fill_value, dtype=None: _like(a, fill_value, dtype),
}
_MAKING: dict[Any, Callable[..., Any]] = {
    np.arange: _arange,
    np.array: _array,
    np.asarray: _asarray,
    np.ascontiguousarray: _contiguous,
    np.frombuffer: _frombuffer,
    np.empty: lambda shape, dtype=None: _filled(0, shape, np.dtype(dtype)),
    np.zeros: lambda shape, dtype=None: _filled(0, shape, np.dtype(dtype)),
    np.ones: lambda shape, dtype=None: _filled(1, shape, np.dtype(dtype)),
    np.full: lambda shape, fill_value, dtype=None: _filled(fill_value, shape, dtype),
}
"""These rules are called for constants too, since the function may go on to fill the array."""

FUNCTION_RULES.update(numpy_families.RULES)
FUNCTION_RULES.update({f: Rule(f, trace) for f, trace in _SINGLE_RULES.items()})
MAKING_RULES = {
    **{f: Rule(f, trace) for f, trace in _MAKING.items()},
    **{f: Rule(f, _making, names) for f, names in _OF_CONSTANTS.items()},
}


def _dispatching(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dispatch on any traced argument. NumPy checks only some arguments, and not within lists."""
    rule = merging(FUNCTION_RULES[function])

    def call(*arguments: Any, **options: Any) -> Any:
        if is_traced(*arguments, *options.values()):
            return rule(*arguments, **options)
        return function(*unsealed(arguments), **unsealed(options))

    return call


RULES: dict[Any, Callable[..., Any]] = {
    **{f: _dispatching(f) for f in FUNCTION_RULES if not isinstance(f, np.ufunc)},
    **{function: merging(rule) for function, rule in MAKING_RULES.items()},
    np.issubdtype: lambda arg1, arg2: np.issubdtype(unsealed(arg1), unsealed(arg2)),
    np.datetime64: _date,
}
"""What a trace calls in place of each NumPy function."""
