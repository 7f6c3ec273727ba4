"""The NumPy and builtin functions that a pure function may use, and their tracing rules."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.tracing import indexing, reductions
from feedline.tracing.ir import Form, Primitive, UntraceableError, Value
from feedline.tracing.tracer import (
    FUNCTION_RULES,
    Tracer,
    cast,
    elementwise,
    graph_of,
    operands_of,
    reduction,
)


def _join(primitive: Primitive, arrays: Sequence[Any], axis: int = 0) -> Tracer:
    graph = graph_of([arrays])
    assert graph is not None
    return Tracer(graph, graph.emit(primitive, *operands_of(graph, list(arrays)), axis=axis))


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise UntraceableError("it asks np.where for indices")
    return elementwise(np.where, condition, *choices)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (a_min, a_max) if min is None and max is None else (min, max)
    if low is None:
        return elementwise(_clip_above, a, high)
    return elementwise(_clip_below, a, low) if high is None else elementwise(np.clip, a, low, high)


def _clip_above(values: Any, high: Any) -> Any:
    return np.clip(values, None, high)


def _clip_below(values: Any, low: Any) -> Any:
    return np.clip(values, low, None)


def _with_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule of an elementwise function of one array, whose other arguments are constants."""

    def rule(tracer: Tracer, *arguments: Any, **options: Any) -> Any:
        if graph_of([*arguments, *options.values()]) or options.keys() & {"out", "copy"}:
            raise UntraceableError(f"it passes np.{function.__name__} an option that has no rule")
        bound = functools.wraps(function)(lambda values: function(values, *arguments, **options))
        return elementwise(bound, tracer)

    return rule


_RULES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.stack: functools.partial(_join, indexing.STACK),
    np.concatenate: functools.partial(_join, indexing.CONCATENATE),
    np.where: _where,
    np.clip: _clip,
    np.round: lambda a, decimals=0: _with_options(np.round)(a, decimals),
    np.nan_to_num: lambda x, **options: _with_options(np.nan_to_num)(x, **options),
    **{function: functools.partial(reduction, function) for function in reductions.REDUCTIONS},
}


FUNCTION_RULES.update(_RULES)


def _converted(values: Any, dtype: Any, form: Form) -> Tracer:
    graph = graph_of([values])
    assert graph is not None
    (value,) = operands_of(graph, [values])
    assert isinstance(value, Value)
    if dtype is None:
        dtype = value.type.dtype
    elif not isinstance(values, Tracer):
        # NumPy converts each item straight to `dtype`, not by way of the items' common type.
        items = [_array(item, dtype) for item in values]
        if np.dtype(dtype).kind in "iu" and not np.can_cast(value.type.dtype, dtype):
            raise UntraceableError("it narrows a list of numbers to integers")
        return _join(indexing.STACK, items)
    return cast(Tracer(graph, value), dtype, form)


def _array(values: Any, dtype: Any = None) -> Any:
    if graph_of([values]) is None:
        return np.array(values, dtype)
    return _converted(values, dtype, Form.ARRAY)


def _asarray(values: Any, dtype: Any = None) -> Any:
    if graph_of([values]) is None:
        return np.asarray(values, dtype)
    if isinstance(values, Tracer) and values._value.type.form is Form.ARRAY:
        return values.astype(values.dtype if dtype is None else dtype, copy=False)
    return _converted(values, dtype, Form.ARRAY)


class _ScalarType:
    """Stands in for a type such as `np.float32`, both as a dtype and as a function."""

    def __init__(self, scalar_type: type[np.generic]):
        self.dtype = np.dtype(scalar_type)

    def __call__(self, value: Any) -> Any:
        if graph_of([value]) is None:
            return self.dtype.type(value)
        if isinstance(value, Tracer) and value._value.type.form is Form.ARRAY:
            array = _asarray(value, self.dtype)
            return array if array.ndim else array[()]
        return _converted(value, self.dtype, Form.SCALAR)

    def __eq__(self, other: object) -> bool:
        return bool(self.dtype.type == other)

    def __hash__(self) -> int:
        return hash(self.dtype.type)


_HARMLESS = (
    *(abs, all, any, bool, bytes, complex, dict, divmod, enumerate, float, int, len, list, map),
    *(max, min, pow, range, reversed, round, slice, sorted, str, sum, tuple, zip),
    *(np.arange, np.datetime64, np.dtype, np.eye, np.finfo, np.full, np.iinfo, np.linspace),
    *(np.ones, np.timedelta64, np.zeros, functools.reduce, operator.itemgetter),
    *(function for function in vars(math).values() if callable(function)),
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "getitem")),
    *FUNCTION_RULES,
)
_STAND_INS: dict[int, Any] = {
    **{id(function): function for function in _HARMLESS},
    **{id(t): _ScalarType(t) for t in np.sctypeDict.values() if np.dtype(t).kind in "biufc"},
    id(np.array): _array,
    id(np.asarray): _asarray,
}
_CONSTANT_CLASSES: set[type] = {operator.itemgetter}


def allow(function: Callable[..., Any], traced: Callable[..., Any]) -> None:
    """Let pure functions use one of feedline's. A trace calls `traced` in its place."""
    _STAND_INS[id(function)] = traced


def allow_constants(cls: type) -> None:
    """Let pure functions make and use instances of a class of feedline's, which never change."""
    allow(cls, cls)
    _CONSTANT_CLASSES.add(cls)


def stand_in(value: Any) -> Any | None:
    """What a traced function calls in place of `value`, or `None` if that is not allowed.

    Most functions stand for themselves: given a tracer, they come back to it or fail.
    """
    if isinstance(value, np.ufunc):
        calls_python = all("O" in signature for signature in value.types)
        return None if calls_python else value
    if isinstance(value, type) and issubclass(value, Exception) and value.__module__ == "builtins":
        return value
    return value if type(value) in _CONSTANT_CLASSES else _STAND_INS.get(id(value))
