"""What a trace uses in place of the pure calls of `json`, `html` and `datetime`.

They run once for each row. Tracing them lets the code around them run on whole blocks.
"""

import datetime
import functools
import html
import json
import operator
import types
from collections.abc import Callable
from typing import Any

from feedline.tracing.ir.builder import refuse
from feedline.tracing.tracers.base import Sealed, Traced, call_each, is_traced, resolved
from feedline.tracing.tracers.opaque import Opaque, as_text, call_opaque, object_from

_FROM_JSON = "a value from json.loads, which int(), float() or str() would give it"
_DUMPS_KEYWORDS = {"allow_nan", "ensure_ascii", "indent", "separators", "skipkeys", "sort_keys"}

_DATES = (datetime.date, datetime.datetime)
_CONSTRUCTORS = ("strptime", "fromisoformat")
_FIELDS = "year month day hour minute second microsecond days seconds microseconds".split()
_METHODS = {
    **dict.fromkeys(["weekday", "isoweekday", "toordinal"], int),
    **dict.fromkeys(["timestamp", "total_seconds"], float),
    **dict.fromkeys(["isoformat", "strftime"], str),
}
_TUPLE_FIELDS = ("week", "tm_yday", "tm_wday")
"""The fields of the tuples that `isocalendar` and `timetuple` return."""


def stand_in(value: Any) -> Any | None:
    if value is json.loads:
        return _loads
    if value is json.dumps:
        return _dumps
    if value is html.unescape:
        return lambda s: call_each(html.unescape, as_text(s), returns=str)
    if type(value) is types.BuiltinMethodType and value.__name__ in _CONSTRUCTORS:
        is_known = any(value.__self__ is cls for cls in _DATES)
        return functools.partial(_parsed, value) if is_known else None
    if type(value) in (*_DATES, datetime.timedelta):
        zone = getattr(value, "tzinfo", None)  # Another class of zone may hold any code.
        return _Constant(value) if zone is None or type(zone) is datetime.timezone else None
    return None


def _loads(text: Any, /) -> Any:
    return Opaque(object_from(json.loads, text), _FROM_JSON)


def _dumps(value: Any, /, **options: Any) -> Any:
    if unknown := options.keys() - _DUMPS_KEYWORDS:
        refuse(f"it passes {min(unknown)} to json.dumps")
    return call_opaque(_dumped, value, options, returns=str)


def _dumped(value: Any, options: dict[str, Any]) -> str:
    return json.dumps(value, **options)


def _parsed(constructor: Callable[..., Any], text: Any, /, *others: Any) -> Any:
    if not is_traced(text := as_text(text), *others):
        return _Constant(constructor(text, *others))
    return _date_from(constructor, text, *others)


def _date_from(function: Callable[..., Any], *arguments: Any) -> Any:
    value = object_from(function, *arguments, may_be_none=False)
    return _Date(value, "a date, where one of its fields would trace")


def _call_method(owner: Any, name: str, arguments: Any, options: Any) -> Any:
    return getattr(owner, name)(*arguments, **options)


class _Constant(Sealed):
    """Stands for a date or a duration that is the same for every row. It is only an operand."""

    def __init__(self, original: Any):
        self._original = original

    def _refuse(self, *arguments: Any) -> Any:
        if arguments and isinstance(arguments[0], _Date):
            return NotImplemented
        return refuse("it computes with a date that is a constant")

    # Python has a default for each of these. Any other protocol raises a `TypeError`.
    __eq__ = __ne__ = __hash__ = __bool__ = __str__ = __format__ = __array__ = _refuse


class _Date(Opaque):
    """Stands for a date, a date with a time, a duration, or the parts of a date."""

    __slots__ = ()
    _is_any = False

    def __getattr__(self, name: str) -> Any:
        if name in _FIELDS or name in _TUPLE_FIELDS:
            return call_opaque(getattr, self, name, returns=int)
        if name in _METHODS:
            call = functools.partial(call_opaque, _call_method, self, name, returns=_METHODS[name])
            return lambda *arguments, **options: call(arguments, options)
        if name in ("date", "isocalendar", "timetuple"):
            return lambda: _date_from(_call_method, self, name, (), {})
        return Traced.__getattr__(self, name)

    def __getitem__(self, index: Any) -> Any:
        return call_opaque(operator.getitem, self, index, returns=int, varies=True)

    def __add__(self, other: Any) -> Any:
        return _combined(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _combined(operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _combined(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _combined(operator.sub, other, self)


def _combined(function: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(resolved(operand), _Date | _Constant) for operand in operands):
        refuse("it computes with a date and something else")
    return _date_from(function, *operands)
