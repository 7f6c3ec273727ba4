"""Calls that a trace holds as one step, and the tracer of a result whose type is not known."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from feedline.data import nest
from feedline.data.column import Column
from feedline.data.components import name_of
from feedline.tracing.inspection.attributes import CONSTANTS, is_constant, is_plain_record
from feedline.tracing.ir.builder import emit, refuse
from feedline.tracing.ir.program import Form, Primitive, Type, Value
from feedline.tracing.primitives.branches import PICK
from feedline.tracing.primitives.opaque_calls import OBJECT, OPAQUE_CALL, to_column
from feedline.tracing.tracers.base import Sealed, Traced, resolved, wrap
from feedline.tracing.tracers.strings import METHODS, String, call_with_keywords


class Opaque(String):
    """Stands for an object of any class but `NoneType`, such as `json.loads` returns.

    What the function does with the object gives it a type: `int(x)` is an integer, and `x.strip()`
    needs a string. Any other use, such as returning it, asks for `_value` and ends the trace.
    As a subclass of `String`, it is asked first in `text + x` and `text == x`.
    """

    __slots__ = ("_origin",)
    _is_any = True
    """Whether the object may be of any class, such as an array, whose `<` gives no `bool`."""

    def __init__(self, held: Value, origin: str):
        super().__init__(held)
        self._origin = origin
        """The part of a refusal that says where the object is from, and how to give it a type."""

    @property
    def _value(self) -> NoReturn:
        refuse(f"it needs the type of {self._origin}")

    def _length(self, axis: int = 0) -> Any:
        return call_opaque(len, self, returns=int)

    def __bool__(self) -> bool:
        return bool(call_opaque(bool, self, returns=bool))

    def __contains__(self, item: Any) -> bool:
        return bool(call_opaque(operator.contains, self, item, returns=bool))

    def __getitem__(self, key: Any) -> Opaque:
        return Opaque(object_from(operator.getitem, self, key), self._origin)

    def get(self, *arguments: Any) -> Opaque:
        return Opaque(object_from(_get, self, *arguments), self._origin)

    def __add__(self, other: Any) -> Any:
        return self._beside(other) + as_text(other)

    def __radd__(self, other: Any) -> Any:
        return as_text(other) + self._beside(other)

    def _beside(self, other: Any) -> Any:
        """This object as a string, if it is being added to one."""
        is_text = isinstance(other, str | String) and not isinstance(other, Opaque)
        return as_text(self) if is_text else self._value

    def __getattr__(self, name: str) -> Any:
        if name in METHODS and hasattr(str, name):
            return getattr(as_text(self), name)
        return Traced.__getattr__(self, name)


def as_text(argument: Any) -> Any:
    """Treat an `Opaque` as a `str`, and refuse the rows where it is none. Others pass unchanged."""
    if not isinstance(argument := resolved(argument), Opaque):
        return argument
    return call_opaque(_itself, argument, returns=str, varies=True)


class _Slot(NamedTuple):
    """The place of a traced value among a call's arguments."""

    operand: int


class _Container(NamedTuple):
    """A list, or one level of a nest, that may hold slots."""

    structure: nest.Structure | None
    items: tuple[Any, ...]


class Arguments(NamedTuple):
    """A call's arguments, with a slot for each traced value in them."""

    names: tuple[str, ...]
    """The keywords, which belong to the last of `parts`."""
    parts: tuple[Any, ...]

    @classmethod
    def of(cls, positional: Sequence[Any], keywords: dict[str, Any]) -> tuple[Arguments, list[Any]]:
        """The arguments, and the tracer for each of their slots."""
        tracers: list[Any] = []
        parts = tuple(_template(x, tracers) for x in (*positional, *keywords.values()))
        return cls(tuple(keywords), parts), tracers

    @property
    def has_mutable_constants(self) -> bool:
        return any(map(_is_mutable, self.parts))

    def call_each(self, function: Any, slots: Sequence[list[Any]]) -> Iterator[Any]:
        """Lazily call a function for each row, given the objects of each slot."""
        rows = (_filled(part, slots) for part in self.parts)
        if self.names:
            function = functools.partial(call_with_keywords, function, self.names)
        return map(function, *rows)

    def call_once(self, function: Any, slots: Sequence[list[Any]]) -> Any:
        """Call a function with a list in the place of each argument."""
        lists = (list(itertools.islice(_filled(part, slots), len(slots[0]))) for part in self.parts)
        return call_with_keywords(function, self.names, *lists)

    def call_plainly(self, function: Any) -> Any:
        """Call a function, if the arguments have no slots."""
        values = (next(_filled(part, ())) for part in self.parts)
        return call_with_keywords(function, self.names, *values)


