"""The base class of tracers, and the conversions between tracers and the IR's operands."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from feedline.data.components import name_of
from feedline.data.elements import object_array
from feedline.tracing.inspection.bytecode import unpacked_count
from feedline.tracing.ir.builder import current, emit, holds, refuse
from feedline.tracing.ir.program import Form, Type, Value, type_of
from feedline.tracing.primitives.arranging import STACK, common_shape
from feedline.tracing.primitives.branches import REQUIRE, CodePaths, Raises, decide
from feedline.tracing.primitives.calls import CALL
from feedline.tracing.primitives.elementwise import ELEMENTWISE, retyped
from feedline.tracing.primitives.indexing import LENGTH
from feedline.tracing.primitives.promotion import converted

MAX_UNROLLED = 1024


class ArrayView(NamedTuple):
    """How to read and write a view through the tracer whose memory it shares."""

    parent: Traced
    read: Callable[[Value], Value]
    write: Callable[[Value, Value], Value]
    """The parent's new value, given its old one and the view's new one."""


class Traced:
    """Behaves as the object that it stands for, or raises `UntraceableError`.

    The tracer's own attributes start with an underscore, so that user code can't hit one by
    mistake. All aliases of an array refer to one tracer, so they all see a change in place.
    """

    __slots__ = ("_frozen", "_held")

    def __init__(self, held: Value | ArrayView):
        self._held = held
        self._frozen = False
        """Whether changes in place are refused, since the trace can't follow some alias."""

    @classmethod
    def _stands_for(cls, kind: Type) -> bool:
        raise NotImplementedError

    @property
    def _value(self) -> Value:
        held = self._held
        return held if isinstance(held, Value) else held.read(held.parent._value)

    @property
    def _can_change(self) -> bool:
        held = self._held
        return isinstance(held, ArrayView) or held.type.form not in (Form.PYTHON, Form.SCALAR)

    @property
    def _root(self) -> Traced:
        return self if isinstance(self._held, Value) else self._held.parent._root

    def _change(self, value: Value) -> None:
        if self._root._frozen:
            refuse("it changes an array in place that may share its memory")
        if isinstance(held := self._held, Value):
            self._held = value
        else:
            held.parent._change(held.write(held.parent._value, value))

    def _length(self, axis: int = 0) -> Any:
        """The size of an axis: an `int`, or a tracer."""
        if not (shape := self._value.type.shape):
            refuse("it takes the length of a number")
        return wrap(emit(LENGTH, self._value, axis=axis)) if shape[axis] is None else shape[axis]

    def __len__(self) -> int:
        if not isinstance(length := self._length(), int):
            refuse("it needs a length that may differ between elements")
        return length

    def __iter__(self) -> Iterator[Any]:
        return self._items(sys._getframe(1))

    def _items(self, caller: FrameType) -> Iterator[Any]:
        if not isinstance(length := self._length(), int):
            if (count := unpacked_count(caller)) is None:
                refuse("it loops over something whose length may differ between elements")
            require(length == count)
            length = count
        if length > MAX_UNROLLED:
            refuse("it loops over a long array")
        return map(self.__getitem__, range(length))

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return bool(self._length() != 0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"it uses .{name}")


class Mixed:
    """Stands for a value whose type depends on the branch that a row took.

    Using it branches again, so that each row gets the arithmetic of the object that it has.
    """

    __slots__ = ("_flags", "_options")

    def __init__(self, flags: Sequence[Value], options: Sequence[Any]):
        self._flags = flags
        """For each option, a boolean value that is true for the rows that have that option."""
        self._options = options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(resolved(self), name)


class Lazy:
    """Stands for a one-shot iterator over a traced list, such as `map` returns."""

    def __init__(self, make: Callable[..., Traced], *arguments: Any):
        self._make: Callable[[], Traced] | None = functools.partial(make, *arguments)

    def taken(self) -> Any:
        make, self._make = self._make, None
        return refuse("it uses an iterator twice") if make is None else make()

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = self.taken()._items(sys._getframe(1))
        return items


class Sealed:
    """Stands for an object that the function captures. feedline's own code gets `_original`."""

    _original: Any

    def __repr__(self) -> str:
        return repr(self._original)


def wrap(operand: Any) -> Any:
    """The tracer of a value. A constant stands for itself."""
    if not isinstance(operand, Value):
        return operand
    return next(cls for cls in Traced.__subclasses__() if cls._stands_for(operand.type))(operand)


