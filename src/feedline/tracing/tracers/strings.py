"""The object that stands for a `str` or `bytes` in a trace."""

import functools
import operator
from collections.abc import Callable
from string import Formatter
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import emit, refuse
from feedline.tracing.ir.program import Form, Type
from feedline.tracing.primitives.arrow_shortcuts import join_parts
from feedline.tracing.primitives.comparisons import COMPARE_TEXT, COMPARISONS
from feedline.tracing.primitives.elementwise import retyped
from feedline.tracing.tracers.base import (
    Lazy,
    Traced,
    call_each,
    is_traced,
    kind_of,
    operand_of,
    resolved,
    resolving,
    wrap,
)
from feedline.tracing.tracers.mistakes import require_comparable, require_same_text

_SAME, _LIST, _TRIPLE = object(), object(), object()
_TESTS = "alnum alpha ascii decimal digit identifier lower numeric printable space title upper"
_EDITS = "lower upper casefold title capitalize swapcase replace translate expandtabs format"
_TRIMS = "strip lstrip rstrip removeprefix removesuffix zfill ljust rjust center"
METHODS: dict[str, Any] = {
    **dict.fromkeys([*_EDITS.split(), *_TRIMS.split(), "join", "format_map"], _SAME),
    **dict.fromkeys(["startswith", "endswith", *(f"is{name}" for name in _TESTS.split())], bool),
    **dict.fromkeys(["find", "rfind", "index", "rindex", "count"], int),
    **dict.fromkeys(["split", "rsplit", "splitlines"], _LIST),
    **dict.fromkeys(["partition", "rpartition"], _TRIPLE),
    "encode": bytes,
    "decode": str,
    "hex": str,
}
"""The string methods that can be traced, each with its result type."""


class String(Traced):
    __slots__ = ()

    @classmethod
    def _stands_for(cls, kind: Type) -> bool:
        return kind.is_text and kind.form is Form.PYTHON

    def _length(self, axis: int = 0) -> Any:
        return call_each(len, self, returns=int)

    def __getitem__(self, key: Any) -> Any:
        return subscript(self, key)

    def __contains__(self, part: Any) -> bool:
        return bool(contains(self, part))

    def __add__(self, other: Any) -> Any:
        return call_each(operator.add, self, other, returns=text_type(self))

    def __radd__(self, other: Any) -> Any:
        return call_each(operator.add, other, self, returns=text_type(self))

    def __mul__(self, count: Any) -> Any:
        return call_each(operator.mul, self, count, returns=text_type(self))

    __rmul__ = __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in COMPARISONS and method == "__call__":
            require_same_text(*inputs)
        refuse(f"it passes a string to np.{ufunc.__name__}")

    def __getattr__(self, name: str) -> Any:
        known = name in METHODS and hasattr(text_type(self), name)
        return functools.partial(call_method, name, self) if known else super().__getattr__(name)


def text_type(argument: Any) -> Any:
    """`str` or `bytes` for a string or its tracer, and otherwise `None`."""
    kind = kind_of(argument).dtype if isinstance(argument, String) else type(argument)
    return kind if kind in (str, bytes) else None


def subscript(text: Any, key: Any) -> Any:
    kind = text_type(text)
    if type(key) is slice and is_traced(key):
        return call_each(_sliced, text, key.start, key.stop, key.step, returns=kind)
    returns = kind if kind is str or type(key) is slice else int
    return call_each(operator.getitem, text, key, returns=returns)


def contains(text: Any, part: Any) -> Any:
    return call_each(operator.contains, text, part, returns=bool)


@resolving
def call_method(name: str, text: Any, /, *arguments: Any, **options: Any) -> Any:
    """Trace a method of a string. The string and any argument may be a tracer."""
    if (kind := text_type(text)) is None:
        refuse(f"it calls .{name} of a string on something else")
    if name == "join":
        return _joined(text, *arguments, **options)
    if name == "format_map":
        return _formatted_by_name(text, *arguments, **options)
    if name == "format" and (parts := _parts_of(text, arguments, options)):
        return _joined("", parts)
    function, returns = getattr(kind, name), METHODS[name]
    if is_traced(*options.values()):
        function = functools.partial(call_with_keywords, function, tuple(options))
        arguments = (*arguments, *options.values())
    elif options:
        function = functools.partial(function, **options)
    if returns is _TRIPLE:
        return tuple(call_each(function, text, *arguments, returns=Type.python(kind).listed(3)))
    returns = {_SAME: kind, _LIST: Type.python(kind).listed()}.get(returns, returns)
    return call_each(function, text, *arguments, returns=returns)


def interpolated(template: Any, values: Any) -> Any:
    """`template % values`."""
    parts = values if isinstance(values, tuple) else (values,)
    return call_each(_interpolated, template, *parts, returns=text_type(template))


def _formatted_by_name(template: Any, fields: Any, /) -> Any:
    if not isinstance(fields, dict) or not all(type(name) is str for name in fields):
        refuse("it passes format_map something other than a dict of names")
    return call_method("format", template, **fields)


def _parts_of(template: Any, values: tuple[Any, ...], named: dict[str, Any]) -> list[Any] | None:
    """The strings that `template.format` would join, if the template is constant and simple."""
    if type(template) is not str or not is_traced(*values, *named.values()):
        return None
    pieces = list(Formatter().parse(template))
    fields = [(name, spec or "", how) for _, name, spec, how in pieces if name is not None]
    if not all((not x or x.isidentifier()) and "{" not in y and not how for x, y, how in fields):
        return None
    if sum(not name for name, _, _ in fields) > len(values):
        return None
    parts, positional = [], iter(values)
    for literal, name, spec, _ in pieces:
        parts += [literal] if literal else []
        if name is not None:
            value = named[name] if name else next(positional)
            is_as_it_is = not spec and text_type(value) is str
            parts.append(value if is_as_it_is else call_each(format, value, spec, returns=str))
    return parts


def _joined(separator: Any, parts: Any, /) -> Any:
    kind = text_type(separator)
    parts = parts.taken() if isinstance(parts, Lazy) else parts
    if isinstance(parts, Traced):
        if (items := kind_of(parts)).is_text and items.rank == 1:
            parts = wrap(retyped(parts._value, items.item.listed(items.shape[0])))
        return call_each(kind.join, separator, parts, returns=kind)
    return call_each(join_parts, separator, *parts, returns=kind)


def _interpolated(template: Any, *values: Any) -> Any:
    return template % values


def _sliced(text: Any, start: Any, stop: Any, step: Any) -> Any:
    return text[start:stop:step]


def call_with_keywords(function: Any, names: tuple[str, ...], *arguments: Any) -> Any:
    """Call a function, and pass the last of the arguments by these keywords."""
    first = len(arguments) - len(names)
    return function(*arguments[:first], **dict(zip(names, arguments[first:], strict=True)))


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: String, other: Any) -> Any:
        require_comparable(self, other := resolved(other))
        is_traced_list = isinstance(other, Traced) and kind_of(other).is_list
        if is_traced_list or isinstance(other, list | tuple):
            refuse("it compares a string with a list")
        return wrap(emit(COMPARE_TEXT, self._value, operand_of(other), function=function))

    return method


for _name, _function in zip(("eq", "ne", "lt", "le", "gt", "ge"), COMPARISONS, strict=True):
    setattr(String, f"__{_name}__", _comparison(_function))