def _template(argument: Any, tracers: list[Any]) -> Any:
    if isinstance(argument := resolved(argument), Traced):
        kind = value_of(argument).type
        if kind.form is Form.ARRAY and not kind.rank:
            refuse("it passes on an array that has no axes")
        tracers.append(argument)
        return _Slot(len(tracers) - 1)
    if isinstance(argument, Sealed):
        argument = argument._original
        if not isinstance(argument, dict | list | tuple | set | frozenset):
            return argument
        values = argument.values() if isinstance(argument, dict) else ()
        if CONSTANTS.issuperset(map(type, itertools.chain(argument, values))):
            return argument  # A table that the function captures may be large.
    if is_constant(argument) or (type(argument) is type and argument in CONSTANTS):
        return argument
    if isinstance(argument, np.ndarray):
        # A copy, since the function may go on to change an array that it made.
        return np.array(argument) if argument.flags.writeable else np.asarray(argument)
    if type(argument) is set and is_constant(tuple(argument)):
        return argument.copy()
    if type(argument) is list:
        return _Container(None, tuple(_template(item, tracers) for item in argument))
    structure = nest.outermost_of(argument)
    is_nest = structure.kind is type(argument) and is_plain_nest(structure)
    if not (is_nest and is_constant(structure.keys)):
        refuse("it passes on an object that is neither data nor a constant")
    items = structure.children_of(argument)
    return _Container(structure, tuple(_template(item, tracers) for item in items))


def _is_mutable(part: Any) -> bool:
    if type(part) is _Container:
        return part.structure is None or any(map(_is_mutable, part.items))
    return not (type(part) is _Slot or is_constant(part))


def _filled(part: Any, slots: Sequence[list[Any]]) -> Iterator[Any]:
    """A part of the arguments, for each row. It is endless if it holds no slot."""
    if type(part) is _Slot:
        return iter(slots[part.operand])
    if type(part) is not _Container:
        return itertools.repeat(part)
    items = [_filled(item, slots) for item in part.items]
    rows = zip(*items, strict=False) if items else itertools.repeat(())
    if part.structure is None:
        return map(list, rows)
    if part.structure.kind is dict:
        return map(dict, map(zip, itertools.repeat(part.structure.keys), rows))
    return map(part.structure.build, rows)


def is_plain_nest(structure: nest.Structure) -> bool:
    """Whether a nest's containers have no code of the user's."""
    return all(kind in (tuple, dict) or is_plain_record(kind) for kind in structure.kinds())


def value_of(tracer: Any) -> Value:
    value = tracer._held if isinstance(tracer, Opaque) else tracer._value
    assert isinstance(value, Value)
    return value


def emit_call(
    primitive: Primitive,
    function: Callable[..., list[Column]],
    operands: Sequence[Value],
    kinds: Sequence[Type],
    *,
    row_bytes: int = 0,
    varies: bool = False,
    is_guessed: bool = False,
) -> list[Value]:
    """Add an opaque or batched call to the trace, and give a value for each of its results."""
    flags = {"row_bytes": row_bytes, "varies": varies, "is_guessed": is_guessed}
    step = emit(primitive, *operands, function=function, **flags)
    return [emit(PICK, step, index=index, kind=kind) for index, kind in enumerate(kinds)]


def call_opaque(
    function: Callable[..., Any], *arguments: Any, returns: type, varies: bool = False
) -> Any:
    """Trace a call for each row. Its arguments may be nests, and may hold `Opaque`s.

    With `varies`, the result type is only a guess.
    """
    template, tracers = Arguments.of(arguments, {})
    if not tracers:
        return template.call_plainly(function)
    return wrap(_each_row(function, template, tracers, Type.python(returns), varies))


def object_from(function: Callable[..., Any], *arguments: Any, may_be_none: bool = True) -> Value:
    """As `call_opaque`, for a result of any class. Gives the value that an `Opaque` holds."""
    template, tracers = Arguments.of(arguments, {})
    if not tracers:
        refuse(f"it calls {name_of(function)} on constants")
    return _each_row(function, template, tracers, OBJECT, may_be_none)


def _each_row(
    function: Any, arguments: Arguments, tracers: list[Any], kind: Type, varies: bool
) -> Value:
    call = functools.partial(_column_of_calls, function, arguments, kind)
    operands = list(map(value_of, tracers))
    is_guessed = varies and kind is not OBJECT
    return emit_call(OPAQUE_CALL, call, operands, [kind], varies=varies, is_guessed=is_guessed)[0]


def _column_of_calls(function: Any, arguments: Arguments, kind: Type, *slots: Any) -> list[Column]:
    return [to_column(list(arguments.call_each(function, slots)), kind)]


def _itself(value: Any) -> Any:
    return value


def _get(mapping: Any, *arguments: Any) -> Any:
    return mapping.get(*arguments)


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: call_opaque(function, self, other, returns=bool, varies=self._is_any)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Opaque, f"__{_name}__", _comparison(getattr(operator, _name)))