def is_traced(*arguments: Any) -> bool:
    """Whether any argument is a tracer, or a list, tuple or slice with one."""
    return any(
        isinstance(x, Traced | Mixed)
        or (type(x) in (list, tuple) and is_traced(*x))
        or (type(x) is slice and is_traced(x.start, x.stop, x.step))
        for x in arguments
    )


def options_of(argument: Any) -> Sequence[Any]:
    """The options of a `Mixed`, or else just the argument."""
    return argument._options if isinstance(argument, Mixed) else [argument]


def resolved(argument: Any) -> Any:
    """Fork the trace on a `Mixed`, and give this path's option. Other arguments pass unchanged."""
    if not isinstance(argument, Mixed):
        return argument
    *pairs, (_, last) = zip(argument._flags, argument._options, strict=True)
    return next((option for flag, option in pairs if decide(flag)), last)


def resolving(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with its arguments `resolved` first."""

    def call(*arguments: Any, **options: Any) -> Any:
        return function(*map(resolved, arguments), **{k: resolved(x) for k, x in options.items()})

    return functools.update_wrapper(call, function, ["__name__"], [])


def unsealed(argument: Any) -> Any:
    """An argument with real types and containers in place of their stand-ins."""
    argument = argument._original if isinstance(argument, Sealed) else argument
    if type(argument) is dict and len(argument) <= MAX_UNROLLED:
        return {key: unsealed(item) for key, item in argument.items()}
    if type(argument) in (list, tuple) and len(argument) <= MAX_UNROLLED:
        return type(argument)(map(unsealed, argument))
    return argument


def as_type(argument: Any, kind: Type) -> Any:
    """An operand with the dtype of `kind`, whichever of its options an argument is."""
    paths = CodePaths(lambda: converted(operand_of(argument), kind))
    return paths.join([kind], lambda index: [paths.results[index]])[0]


def resolved_items(items: Iterable[Any]) -> list[Any]:
    """Resolve each `Mixed` among the items that will form one array.

    The path forks once for each dtype that the array may have, and not once for each item.
    """
    items = [item if _is_numbers(item) else resolved(item) for item in items]
    if not any(isinstance(item, Mixed) for item in items) or not all(map(_is_numbers, items)):
        return list(map(resolved, items))
    present = [kind_of(item).dtype for item in items if not isinstance(item, Mixed)]
    flags: dict[np.dtype[Any], list[Value]] = {}
    for item in (item for item in items if isinstance(item, Mixed)):
        for flag, option in zip(item._flags, item._options, strict=True):
            flags.setdefault(kind_of(option).dtype, []).append(flag)
    widest_first = sorted(flags, key=lambda dtype: (dtype.kind in "fc", dtype.itemsize))[::-1]
    for dtype in widest_first:
        is_last_choice = not present and dtype == widest_first[-1]
        widens = not present or np.result_type(*present, dtype) != np.result_type(*present)
        if is_last_choice or (widens and decide(functools.reduce(_either, flags[dtype]))):
            present.append(dtype)
    common = np.result_type(*present)
    if common.kind == "f" and all(dtype.kind in "biu" for dtype in present):
        refuse("its branches give integers that no one type holds")
    return [resolved_as(item, common) for item in items]


def resolved_as(argument: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """As `resolved`, but without forking if the value goes into an array of a known `dtype`."""
    if dtype is None or not isinstance(argument, Mixed):
        return resolved(argument)
    pairs = zip(argument._flags, argument._options, strict=True)
    possible = [pair for pair in pairs if np.can_cast(kind_of(pair[1]).dtype, dtype)]
    if not possible:
        raise Raises  # No row takes this path.
    shape = common_shape([kind_of(option).shape for _, option in possible])
    return wrap(as_type(Mixed(*zip(*possible, strict=True)), Type.of(shape, dtype)))


def _is_numbers(argument: Any) -> bool:
    """Whether all options of the argument are numbers, or numeric arrays of one rank."""
    options = options_of(argument)
    if not all(isinstance(x, Traced | np.number) or type(x) in (bool, int, float) for x in options):
        return False
    kinds = list(map(kind_of, options))
    are_numbers = all(kind.kind in "biufc" and not kind.is_list for kind in kinds)
    return are_numbers and len({kind.rank for kind in kinds}) == 1


def _either(one: Value, other: Value) -> Value:
    return emit(ELEMENTWISE, one, other, function=np.logical_or)


def operand_of(argument: Any) -> Any:
    """An argument as the IR has it: a list is an array, and a tracer is its value."""
    argument = unsealed(resolved(argument))
    if isinstance(argument, Traced):
        return _as_array(argument._value)
    if type(argument) is slice:
        return slice(*map(operand_of, (argument.start, argument.stop, argument.step)))
    if type(argument) in (list, tuple) and is_traced(argument):
        items = list(map(operand_of, resolved_items(argument)))
        if any(isinstance(item, Value) for item in items):
            return emit(STACK, *items, axis=0)
        return np.array(items)
    if isinstance(argument, np.ndarray):
        current().permutes |= argument.ndim > 1 and not argument.flags.c_contiguous
        if not argument.flags.writeable:
            return argument.view(np.ndarray)
    if type(argument) in (list, tuple) and set(map(type, argument)) in ({str}, {bytes}):
        return object_array(argument)
    # A copy, since the function may go on to change an array that it made.
    return np.array(argument) if isinstance(argument, list | tuple | np.ndarray) else argument


def array_operand(argument: Any) -> Any:
    """As `operand_of`, for an argument that NumPy makes an array of."""
    argument = unsealed(resolved(argument))
    operand = operand_of(argument)
    is_traced_array = isinstance(argument, Traced) and kind_of(argument).form is Form.ARRAY
    is_array = is_traced_array or isinstance(argument, np.ndarray)
    if not is_array and isinstance(operand, Value) and operand.type.is_text:
        refuse("it makes an array of NumPy's strings")  # Those have a width, and lose a last NUL.
    return operand


def _as_array(value: Value) -> Value:
    if not value.type.is_list:
        return value
    # NumPy makes floats of an empty list.
    current().retypes |= not value.type.shape[0] and value.type.dtype != np.float64
    return retyped(value, value.type._replace(form=Form.ARRAY))


def setting_of(argument: Any) -> Any:
    """Convert an option, such as a shape, for the IR: tracers become values, lists stay lists."""
    argument = unsealed(resolved(argument))
    if type(argument) in (list, tuple):
        return type(argument)(map(setting_of, argument))
    if type(argument) is dict:
        return {name: setting_of(item) for name, item in argument.items()}
    if isinstance(argument, np.ndarray):
        return operand_of(argument)
    return argument._value if isinstance(argument, Traced) else argument


def call_each(
    function: Callable[..., Any], *arguments: Any, returns: type | Type, varies: bool = False
) -> Any:
    """Trace a call of a Python function for each row. With `varies`, its result type may vary."""
    kind = returns if isinstance(returns, Type) else Type.python(returns)
    arguments = tuple(map(resolved, arguments))
    if any(is_traced(x) and not isinstance(x, Traced) for x in arguments):
        refuse(f"it passes {name_of(function)} a list that it builds")
    if not is_traced(arguments):
        return function(*map(unsealed, arguments))
    operands = [x._value if isinstance(x, Traced) else _snapshot(x) for x in arguments]
    if holds((function, *operands), (Traced, Mixed, Lazy)):
        refuse(f"it passes {name_of(function)} part of the element within another argument")
    return wrap(emit(CALL, *operands, function=function, kind=kind, varies=varies))


def kind_of(argument: Any) -> Type:
    """The type of a tracer or a constant. For an operand of the IR, that is `type_of`."""
    return argument._value.type if isinstance(argument, Traced) else type_of(argument)


def require(condition: Any) -> None:
    """Refuse the rows for which a condition is false. They fall back to the user's function."""
    if isinstance(condition := resolved(condition), Traced):
        flag = retyped(condition._value, Type.python(bool))
        emit(REQUIRE, flag, expected=True, blind=True)
    elif not condition:
        raise Raises


def _snapshot(constant: Any) -> Any:
    """A constant argument as it is now, since the function may go on to change a container."""
    if isinstance(constant, Sealed):
        return constant._original
    return constant.copy() if isinstance(constant, dict | list | set) else constant


def _refusal(reason: str) -> Callable[..., NoReturn]:
    return lambda self, *arguments, **options: refuse(reason)


_REFUSALS = {
    "it needs a value as a Python number": ["index", "int", "float", "complex"],
    "it formats a value as text": ["str", "repr", "format", "bytes"],
    "it uses a value as a key": ["hash"],
    "it hands a value to NumPy in a way that has no rule": ["array"],
}
for _reason, _names in _REFUSALS.items():
    for _name in _names:
        setattr(Traced, f"__{_name}__", _refusal(_reason))
        setattr(Mixed, f"__{_name}__", _refusal(_reason))
