"""The object that stands for a number or an array in a trace, and records what is done to it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tracing.inspection.bytecode import is_assigning_in_place
from feedline.tracing.ir.builder import current, emit, refuse, tracing
from feedline.tracing.ir.program import Form, Type, example_of, shape_of, type_of
from feedline.tracing.primitives import indexing
from feedline.tracing.primitives.arranging import FLAT_VALUES, REPEAT, RESHAPE
from feedline.tracing.primitives.assigning import assigned
from feedline.tracing.primitives.branches import decide
from feedline.tracing.primitives.comparisons import COMPARE_TEXT, COMPARISONS, text_kind
from feedline.tracing.primitives.elementwise import ELEMENTWISE, as_value, cast, retyped
from feedline.tracing.primitives.linear import ALONG
from feedline.tracing.primitives.python_numbers import ARITHMETIC, is_python_number
from feedline.tracing.tracers.base import (
    ArrayView,
    Traced,
    call_each,
    is_traced,
    kind_of,
    operand_of,
    require,
    resolved,
    resolving,
    unsealed,
    wrap,
)
from feedline.tracing.tracers.clock import without_clock
from feedline.tracing.tracers.mistakes import require_no_list_mistake, require_same_text

FUNCTION_RULES: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For each NumPy function that can be traced, a function with its signature that takes tracers."""

_METHODS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in """sum prod mean std var min max any all dot take argmin argmax nonzero argsort
    cumsum cumprod round ravel squeeze swapaxes repeat diagonal""".split()
}
_UFUNC_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.minimum: np.min,
    np.maximum: np.max,
    np.logical_or: np.any,
    np.logical_and: np.all,
}
_BOOLEAN = Type.python(bool)
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}


class Tracer(Traced):
    """Stands for an array, one of NumPy's scalars, or one of Python's numbers."""

    __slots__ = ()

    @classmethod
    def _stands_for(cls, kind: Type) -> bool:
        return not kind.is_list and not (kind.is_text and kind.form is Form.PYTHON)

    @property
    def dtype(self) -> Any:
        kind = self._value.type
        return (kind.example() if kind.ragged_rank else self._numpy_example()).dtype

    @property
    def ndim(self) -> int:
        return int(self._numpy_example().ndim)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._length, range(self.ndim)))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def flat_values(self) -> Any:
        if not self._value.type.ragged_rank:
            refuse("it uses .flat_values of something that is no Ragged")
        values = wrap(emit(FLAT_VALUES, self._value))
        self._root._frozen = values._frozen = True  # They share their memory.
        return values

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        if self.dtype == np.dtype(dtype) and not copy:
            return self
        if np.dtype(dtype).kind == "U":
            refuse("it uses astype(str), where str(x) or [str(x) for x in vector] would trace")
        return wrap(cast(self._value, dtype, self._value.type.form))

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        self._numpy_example()
        return np.clip(self, min, max, out)

    def copy(self) -> Tracer:
        self._numpy_example()
        return Tracer(self._value)

    def reshape(self, *shape: Any) -> Any:
        self._numpy_example()
        return FUNCTION_RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        self._numpy_example()
        return np.transpose(self, (axes[0] if len(axes) == 1 else axes) or None)

    def flatten(self) -> Any:
        self._numpy_example()
        return wrap(emit(RESHAPE, self._value, shape=(-1,)))

    def item(self) -> Any:
        return self._only_item().tolist()

    def tolist(self) -> Any:
        kind = self._value.type
        if kind.rank > 1:
            return [row.tolist() for row in self]
        if self.dtype.kind not in (*_PYTHON_TYPES, "O") or self.dtype == np.longdouble:
            refuse(f"it turns {kind} into Python's objects")
        value, item = self._value, Type.python(_PYTHON_TYPES.get(kind.kind, kind.dtype))
        if not kind.is_text:
            value = cast(value, item.dtype, Form.PYTHON, checked=True)
        return wrap(retyped(value, item.listed(kind.shape[0]) if kind.rank else item))

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            return super().__getattr__(name)
        getattr(self._numpy_example(), name)  # NumPy's scalars lack a few of an array's methods.
        return functools.partial(_METHODS[name], self)

    def __bool__(self) -> bool:
        value = self._only_item()._value
        if value.type.kind not in "biufc":
            refuse(f"it branches on {value.type}")
        return decide(value if value.type == _BOOLEAN else cast(value, bool, Form.PYTHON))

    def __contains__(self, item: Any) -> bool:
        if self._value.type.form is not Form.ARRAY:
            refuse("it looks for an item in a number")
        return bool(np.any(self == item))

    def __getitem__(self, key: Any) -> Any:
        items = _key_of(key)
        result = wrap(indexing.index(self._value, items))
        if kind_of(result).form is not Form.ARRAY or not indexing.gives_view(items):
            return result
        read = functools.partial(indexing.index, key=items)
        view = ArrayView(self, read, lambda whole, part: assigned(whole, items, part))
        return Tracer(view)

    def __setitem__(self, key: Any, new: Any) -> None:
        if self._value.type.form is not Form.ARRAY:
            refuse("it assigns to part of a scalar")
        items, operand = _key_of(key), operand_of(new)
        # `x[:3] += 1` has changed the view already when it assigns that view to itself.
        if not (indexing.gives_view(items) and operand is indexing.peek(self._value, items)):
            self._change(assigned(self._value, items, operand))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in _UFUNC_REDUCTIONS and self.ndim:
            return _UFUNC_REDUCTIONS[ufunc](*inputs, **{"axis": 0, **options})
        if method == "accumulate" and ufunc in (np.minimum, np.maximum) and not options:
            running = emit(ALONG, self._value, function=ufunc.accumulate, axis=0, options={})
            return Tracer(running)
        if method != "__call__" or (ufunc.signature is not None and ufunc is not np.matmul):
            refuse(f"it uses np.{ufunc.__name__}{'' if ufunc.signature else f'.{method}'}")
        if options.keys() == {"out"} and ufunc.nout == 1 and not ufunc.signature:
            return stored_in(options["out"][0], elementwise(ufunc, *inputs), *inputs)
        if options:
            refuse(f"it passes {next(iter(options))}= to np.{ufunc.__name__}")
        return FUNCTION_RULES[ufunc](*inputs) if ufunc.signature else elementwise(ufunc, *inputs)

    def __array_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any, options: Any
    ) -> Any:
        if function not in FUNCTION_RULES:
            refuse(f"it uses np.{function.__name__}")
        return resolving(FUNCTION_RULES[function])(*arguments, **options)

    def _numpy_example(self) -> Any:
        """An example of the value. Refuses what lacks an array's attributes."""
        if self._value.type.ragged_rank:
            refuse("it treats a Ragged as an array")
        if self._value.type.form is Form.PYTHON:
            refuse("it treats a Python number as an array")
        return self._value.type.example()

    def _only_item(self) -> Any:
        if not (rank := self._value.type.rank):
            return self
        if self._value.type.size != 1:
            refuse("it takes an array for one value")
        require(self.size == 1)
        return self[(0,) * rank]


