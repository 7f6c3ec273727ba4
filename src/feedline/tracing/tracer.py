"""The object that stands for a leaf while a function is traced, and records what is done to it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline.tracing import indexing, reductions
from feedline.tracing.comparisons import COMPARE_TEXT, COMPARISONS, text_kind
from feedline.tracing.elementwise import CAST, ELEMENTWISE
from feedline.tracing.ir import Form, Graph, UntraceableError, Value, example_of, shape_of

_MAX_UNROLLED = 1024

FUNCTION_RULES: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For each NumPy function that can be traced, a function with its signature that takes tracers."""

_METHODS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("sum", "prod", "mean", "std", "var", "min", "max", "any", "all"),
        *("argmin", "argmax", "cumsum", "cumprod", "clip", "round"),
    )
}
_UFUNC_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.minimum: np.min,
    np.maximum: np.max,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


class Tracer:
    """Behaves as the array, scalar or string it stands for, or raises `UntraceableError`."""

    __slots__ = ("_aliased", "_graph", "_value")

    def __init__(self, graph: Graph, value: Value):
        self._graph = graph
        self._value = value
        self._aliased = False  # Whether another tracer stands for a view of the same memory.

    @property
    def dtype(self) -> Any:
        return self._numpy_example().dtype

    @property
    def ndim(self) -> int:
        return int(self._numpy_example().ndim)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._size(axis) for axis in range(self.ndim))

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=int))

    def astype(self, dtype: Any, *, copy: bool = True) -> Tracer:
        if self.dtype == np.dtype(dtype) and not copy:
            return self
        return cast(self, dtype, self._value.type.form)

    def copy(self) -> Tracer:
        return self.astype(self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _METHODS:
            self._refuse(f"it uses .{name}")
        self._numpy_example()
        return functools.partial(_METHODS[name], self)

    def __len__(self) -> int:
        return self._size(0)

    def __iter__(self) -> Iterator[Tracer]:
        if len(self) > _MAX_UNROLLED:
            self._refuse("it loops over a long array")
        return iter([self[index] for index in range(len(self))])

    def __getitem__(self, key: Any) -> Tracer:
        items = operands_of(self._graph, key if type(key) is tuple else (key,))
        result = Tracer(self._graph, indexing.index(self._graph, self._value, items))
        if result._value.type.form is Form.ARRAY:
            self._aliased = result._aliased = True
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in _UFUNC_REDUCTIONS and self.ndim:
            return _UFUNC_REDUCTIONS[ufunc](*inputs, **{"axis": 0, **options})
        if method != "__call__" or ufunc.signature is not None:
            self._refuse(f"it uses np.{ufunc.__name__}{'' if ufunc.signature else f'.{method}'}")
        for name in options:
            self._refuse(f"it passes {name}= to np.{ufunc.__name__}")
        return elementwise(ufunc, *inputs)

    def __array_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any, options: Any
    ) -> Any:
        if function not in FUNCTION_RULES:
            self._refuse(f"it uses np.{function.__name__}")
        return FUNCTION_RULES[function](*arguments, **options)

    def _refuse(self, reason: str) -> NoReturn:
        # Recorded as well as raised, since NumPy swallows some errors and tries another way.
        self._graph.refusal = self._graph.refusal or UntraceableError(reason)
        raise self._graph.refusal

    def _numpy_example(self) -> Any:
        if self._value.type.form is Form.PYTHON or self._value.type.is_text:
            self._refuse("it treats text or a Python number as an array")
        return self._value.type.example()

    def _size(self, axis: int) -> int:
        shape = self._value.type.shape
        size = shape[axis] if shape else None
        if size is None:
            self._refuse("it needs a length that may differ between elements")
        return size


class CapturedArray(np.ndarray[Any, Any]):
    """An array from outside the function, which a tracer may index."""

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if (graph := graph_of(items)) is None:
            return super().__getitem__(key)
        (table,) = operands_of(graph, [self])
        result = Tracer(graph, indexing.index(graph, table, operands_of(graph, items)))
        result._aliased = True  # A row of it would be a view, through which it could be changed.
        return result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(CapturedArray)


def graph_of(operands: Sequence[Any]) -> Graph | None:
    """The graph of the first tracer among the operands, or in lists of them."""
    for operand in operands:
        if isinstance(operand, Tracer):
            return operand._graph
        if type(operand) in (list, tuple) and (graph := graph_of(operand)):
            return graph
    return None


