"""How NumPy's functions are traced."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.tracing import reductions
from feedline.tracing.arranging import (
    CONCATENATE,
    PAD,
    RANGE,
    REARRANGE,
    RESHAPE,
    RESTORE,
    STACK,
    is_view,
    tried,
)
from feedline.tracing.elementwise import as_value, cast
from feedline.tracing.graph import current, emit, refuse
from feedline.tracing.indexing import slotted
from feedline.tracing.ir import PLACE, Form, Primitive, Value, shape_of, type_of
from feedline.tracing.linear import ALONG, PRODUCT
from feedline.tracing.lists import List
from feedline.tracing.merging import merging
from feedline.tracing.traced import (
    Traced,
    View,
    is_traced,
    kind_of,
    operand_of,
    resolved,
    setting_of,
    settled,
    unsealed,
    wrap,
)
from feedline.tracing.tracer import FUNCTION_RULES, CapturedArray, Tracer, elementwise, made

_PERMUTING = (np.transpose, np.swapaxes, np.moveaxis, np.rot90, np.flip, np.fliplr, np.flipud)
_REARRANGING = (np.expand_dims, np.squeeze, np.repeat, np.tile, np.roll, np.delete, np.resize)
_SHARING = (np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view)
"""Their views are read-only."""
_ALONG: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys((np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft), ("n", "axis", "norm")),
    **dict.fromkeys((np.sort, np.argsort), ("axis", "kind")),
    np.diff: ("n", "axis"),
}
"""Each function that works along one axis, and the parameters that may follow its array."""
_OF_CONSTANTS = (np.linspace, np.logspace, np.eye, np.identity, np.tri)
_WINDOWS = (np.hanning, np.hamming, np.blackman)


def _constants(function: Any, arguments: Any) -> Any:
    given = arguments.values() if isinstance(arguments, dict) else arguments
    if is_traced(*given):
        refuse(f"it passes part of the element as an option of np.{function.__name__}")
    return unsealed(arguments)


def _as_tracer(argument: Any) -> Any:
    """An array's own tracer, or that of a new array."""
    if isinstance(argument := resolved(argument), Tracer) and kind_of(argument).rank:
        return argument
    value = as_value(operand_of(argument))
    return Tracer(value if value.type.rank else cast(value, value.type.dtype, Form.ARRAY))


@dataclasses.dataclass(frozen=True)
class _Bound:
    """A function of one array, whose other arguments are constants."""

    function: Callable[..., Any]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, values: Any) -> Any:
        return self.function(*self.before, values, *self.after, **self.options)


def _of_each_number(function: Callable[..., Any], place: int = 0) -> Callable[..., Any]:
    """The rule for a function whose argument at `place` is traced, and whose others are not."""

    def rule(*arguments: Any, **options: Any) -> Any:
        if options.keys() & {"out", "copy"} or len(arguments) > (3 if function is np.interp else 2):
            refuse(f"it passes np.{function.__name__} an option that has no rule")
        others = _constants(function, (arguments[:place], arguments[place + 1 :]))
        before, after = (tuple(map(operand_of, part)) for part in others)
        bound = _Bound(function, before, after, _constants(function, options))
        return elementwise(bound, arguments[place])

    return rule


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        refuse("it passes np.where other than two choices")
    return elementwise(np.where, condition, *choices) if choices else _nonzero(condition)


def _flatnonzero(a: Any) -> Any:
    flags = _as_tracer(a).astype(bool).flatten()
    return _as_tracer(_arange(flags.size))[flags]


def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (shape := _as_tracer(a).shape):
        refuse("it asks for the indices of a scalar")
    rest, indices = _flatnonzero(a), []
    for size in shape[:0:-1]:
        indices.append(rest % size)
        rest = rest // size
    return rest, *reversed(indices)


def _triangle(function: Any, m: Any, k: Any = 0) -> Any:
    """What `np.tril` or `np.triu` gives."""
    if (source := _as_tracer(m)).ndim < 2:
        refuse(f"it passes np.{function.__name__} fewer than two axes")
    rows, columns = (_as_tracer(_arange(size)) for size in source.shape[-2:])
    above = columns - rows[:, None]
    return _where(above <= k if function is np.tril else above >= k, source, source.dtype.type(0))