class CapturedArray(np.ndarray[Any, Any]):
    """An array from outside the function, which a tracer may index."""

    def __getitem__(self, key: Any) -> Any:
        if not is_traced(key):
            return super().__getitem__(key)
        items = _key_of(key)
        result = wrap(indexing.index(operand := operand_of(self), items))
        if self.flags.writeable and kind_of(result).rank:
            current().viewed.append((self, operand))
        result._frozen = indexing.gives_view(items)
        return result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(CapturedArray)

    def __setitem__(self, key: Any, new: Any) -> None:
        super().__setitem__(key, new)
        without_clock(self, new)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return without_clock(super().astype(*arguments, **options), self)

    def resize(self, *arguments: Any, **options: Any) -> None:
        refuse("it uses .resize")

    def copy(self, order: Any = "C") -> Any:
        return made(np.array(self, order=order))


def made(array: Any) -> Any:
    """Wrap an array that the function creates. In a rewritten function it becomes a tracer."""
    builder = tracing()
    if builder is not None and builder.rewritten and array.dtype.kind in "biufc":
        return Tracer(as_value(np.array(array)))
    return array.view(CapturedArray)


def elementwise(function: Callable[..., Any], *arguments: Any, spelling: Any = None) -> Any:
    """Trace an elementwise function. `spelling` is the Python operator, if one was used."""
    if function in COMPARISONS:
        require_same_text(*map(resolved, arguments))
    operands = list(map(operand_of, arguments))
    if spelling is not None and function in COMPARISONS and any(map(text_kind, operands)):
        return wrap(emit(COMPARE_TEXT, *operands, function=function))
    if spelling is not None and _are_complex_scalars(operands):
        refuse("it computes with complex scalars")  # They round and compare NaN unlike arrays.
    if function is operator.pow and all(map(_is_scalar, operands)):
        kind = kind_of(function(*map(example_of, operands)))
        # Arrays have a power of their own, which rounds differently.
        if kind.kind in "fc":
            # Python gives a complex number for a root of a negative one.
            varies = kind.form is Form.PYTHON and type_of(operands[1]).kind == "f"
            return call_each(function, *arguments, returns=kind, varies=varies)
    if spelling is not None and all(map(is_python_number, operands)):
        if function is np.divmod:
            return arguments[0] // arguments[1], arguments[0] % arguments[1]
        ufunc = np.power if function is operator.pow else function
        return wrap(emit(ARITHMETIC, *operands, function=ufunc, spelling=spelling))
    step = functools.partial(emit, ELEMENTWISE, *operands, function=function, spelling=spelling)
    if (results := getattr(function, "nout", 1)) > 1:
        return tuple(Tracer(step(output=i)) for i in range(results))
    return Tracer(step())