def operands_of(graph: Graph, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Arguments as the IR has them: a list is an array, and a tracer is its value."""

    def convert(argument: Any) -> Any:
        if isinstance(argument, Tracer):
            return argument._value
        if type(argument) in (list, tuple) and graph_of(argument):
            return graph.emit(indexing.STACK, *operands_of(graph, argument), axis=0)
        if isinstance(argument, CapturedArray) and not argument.flags.writeable:
            return argument.view(np.ndarray)
        # A copy, since the function may go on to change an array that it made.
        return np.array(argument) if isinstance(argument, list | tuple | np.ndarray) else argument

    return tuple(map(convert, arguments))


def elementwise(function: Callable[..., Any], *arguments: Any, spelling: Any = None) -> Any:
    graph = graph_of(arguments)
    assert graph is not None
    operands = operands_of(graph, arguments)
    if spelling is not None and function in COMPARISONS and any(map(text_kind, operands)):
        return Tracer(graph, graph.emit(COMPARE_TEXT, *operands, function=function))
    emit = functools.partial(graph.emit, ELEMENTWISE, *operands, function=function)
    if (results := getattr(function, "nout", 1)) > 1:
        return tuple(Tracer(graph, emit(spelling=spelling, output=i)) for i in range(results))
    return Tracer(graph, emit(spelling=spelling))


def cast(tracer: Tracer, dtype: Any, form: Form) -> Tracer:
    graph, value = tracer._graph, tracer._value
    exact = value.type.form is Form.PYTHON
    return Tracer(graph, graph.emit(CAST, value, dtype=np.dtype(dtype), form=form, exact=exact))


def reduction(function: Callable[..., Any], tracer: Tracer, *arguments: Any, **options: Any) -> Any:
    options |= zip(reductions.REDUCTIONS[function][: len(arguments)], arguments, strict=True)
    if not isinstance(tracer, Tracer) or graph_of(list(options.values())):
        raise UntraceableError(f"it passes part of the element as an option of {function.__name__}")
    graph = tracer._graph
    return Tracer(graph, reductions.reduce(graph, function, tracer._value, **options))


def _operator(spelling: Any, function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *others: Any) -> Any:
        # With a scalar, a list is repeated, or compared as a whole. Only arrays convert it.
        if self._value.type.form is not Form.ARRAY and any(
            isinstance(other, list | tuple) for other in others
        ):
            self._refuse("it combines a scalar with a list")
        arguments = (*others, self) if reflected else (self, *others)
        return elementwise(function, *arguments, spelling=spelling)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Tracer, other: Any) -> Any:
        result, before = getattr(self, f"__{name}__")(other), self._value.type
        if before.form is not Form.ARRAY:
            return result
        (operand,) = operands_of(self._graph, [other])
        if self._aliased or result._value.type.shape != before.shape or None in shape_of(operand):
            self._refuse("it changes an array in place that has views, or may be too short")
        if not np.can_cast(example_of(result._value).dtype, before.dtype, "same_kind"):
            self._refuse("it changes an array in place to values of another kind")
        # Every name for this array is a name for this tracer, so they all see the change.
        self._value = cast(result, before.dtype, Form.ARRAY)._value
        return self

    return method


def _refusal(reason: str) -> Callable[..., NoReturn]:
    return lambda self, *arguments, **options: self._refuse(reason)


def _define_operators() -> None:
    arithmetic = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "truediv": np.true_divide,
        "floordiv": np.floor_divide,
        "mod": np.remainder,
        "pow": operator.pow,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "lshift": np.left_shift,
        "rshift": np.right_shift,
    }
    others = {
        **dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), COMPARISONS, strict=True)),
        "neg": np.negative,
        "pos": np.positive,
        "abs": np.absolute,
        "invert": np.invert,
    }
    refusals = {
        "it branches on a value (if, and, or, not, in, min, max)": ["bool", "contains"],
        "it needs a value as a Python number": ["index", "int", "float", "complex", "round"],
        "it formats a value as text": ["str", "repr", "format", "bytes"],
        "it uses a value as a key": ["hash"],
        "it assigns to part of an array": ["setitem"],
        "it multiplies matrices": ["matmul", "rmatmul"],
        "it hands a value to NumPy in a way that has no rule": ["array"],
    }
    methods = {
        "divmod": _operator(divmod, np.divmod),
        "rdivmod": _operator(divmod, np.divmod, True),
    }
    for name, function in (arithmetic | others).items():
        spelling = getattr(operator, f"__{name}__")
        methods[name] = _operator(spelling, function)
        if name in arithmetic:
            methods[f"r{name}"] = _operator(spelling, function, reflected=True)
            methods[f"i{name}"] = _in_place(name)
    for reason, names in refusals.items():
        methods |= dict.fromkeys(names, _refusal(reason))
    for name, method in methods.items():
        setattr(Tracer, f"__{name}__", method)


_define_operators()