def _clip(a: Any, *bounds: Any, **named: Any) -> Any:
    named |= zip(("a_min", "a_max")[: len(bounds)], bounds, strict=True)
    if named.keys() == {"a_min", "a_max"}:
        low, high = named["a_min"], named["a_max"]
    elif named.keys() <= {"min", "max"}:
        low, high = named.get("min"), named.get("max")
    else:
        refuse("it passes np.clip an option that has no rule")
    # As a first argument, one of Python's numbers does not take after the others.
    a = _as_tracer(a) if is_traced(a) else np.asarray(a)
    if low is None:
        return elementwise(clip_above, a, high)
    return elementwise(clip_below, a, low) if high is None else elementwise(np.clip, a, low, high)


def clip_above(values: Any, high: Any) -> Any:
    return np.clip(values, None, high)


def clip_below(values: Any, low: Any) -> Any:
    return np.clip(values, low, None)


def _round(a: Any, decimals: int = 0) -> Any:
    result = _of_each_number(np.round)(a, decimals)
    # Some versions of NumPy give back the very array of integers.
    return _sharing(a, result) if kind_of(result).kind in "iu" and isinstance(a, Traced) else result


def _reduction(function: Callable[..., Any], a: Any, *arguments: Any, **options: Any) -> Any:
    options |= zip(reductions.REDUCTIONS[function][: len(arguments)], arguments, strict=True)
    return wrap(reductions.reduce(function, operand_of(a), **_constants(function, options)))


def _quantile(function: Callable[..., Any], a: Any, q: Any, axis: Any = None) -> Any:
    if np.ndim(_constants(function, [q])[0]):
        refuse(f"it asks np.{function.__name__} for several values")
    return wrap(emit(reductions.REDUCE, operand_of(a), function=function, q=q, axis=axis))


def _along(function: Callable[..., Any], a: Any, *arguments: Any, **options: Any) -> Any:
    options |= zip(_ALONG[function][: len(arguments)], arguments, strict=True)
    flattens = options.get("axis", -1) is None
    if options.keys() - _ALONG[function] or flattens or options.get("n") == 0:
        refuse(f"it passes np.{function.__name__} an option that has no rule")
    axis, options = options.pop("axis", -1), _constants(function, options)
    return wrap(emit(ALONG, operand_of(a), function=function, axis=axis, options=options))


def _product(left: Any, right: Any) -> Any:
    return wrap(emit(PRODUCT, operand_of(left), operand_of(right)))


def _dot(a: Any, b: Any) -> Any:
    if not all(0 < len(shape_of(operand_of(x))) <= 2 for x in (a, b)):
        refuse("it passes np.dot something other than vectors and matrices")
    return _product(a, b)


