"""Rules that each serve a family of NumPy functions, and the parameters that they support."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import current, emit, refuse
from feedline.tracing.ir.program import Form, Value
from feedline.tracing.primitives import reductions
from feedline.tracing.primitives.arranging import REARRANGE, RESTORE, VIEWS
from feedline.tracing.primitives.elementwise import as_value, cast
from feedline.tracing.primitives.linear import ALONG
from feedline.tracing.primitives.slots import with_slots
from feedline.tracing.tracers.arrays import Tracer, elementwise
from feedline.tracing.tracers.base import (
    ArrayView,
    Traced,
    array_operand,
    is_traced,
    kind_of,
    operand_of,
    resolved,
    setting_of,
    wrap,
)
from feedline.tracing.tracers.mistakes import require_same_text
from feedline.tracing.tracers.parameters import Rule

_KEEPING_ORDER = (np.expand_dims, np.squeeze, np.repeat, np.tile, np.roll, np.resize, np.pad)
"""The functions that give a C-contiguous result for a C-contiguous array."""
_READ_ONLY = (np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view)


def constants(function: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A snapshot of a call's options. Refuses the trace if any option is traced."""
    if is_traced(*options.values()):
        refuse(f"it passes part of the element as an option of np.{function.__name__}")
    settings: dict[str, Any] = setting_of(options)
    return settings


def as_tracer(argument: Any) -> Any:
    """The argument's own tracer if it is a traced array, or else the tracer of a new array."""
    if isinstance(argument := resolved(argument), Tracer) and kind_of(argument).rank:
        return argument
    value = as_value(array_operand(argument))
    return Tracer(value if value.type.rank else cast(value, value.type.dtype, Form.ARRAY))


def viewed(argument: Any) -> Any:
    """As `as_tracer`, for a function that gives a view. A view of a constant is read-only."""
    tracer = as_tracer(argument := resolved(argument))
    if isinstance(argument, np.ndarray):
        tracer._frozen = True
        if argument.flags.writeable:
            current().viewed.append((argument, argument.copy(order="K").view(np.ndarray)))
    elif isinstance(argument, Tracer) and argument is not tracer and argument._can_change:
        may_alias(argument, tracer)
    return tracer


def may_alias(source: Traced, result: Traced) -> Any:
    """Freeze `source` and `result`, which may share memory untracked, and return `result`."""
    source._root._frozen = result._frozen = True
    return result


@dataclasses.dataclass(frozen=True, eq=False)
class _Bound:
    """A function of one array, whose other arguments are constants."""

    function: Callable[..., Any]
    before: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, values: Any) -> Any:
        return self.function(*self.before, values, **self.options)


def of_each_number(function: Callable[..., Any], x: Any, **options: Any) -> Any:
    options = constants(function, options)
    tables = ("bins", "test_elements", "xp", "fp")
    if any(np.ndim(option) for name, option in options.items() if name not in tables):
        refuse(f"it passes np.{function.__name__} an array for one number")
    return elementwise(_Bound(function, (), options), x)


def _isin(function: Any, element: Any, **options: Any) -> Any:
    require_same_text(resolved(element), resolved(options.get("test_elements")))
    return of_each_number(function, element, **options)


def _interp(function: Any, x: Any, **options: Any) -> Any:
    if options.get("period") is None:
        _require_sorted(function, options.get("xp"))
    return of_each_number(function, x, **options)


def _searchsorted(function: Any, a: Any, v: Any, **options: Any) -> Any:
    require_same_text(resolved(v), resolved(a))
    bound = _Bound(function, (_require_sorted(function, a),), constants(function, options))
    return elementwise(bound, v)


def _require_sorted(function: Any, table: Any) -> Any:
    """Refuse an unsorted table, for which NumPy's answers depend on the previous search."""
    table = np.asarray(constants(function, {"table": table})["table"])
    if not np.all(table[:-1] <= table[1:]):
        refuse(f"it passes np.{function.__name__} numbers that are not sorted")
    return table


def _reduction(function: Callable[..., Any], a: Any, **options: Any) -> Any:
    return wrap(reductions.reduce(function, operand_of(a), **constants(function, options)))


def _norm(function: Callable[..., Any], x: Any, **options: Any) -> Any:
    """With no options NumPy takes a dot product, which rounds unlike the sum along an axis."""
    kind = kind_of(as_tracer(x))
    is_along_last = type(options.get("axis")) is int and options["axis"] in (-1, kind.rank - 1)
    if is_along_last and options.get("ord") is None and kind.dtype in (np.float32, np.float64):
        options.pop("ord", None)
        return np.sqrt(_reduction(np.sum, as_tracer(x) * as_tracer(x), **options))  # As NumPy does.
    is_plain = all(x is None or x is False for x in constants(function, options).values())
    if not is_plain or (flat := as_tracer(x).flatten()).dtype.kind not in "biuf":
        return _reduction(function, x, **options)
    flat = flat if flat.dtype.kind == "f" else flat.astype(float)
    return np.sqrt(flat @ flat)