def _is_scalar(operand: Any) -> bool:
    return type(operand) is not complex and type_of(operand).form is not Form.ARRAY


def _are_complex_scalars(operands: list[Any]) -> bool:
    examples = list(map(example_of, operands))
    return not any(map(np.ndim, examples)) and any(map(np.iscomplexobj, examples))


def _key_of(key: Any) -> tuple[Any, ...]:
    key = unsealed(key)
    return tuple(map(operand_of, key if type(key) is tuple else (key,)))


def _operator(spelling: Any, function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Tracer, *given: Any) -> Any:
        if len(others := [unsealed(resolved(other)) for other in given]) > 1:
            refuse("it passes pow a modulus")
        require_no_list_mistake(spelling, self, *others)
        # With a scalar, a list is repeated, or compared as a whole. Only arrays convert it.
        if self._value.type.form is not Form.ARRAY and any(map(_is_sequence, others)):
            if function is np.multiply and self._value.type.kind in "iu":
                return _repeated(others[0], self)
            if function not in COMPARISONS or not isinstance(others[0], str | bytes):
                refuse("it combines a scalar with a list or text")
        arguments = (*others, self) if reflected else (self, *others)
        return elementwise(function, *arguments, spelling=spelling)

    return method


def _is_sequence(argument: Any) -> bool:
    traced = isinstance(argument, Traced) and not isinstance(argument, Tracer)
    return traced or isinstance(argument, list | tuple | str | bytes)


def _repeated(sequence: Any, count: Tracer) -> Any:
    if is_assigning_in_place() and not isinstance(sequence, str | bytes):
        refuse("it repeats a list in place")
    if type(sequence) is not list:
        kind = kind_of(sequence)
        kind = kind.item.listed() if kind.is_list else kind
        return call_each(operator.mul, sequence, count, returns=kind)
    if len(kinds := set(map(kind_of, sequence := list(map(resolved, sequence))))) != 1:
        refuse("it repeats a list of several types")
    kind = kinds.pop().listed()
    if kind.rank > 1 or kind.is_text or not np.can_cast(kind_of(count).dtype, np.int64):
        return call_each(operator.mul, sequence, count, returns=kind)
    items = operand_of(sequence)
    if type_of(items).dtype != kind.dtype:
        refuse("it repeats a list of integers that no one type holds")
    copies = emit(REPEAT, as_value(items), operand_of(np.maximum(count, 0)))
    return wrap(retyped(emit(RESHAPE, copies, shape=(-1,)), kind))


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Tracer, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        return _overwritten(self, result, other) if kind_of(self).form is Form.ARRAY else result

    return method


def stored_in(out: Any, result: Any, first: Any, *others: Any) -> Tracer:
    """Trace the `out=` of an elementwise function of these inputs."""
    is_array = isinstance(out, Tracer) and kind_of(out).form is Form.ARRAY
    if not (is_array and out._value is operand_of(first)):
        refuse("it passes out= something other than the first argument")
    return _overwritten(out, result, *others)


def _overwritten(array: Tracer, result: Any, *others: Any) -> Tracer:
    """Give an array the result of an elementwise function of itself and some other operands."""
    before = kind_of(array)
    if kind_of(result).shape != before.shape:
        refuse("it changes an array in place that may be too short")
    if None in before.shape and any(shape_of(operand_of(other)) for other in others):
        for axis in range(before.rank):
            require(result._length(axis) == array._length(axis))  # It may have been broadcast.
    if not np.can_cast(kind_of(result).dtype, before.dtype, "same_kind"):
        refuse("it changes an array in place to values of another kind")
    array._change(cast(result._value, before.dtype, Form.ARRAY))
    return array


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
    methods: dict[str, Any] = {
        "divmod": _operator(divmod, np.divmod),
        "rdivmod": _operator(divmod, np.divmod, reflected=True),
        "matmul": lambda self, other: np.matmul(self, other),
        "rmatmul": lambda self, other: np.matmul(other, self),
        "imatmul": _in_place("matmul"),
    }
    for name, function in (arithmetic | others).items():
        spelling = getattr(operator, f"__{name}__")
        methods[name] = _operator(spelling, function)
        if name in arithmetic:
            methods[f"r{name}"] = _operator(spelling, function, reflected=True)
            methods[f"i{name}"] = _in_place(name)
    for name, method in methods.items():
        setattr(Tracer, f"__{name}__", method)


_define_operators()
