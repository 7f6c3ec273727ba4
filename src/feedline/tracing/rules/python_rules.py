"""What a trace calls in place of Python's built-in functions, and those of `math` and `re`."""

import functools
import math
import operator
import os
import re
import struct
import sys
import unicodedata
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import emit, refuse
from feedline.tracing.ir.program import Form, Type
from feedline.tracing.primitives.elementwise import cast, retyped
from feedline.tracing.primitives.python_numbers import ARITHMETIC, LARGEST
from feedline.tracing.tracers.arrays import Tracer
from feedline.tracing.tracers.base import (
    Lazy,
    Traced,
    call_each,
    is_traced,
    kind_of,
    operand_of,
    options_of,
    require,
    resolved,
    unsealed,
    wrap,
)
from feedline.tracing.tracers.heap import CapturedObject
from feedline.tracing.tracers.lists import List, each, is_dynamic, listed
from feedline.tracing.tracers.merging import merged, merging
from feedline.tracing.tracers.opaque import Opaque, as_text, call_opaque
from feedline.tracing.tracers.patterns import Pattern
from feedline.tracing.tracers.strings import String, text_type

_EXACT = {"sqrt": np.sqrt, "fabs": np.absolute, "copysign": np.copysign}
_EXACT |= {name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")}
"""The functions of `math` for which a ufunc gives the same bits."""
_OTHER_FLOATS = (
    "exp exp2 expm1 log log2 log10 log1p pow cbrt hypot sin cos tan sinh cosh tanh "
    "asin acos atan atan2 asinh acosh atanh erf erfc gamma lgamma fmod remainder ldexp "
    "nextafter ulp"
).split()
"""These are called for each row. A ufunc may differ in the last bit, and so flip a comparison."""
_OTHER_INTEGERS = "gcd lcm isqrt factorial comb perm".split()
_ROUNDING = ("floor", "ceil", "trunc")
_MAX_UNROLLED = 8
"""`min`, `max` and `sum` of more numbers than this are one reduction."""
_COMPENSATES = sys.version_info >= (3, 12)
"""Whether `sum` makes up for rounding as it adds Python's floats, which `+` does not."""


def _is_number(argument: Any) -> bool:
    if not isinstance(argument, Tracer):
        return False
    kind = kind_of(argument)
    return not kind.rank and kind.kind in "biuf" and kind.dtype != np.longdouble


def _conversion(target: type) -> Callable[..., Any]:
    def convert(*arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1 and _is_number(number := arguments[0]) and not options:
            return wrap(cast(number._value, Type.python(target).dtype, Form.PYTHON, checked=True))
        return _called(target, target)(*arguments, **options)

    return convert


def _called(function: Callable[..., Any], returns: type) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        bound = functools.partial(function, **options) if options else function
        if any(isinstance(argument, Opaque) for argument in arguments) and not options:
            return call_opaque(function, *arguments, returns=returns)
        return call_each(bound, *arguments, returns=returns)

    return call


_int, _float = _conversion(int), _conversion(float)


def _bool(argument: Any = False) -> Any:
    if _is_number(argument):
        return _conversion(bool)(argument)
    return merged(lambda: bool(argument))


def _len(argument: Any) -> Any:
    return argument._length() if isinstance(argument, Traced) else len(argument)


def _to_integer(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def rule(number: Any) -> Any:
        if not _is_number(number):
            return function(number)
        if type(function(kind_of(number).example())) is not int:
            refuse(f"it passes {kind_of(number)} to {function.__name__}")
        if kind_of(number).kind == "f":
            return _int(ufunc(_float(number)))
        # `math` converts NumPy's integers to a float first.
        require(abs(_float(number)) < 2**53)
        return _int(number)

    return rule


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _to_integer(round, np.rint)(number)
    if not isinstance(number, Tracer):
        return call_each(round, number, ndigits, returns=type(number))
    kind = kind_of(number)
    if kind.form is Form.PYTHON:
        return call_each(round, number, ndigits, returns=type(round(kind.example(), 0)))
    round(kind.example(), ndigits)  # Arrays and booleans can't be rounded.
    return np.round(number, ndigits)


def _of_floats(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def rule(*arguments: Any) -> Any:
        numbers = all(_is_number(x) or isinstance(x, int | float | np.floating) for x in arguments)
        if not (numbers and len(arguments) == ufunc.nin and is_traced(arguments)):
            return call_each(function, *arguments, returns=type(function(*[1.0] * ufunc.nin)))
        operands = (x._value if isinstance(x, Traced) else x for x in map(_float, arguments))
        return wrap(emit(ARITHMETIC, *operands, function=ufunc, spelling=function))

    return rule


def _scaled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of `math` that multiplies by a constant."""
    call = _called(function, float)
    return lambda x, /: _float(x) * function(1.0) if _is_number(x) else call(x)


def _extreme(function: Callable[..., Any], beats: Callable[..., Any]) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        def compare() -> Any:
            a, b = resolved(best), resolved(other)
            return b if beats(b, a) else a

        if is_traced(best, other) and _is_python_int(best) and _is_python_int(other):
            chosen = (np.minimum if function is min else np.maximum)(best, other)
            return wrap(retyped(chosen._value, Type.python(int)))
        return merged(compare)

    def rule(*arguments: Any, **options: Any) -> Any:
        items = resolved(arguments[0]) if len(arguments) == 1 else arguments
        items = list(items) if options else _one_list_if_many(items)
        if isinstance(items, List):
            return _extreme_of_many(function, items)
        if options or not is_traced(items):
            return function(*(arguments if len(arguments) != 1 else [items]), **options)
        return functools.reduce(better, items)

    return rule


def _is_python_int(argument: Any) -> bool:
    if isinstance(argument, Tracer):
        return kind_of(argument) == Type.python(int)
    return type(argument) is int and abs(argument) < LARGEST


def _one_list_if_many(items: Any) -> Any:
    """The items as a traced `List` if a loop over them is not worth unrolling, else as a list."""
    if is_dynamic(items):
        return listed(items)
    if not isinstance(items, Traced):
        items = list(items)
        are_alike = all(map(_is_number, items)) and len({repr(kind_of(x)) for x in items}) == 1
        if not are_alike or len(items) <= _MAX_UNROLLED:
            return items
        return List(retyped(operand_of(items), kind_of(items[0]).listed(len(items))))
    kind = kind_of(items)
    if kind.rank != 1 or kind.kind not in "biuf" or kind.size <= _MAX_UNROLLED:
        return list(items)
    return List(retyped(items._value, kind.item.listed(kind.size)))


def _extreme_of_many(function: Callable[..., Any], items: List) -> Any:
    kind = kind_of(items)
    if kind.form is Form.LIST and kind.is_text:
        return call_each(function, items, returns=kind.item)
    array = _as_vector(items)
    if kind.kind == "f":
        # Python keeps the first of equals, keeps a NaN in front, and passes over a later NaN.
        candidates = np.where(array == array, array, array[0])
        best = array[getattr(np, f"arg{function.__name__}")(candidates)]
    else:
        best = getattr(np, function.__name__)(array)
    return best.item() if kind.form is Form.LIST else best


def _as_vector(items: List) -> Any:
    from_list = kind_of(items)
    if from_list.rank != 1 or from_list.kind not in "biuf":
        refuse("it loops over an array whose length may differ between elements")
    return Tracer(cast(items._value, from_list.dtype, Form.ARRAY))


def _sum(items: Any, /, start: Any = 0) -> Any:
    items, is_from_zero = resolved(items), type(start) is int and not start
    items = _one_list_if_many(items) if is_from_zero or is_dynamic(items) else items
    if not (isinstance(items, List) and (is_from_zero or is_dynamic(items))):
        return _sum_of_few(start, *items)
    if not is_from_zero or (kind := kind_of(items)).is_text:
        refuse("it sums from a start of its own")
    result = type(0 + kind.item.example())
    if result is int:
        terms = _as_vector(items)
        if kind.kind != "b":
            require(np.abs(terms.astype(float)).sum() < LARGEST)
        return terms.sum().item()
    # The sum of nothing is Python's 0, which raises where NumPy's zeros give NaN.
    return merged(lambda: _sum_of_many(items, result) if items else 0)


def _sum_of_many(items: List, result: type) -> Any:
    if kind_of(items).form is Form.LIST:
        return call_each(sum, items, returns=result)
    # One by one, as Python adds.
    terms = _as_vector(items).astype(result)
    totals: Any = np.cumsum(np.append(result(0), terms), dtype=result)
    if kind_of(totals).kind in "iu":
        # Python's additions report an overflow, so such a row is left to them.
        require(np.all((totals[1:] < totals[:-1]) == (terms < 0)))
    return totals[-1]


def _sum_of_few(*terms: Any) -> Any:
    floats = sum(any(map(_is_python_float, options_of(term))) for term in terms)
    if not _COMPENSATES or floats < 2 or not is_traced(terms):
        return _added(*terms)
    terms = tuple(map(resolved, terms))
    example = _added(*(kind_of(term).example() for term in terms))
    return call_each(_added, *terms, returns=kind_of(example))


def _added(start: Any, *items: Any) -> Any:
    return sum(items, start)


def _is_python_float(term: Any) -> bool:
    return type(kind_of(term).example() if isinstance(term, Tracer) else term) is float


def _any_or_all(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(items: Any) -> Any:
        if isinstance(items := resolved(items), Tracer) and kind_of(items).rank == 1:
            items = List(items._value) if is_dynamic(items) else items
            return getattr(np, function.__name__)(_as_vector(items)).item()
        if not is_dynamic(items):
            return function(items)
        if kind_of(items := listed(items)).form is Form.LIST:
            return call_each(function, items, returns=bool)
        return rule(_as_vector(items))

    return rule


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    if not is_dynamic(items := resolved(items)):
        return sorted(items, key=key, reverse=reverse)
    if key is not None:
        refuse("it sorts by a key")
    items = listed(items)
    return call_each(functools.partial(sorted, reverse=reverse), items, returns=kind_of(items))


def _reversed(items: Any) -> Any:
    if isinstance(items, List | String):
        return Lazy(lambda: listed(items)[::-1])
    return reversed(items)


def _map(function: Callable[..., Any], *iterables: Any) -> Any:
    if len(iterables) == 1 and is_dynamic(iterables[0]):
        return Lazy(each, iterables[0], lambda items: map(function, items))
    return map(function, *iterables)


def _filter(function: Callable[..., Any] | None, items: Any) -> Any:
    if is_dynamic(items):
        return Lazy(each, items, lambda items: filter(function, items))
    return filter(function, items)


def _isinstance(argument: Any, classes: Any) -> bool:
    if type(argument) is CapturedObject:  # Through the class: the user's attributes come first.
        return CapturedObject.is_instance_of(argument, unsealed(classes))
    if isinstance(argument, Opaque):
        return bool(call_opaque(isinstance, argument, classes, returns=bool))
    if isinstance(argument, Traced):
        argument = [] if isinstance(argument, List) else kind_of(argument).example()
    return isinstance(unsealed(argument), unsealed(classes))


def _by_pattern(name: str) -> Callable[..., Any]:
    def rule(pattern: Any, *arguments: Any, flags: int = 0, **options: Any) -> Any:
        return getattr(Pattern(pattern, flags), name)(*map(as_text, arguments), **options)

    return rule


def _of_path(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda path: call_each(function, path, returns=text_type(path) or str)


def _unpack(layout: Any, data: Any, /) -> tuple[Any, ...]:
    if is_traced(layout):
        refuse("it unpacks bytes by a format that the element gives")
    if not is_traced(data):
        return struct.unpack(layout, data)
    fields = struct.unpack(layout, bytes(struct.calcsize(layout)))
    if not 0 < len(fields) <= _MAX_UNROLLED:
        refuse("it unpacks many fields, where np.frombuffer would trace")
    return tuple(call_each(_field, layout, data, i, returns=type(x)) for i, x in enumerate(fields))


def _field(layout: str, data: bytes, index: int) -> Any:
    return struct.unpack(layout, data)[index]


_OF_VALUES: dict[Any, Callable[..., Any]] = {
    int: _int,
    float: _float,
    bool: _bool,
    len: _len,
    round: _round,
    isinstance: _isinstance,
    **{f: _called(f, str) for f in (str, repr, ascii, format, chr, hex, bin)},
    **{f: _called(f, str) for f in (unicodedata.normalize, unicodedata.category)},
    **{f: _called(f, int) for f in (ord, zlib.crc32, zlib.adler32, unicodedata.combining)},
    **{getattr(math, n): _to_integer(getattr(math, n), getattr(np, n)) for n in _ROUNDING},
    **{getattr(math, n): _of_floats(getattr(math, n), f) for n, f in _EXACT.items()},
    **{getattr(math, n): _called(getattr(math, n), float) for n in _OTHER_FLOATS},
    **{getattr(math, n): _called(getattr(math, n), int) for n in _OTHER_INTEGERS},
    **{function: _scaled(function) for function in (math.radians, math.degrees)},
    struct.unpack: _unpack,
    math.isclose: _called(math.isclose, bool),
    re.compile: Pattern,
    **{function: _of_path(function) for function in (os.path.basename, os.path.dirname)},
    **{getattr(re, n): _by_pattern(n) for n in "sub findall split search match fullmatch".split()},
}
RULES: dict[Any, Callable[..., Any]] = {
    **{function: merging(rule) for function, rule in _OF_VALUES.items()},
    # These may use up an iterator, and so can't be run once for each path.
    list: lambda items=(): listed(items),
    min: _extreme(min, operator.lt),
    max: _extreme(max, operator.gt),
    sum: _sum,
    any: _any_or_all(any),
    all: _any_or_all(all),
    sorted: _sorted,
    reversed: _reversed,
    map: _map,
    filter: _filter,
}
"""What a trace calls in place of each function."""