def _quantile(function: Callable[..., Any], a: Any, **options: Any) -> Any:
    if np.ndim(constants(function, options)["q"]):
        refuse(f"it asks np.{function.__name__} for several values")
    return _reduction(function, a, **options)


def _along(function: Callable[..., Any], a: Any, **options: Any) -> Any:
    options = constants(function, options)
    if (axis := options.pop("axis", -1)) is None or options.get("n") == 0:
        refuse(f"it passes np.{function.__name__} an option that has no rule")
    return wrap(emit(ALONG, operand_of(a), function=function, axis=axis, options=options))


class _Transposed(Tracer):
    """`table.T` for a table of varying length. Its rows are read as the table's own columns."""

    __slots__ = ()
    _held: ArrayView

    def _length(self, axis: int = 0) -> Any:
        return self._held.parent._length(1 - axis)

    def __getitem__(self, key: Any) -> Any:
        return self._held.parent[:, key] if type(key) is int else super().__getitem__(key)


def rearranged(function: Callable[..., Any], a: Any, **options: Any) -> Any:
    source = viewed(a) if function in VIEWS else as_tracer(a)
    if function is np.flip and kind_of(source).shape == (None,) and options.get("axis") is None:
        return source[::-1]
    sizes: list[Value] = []
    settings = with_slots(setting_of(((), options)), sizes)
    current().permutes |= function not in _KEEPING_ORDER

    def read(value: Value) -> Value:
        return emit(REARRANGE, value, *sizes, function=function, settings=settings)

    def write(whole: Value, part: Value) -> Value:
        return emit(RESTORE, whole, part, function=function, settings=settings)

    is_table = kind_of(source).shape[:1] == (None,) and source.ndim == 2
    if is_table and function is np.transpose and options.get("axes") is None:
        source._root._frozen = True
        return _Transposed(ArrayView(source, read, write))
    result = Tracer(read(source._value))
    if function not in VIEWS:
        return result
    if sizes or None in kind_of(source).shape or function in _READ_ONLY:
        return may_alias(source, result)
    return Tracer(ArrayView(source, read, write))


_FAMILIES: dict[Any, dict[str, Any]] = {
    of_each_number: {
        "x bins right": [np.digitize],
        "x * nan posinf neginf": [np.nan_to_num],
        "z deg": [np.angle],
        "x": [np.sinc],
    },
    _isin: {"element test_elements * invert": [np.isin]},
    _interp: {"x xp fp left right period": [np.interp]},
    _searchsorted: {"a v side": [np.searchsorted]},
    _reduction: {
        "a axis dtype * keepdims initial": [np.sum, np.prod, np.nansum, np.nanprod],
        "a axis dtype * keepdims": [np.mean, np.nanmean],
        "a axis dtype * ddof keepdims": [np.std, np.var, np.nanstd, np.nanvar],
        "a axis dtype": [np.cumsum, np.cumprod, np.nancumsum, np.nancumprod],
        "a axis * keepdims initial": [np.min, np.max, np.amin, np.amax],
        "a axis * keepdims": [
            *(np.argmin, np.argmax, np.nanargmin, np.nanargmax, np.nanmin, np.nanmax),
            *(np.any, np.all, np.count_nonzero, np.ptp, np.median, np.nanmedian),
        ],
    },
    _norm: {"x ord axis keepdims": [np.linalg.norm]},
    _quantile: {"a q axis": [np.quantile, np.percentile]},
    _along: {
        "a n axis norm": [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft],
        "a axis kind": [np.sort, np.argsort],
        "a n axis": [np.diff],
    },
    rearranged: {
        "a axes": [np.transpose],
        "a axis1 axis2": [np.swapaxes],
        "a source destination": [np.moveaxis],
        "m k axes": [np.rot90],
        "m axis": [np.flip],
        "m": [np.fliplr, np.flipud],
        "a axis": [np.expand_dims, np.squeeze],
        "a repeats axis": [np.repeat],
        "A reps": [np.tile],
        "a shift axis": [np.roll],
        "arr obj axis": [np.delete],
        "a new_shape": [np.resize],
        "array shape": [np.broadcast_to],
        "a offset axis1 axis2": [np.diagonal],
        "x window_shape axis": [np.lib.stride_tricks.sliding_window_view],
    },
}
RULES = {
    function: Rule(function, trace, names)
    for trace, members in _FAMILIES.items()
    for names, functions in members.items()
    for function in functions
}