def _join(primitive: Primitive, arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    if dtype is not None:
        arrays = [_as_tracer(array) for array in arrays]
        if not all(np.can_cast(array.dtype, dtype, "same_kind") for array in arrays):
            refuse("it joins arrays as numbers of another kind")
        arrays = [array.astype(dtype) for array in arrays]
    operands = [operand_of(settled(array)) for array in arrays]
    if any(type_of(x).is_text and not shape_of(x) for x in operands):
        refuse("it makes an array of NumPy's strings")
    return wrap(emit(primitive, *operands, axis=axis))


def _with_rank(array: Any, rank: int) -> Any:
    array = _as_tracer(settled(array))
    return array[(None,) * max(0, rank - array.ndim)] if array.ndim < rank else array


def _hstack(arrays: Sequence[Any]) -> Any:
    parts = [_with_rank(array, 1) for array in arrays]
    return _join(CONCATENATE, parts, int(parts[0].ndim > 1))


def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    if axis is not None:
        return _join(CONCATENATE, [arr, values], axis)
    return _join(CONCATENATE, [_as_tracer(x).flatten() for x in (arr, values)])


def _sharing(source: Traced, result: Traced) -> Any:
    """A result that may be a view, in a way that is not followed."""
    source._root._frozen = result._frozen = True
    return result


def _reshape(a: Any, shape: Any) -> Any:
    source = _as_tracer(a)
    sizes: list[Value] = []
    shape = setting_of(shape)
    shape = slotted(tuple(shape) if isinstance(shape, list | tuple) else (shape,), sizes)
    before = kind_of(source).shape

    def read(value: Value) -> Value:
        return emit(RESHAPE, value, *sizes, shape=shape)

    # Only of an array that lies in order in memory is it sure to be a view.
    if isinstance(source._held, View) or current().permutes or None in before:
        return _sharing(source, Tracer(read(source._value)))
    read(source._value)  # The step may raise, so it is made even if nothing reads the view.
    return Tracer(View(source, read, lambda _, new: emit(RESHAPE, new, shape=before)))


def _rearranged(function: Callable[..., Any], a: Any, *arguments: Any, **options: Any) -> Any:
    source = _as_tracer(a)
    sizes: list[Value] = []
    settings = slotted(setting_of((arguments, options)), sizes)
    current().permutes |= function in (*_PERMUTING, *_SHARING, np.delete)

    def read(value: Value) -> Value:
        return emit(REARRANGE, value, *sizes, function=function, settings=settings)

    def write(whole: Value, part: Value) -> Value:
        return emit(RESTORE, whole, part, function=function, settings=settings)

    result, kind = Tracer(read(source._value)), kind_of(source)
    if not any(map(is_view, tried(function, kind, settings, len(sizes)))):
        return result
    if sizes or None in kind.shape or function in _SHARING:
        return _sharing(source, result)
    return Tracer(View(source, read, write))


def _pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap") and not options:
        return _rearranged(np.pad, array, pad_width, mode)
    fill = _constants(np.pad, options).pop("constant_values", 0)
    if mode != "constant" or options.keys() - {"constant_values"} or np.ndim(fill):
        refuse("it passes np.pad an option that has no rule")
    sizes: list[Value] = []
    widths = slotted(setting_of(pad_width), sizes)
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
        return made(np.full(unsealed(shape), unsealed(fill), dtype))
    if is_traced(fill) and dtype is not None and np.dtype(dtype).kind not in "fc":
        refuse("it fills an array of integers with part of the element")
    one = _array(fill, dtype) if is_traced(fill) else np.full((), fill, dtype)
    return _rearranged(np.broadcast_to, one, shape).copy()


def _like(a: Any, fill: Any, dtype: Any = None) -> Any:
    source = _as_tracer(a)
    return _filled(fill, source.shape, source.dtype if dtype is None else dtype)


def _converted(values: Any, dtype: Any, form: Form) -> Any:
    if isinstance(values := unsealed(values), list | tuple) and dtype is not None:
        # NumPy converts each item straight to `dtype`, not by way of the items' common type.
        return _join(STACK, [merging(_item)(item, np.dtype(dtype)) for item in values])
    if isinstance(values, List) and dtype is not None:
        return Tracer(cast(values._value, dtype, form, checked=True))
    value = operand_of(values)
    if value.type.is_text:
        if form is not Form.ARRAY or not isinstance(values, Tracer) or dtype is not None:
            refuse("it makes an array of NumPy's strings")
        return Tracer(value)
    return Tracer(cast(value, value.type.dtype if dtype is None else dtype, form))


def _item(item: Any, dtype: np.dtype[Any]) -> Any:
    if not is_traced(item):
        return np.array([item], dtype)[0]
    if isinstance(item, Tracer) and not kind_of(item).rank:
        return Tracer(cast(item._value, dtype, Form.SCALAR, checked=True))
    return _converted(item, dtype, Form.SCALAR)


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    if not copy:
        return _asarray(object, dtype) if copy is None else refuse("it passes np.array copy=False")
    if not is_traced(object):
        return made(np.array(unsealed(object), dtype))
    return _converted(object, dtype, Form.ARRAY)


def _asarray(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, np.ndarray):
        return np.asarray(a, dtype).view(CapturedArray)
    if isinstance(a, Tracer) and kind_of(a).form is Form.ARRAY:
        return a if dtype is None else a.astype(dtype, copy=False)
    return _array(a, dtype)


def _contiguous(a: Any, dtype: Any = None) -> Any:
    result = _with_rank(_asarray(a, dtype), 1)
    return _sharing(result, result.copy())


def _arange(*bounds: Any, dtype: Any = None) -> Any:
    if not is_traced(bounds):
        return made(np.arange(*bounds, dtype=dtype))
    if not all(kind_of(x).kind == "i" and not kind_of(x).rank for x in map(resolved, bounds)):
        refuse("it passes np.arange something other than integers")
    numbers = wrap(emit(RANGE, PLACE, *map(operand_of, bounds)))
    return numbers if dtype is None else wrap(cast(numbers._value, dtype, Form.ARRAY, checked=True))


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    source, (cuts,) = _as_tracer(ary), _constants(np.split, [indices_or_sections])
    before = (slice(None),) * range(source.ndim)[axis]
    parts = np.split(np.arange(operator.index(source.shape[axis])), cuts)
    return [source[(*before, slice(x[0], x[-1] + 1) if len(x) else slice(0))] for x in parts]


def _making(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: made(
        function(*_constants(function, arguments), **_constants(function, options))
    )


def to_scalar(dtype: np.dtype[Any], value: Any = 0) -> Any:
    """What a type such as `np.float32` gives when it is called."""
    if not is_traced(value):
        return dtype.type(unsealed(value))
    if isinstance(value, Tracer) and kind_of(value).form is Form.ARRAY:
        array = _asarray(value, dtype)
        return array if array.ndim else array[()]
    return _converted(value, dtype, Form.SCALAR)


FUNCTION_RULES.update(
    {
        np.stack: functools.partial(_join, STACK),
        np.concatenate: functools.partial(_join, CONCATENATE),
        np.hstack: _hstack,
        np.vstack: lambda arrays: _join(CONCATENATE, [_with_rank(x, 2) for x in arrays]),
        np.append: _append,
        np.split: _split,
        np.column_stack: lambda arrays: _hstack([_with_rank(_as_tracer(x).T, 2).T for x in arrays]),
        np.where: _where,
        np.nonzero: _nonzero,
        np.flatnonzero: _flatnonzero,
        np.argwhere: lambda a: _join(STACK, _nonzero(a), 1),
        **{f: functools.partial(_triangle, f) for f in (np.tril, np.triu)},
        np.clip: _clip,
        np.isclose: lambda a, b: elementwise(np.isclose, a, b),
        np.round: _round,
        np.around: _round,
        np.nan_to_num: lambda x, **options: _of_each_number(np.nan_to_num)(x, **options),
        **{f: _of_each_number(f) for f in (np.digitize, np.isin, np.interp, np.angle, np.sinc)},
        np.searchsorted: _of_each_number(np.searchsorted, 1),
        np.matmul: _product,
        np.dot: _dot,
        np.outer: lambda a, b: _as_tracer(a).flatten()[:, None] * _as_tracer(b).flatten(),
        np.reshape: _reshape,
        np.ravel: lambda a: _reshape(a, -1),
        np.pad: _pad,
        np.take: _take,
        np.copy: lambda a: _array(a),
        np.shape: lambda a: _as_tracer(a).shape,
        np.ndim: lambda a: _as_tracer(a).ndim,
        np.size: lambda a: _as_tracer(a).size,
        np.atleast_1d: lambda a: _with_rank(a, 1),
        np.atleast_2d: lambda a: _with_rank(a, 2),
        np.zeros_like: lambda a, dtype=None: _like(a, 0, dtype),
        np.ones_like: lambda a, dtype=None: _like(a, 1, dtype),
        np.full_like: lambda a, fill_value, dtype=None: _like(a, fill_value, dtype),
        **{f: functools.partial(_reduction, f) for f in reductions.REDUCTIONS},
        **{f: functools.partial(_quantile, f) for f in (np.quantile, np.percentile)},
        **{f: functools.partial(_along, f) for f in _ALONG},
        **{f: functools.partial(_rearranged, f) for f in (*_PERMUTING, *_REARRANGING, *_SHARING)},
    }
)


def _dispatching(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy itself looks for tracers in some arguments only, and never within a list."""
    rule = merging(FUNCTION_RULES[function])

    def call(*arguments: Any, **options: Any) -> Any:
        if is_traced(*arguments, *options.values()):
            return rule(*arguments, **options)
        return function(*unsealed(arguments), **unsealed(options))

    return call


RULES: dict[Any, Callable[..., Any]] = {
    **{f: _dispatching(f) for f in FUNCTION_RULES if not isinstance(f, np.ufunc)},
    **{function: _making(function) for function in (*_OF_CONSTANTS, *_WINDOWS)},
    np.issubdtype: lambda *dtypes: np.issubdtype(*unsealed(dtypes)),
    np.arange: _arange,
    np.empty: lambda shape, dtype=float: _filled(0, shape, dtype),
    np.array: merging(_array),
    np.asarray: merging(_asarray),
    np.ascontiguousarray: merging(_contiguous),
    np.zeros: lambda shape, dtype=float: _filled(0, shape, dtype),
    np.ones: lambda shape, dtype=float: _filled(1, shape, dtype),
    np.full: lambda shape, fill_value, dtype=None: _filled(fill_value, shape, dtype),
}
"""What a trace calls in place of each."""
