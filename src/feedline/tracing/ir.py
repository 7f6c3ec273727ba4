"""The intermediate representation: what a function does to one element, as typed values."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core.nest import Structure
from feedline.core.spec import Shape, Spec, TensorSpec

Kernel = Callable[..., Any]
"""Computes a value for a whole block. It gets each `Value` operand as a column and each constant
as it is, and writes to none of them. It may raise for any block that it can't get right: the
elements at fault then go through the user's function."""


class UntraceableError(Exception):
    """The function does something that has no rule. The message says what."""


class Form(enum.Enum):
    """Which kind of object a value is. Each kind has its own promotion and aliasing rules."""

    PYTHON = enum.auto()
    SCALAR = enum.auto()
    ARRAY = enum.auto()


class Type(NamedTuple):
    """What a value is for one element. No shape in the IR has the batch axis."""

    shape: Shape
    dtype: Any
    form: Form
    ragged_rank: int | None = None
    """Set if its column is ragged."""
    marked: bool = True
    """Whether its spec says so too, and `batch` therefore makes a `Ragged` of it."""

    @classmethod
    def of(cls, shape: Sequence[int | None], dtype: Any) -> Type:
        """The type of an element's leaf, or of a result that NumPy unwraps when it has no axes."""
        scalar = Form.PYTHON if isinstance(dtype, type) else Form.SCALAR
        return cls(tuple(shape), dtype, Form.ARRAY if shape else scalar)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_text(self) -> bool:
        return isinstance(self.dtype, type)

    @property
    def nbytes(self) -> int:
        """The least that one element's value takes."""
        size = math.prod(1 if size is None else size for size in self.shape)
        return size * (8 if self.is_text else int(self.dtype.itemsize))

    def example(self) -> Any:
        """A tiny value of this type. What NumPy makes of it decides the types of results."""
        array = np.ones((1,) * self.rank, self.dtype)
        if self.form is Form.PYTHON:
            return array.item()
        return array[()] if self.form is Form.SCALAR else array


@dataclass(frozen=True)
class Primitive:
    """An operation: how to type its result, and how to run it with a batch axis in front."""

    name: str
    infer: Callable[..., Type]
    """Takes the operands and the parameters."""
    lower: Callable[..., Kernel]
    """Takes the result's type, then the operands and the parameters."""
    takes_ragged: bool = False
    owns_result: bool = False
    """Whether its result is nobody else's to write to, even where that is a view."""


@dataclass(frozen=True, eq=False)
class Value:
    """A leaf of the input if it has no primitive, otherwise the result of one."""

    type: Type
    primitive: Primitive | None = None
    operands: tuple[Any, ...] = ()
    """`Value`s and constants."""
    parameters: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    """A traced function. A `None` among the inputs or outputs is a leaf that is `None`."""

    input_spec: Spec
    inputs: tuple[Value | None, ...]
    steps: tuple[Value, ...]
    """In the order computed. A step whose result is unused stays, since it may raise."""
    outputs: tuple[Any, ...]
    """`Value`s and constants."""
    structure: Structure
    spec: Spec
    changes_input: bool

    def reads(self, wanted: frozenset[int] | None) -> frozenset[int]:
        """The input leaves needed to run and to give the `wanted` output leaves (`None`: all)."""
        used = [operand for step in self.steps for operand in step.operands]
        used += [leaf for i, leaf in enumerate(self.outputs) if wanted is None or i in wanted]
        values = {operand for operand in used if isinstance(operand, Value)}
        return frozenset(i for i, value in enumerate(self.inputs) if value in values)


class Graph:
    """A program under construction. Asked twice for one computation, it gives one value."""

    def __init__(self, *, regular: bool):
        self.regular = regular
        """Whether every element will run through the program and none through the function.
        Only then may it round differently from NumPy: otherwise an element's value would depend
        on the block it fell in."""
        self.refusal: UntraceableError | None = None
        self._steps: dict[Hashable, Value] = {}

    @property
    def steps(self) -> tuple[Value, ...]:
        return tuple(self._steps.values())

    def emit(self, primitive: Primitive, *operands: Any, **parameters: Any) -> Value:
        ragged = any(isinstance(x, Value) and x.type.ragged_rank is not None for x in operands)
        if ragged and not primitive.takes_ragged:
            raise UntraceableError("it computes with an array of varying length")
        # How an operation was spelt decides its type, but not its value.
        meaning = tuple(item for item in parameters.items() if item[0] != "spelling")
        result = primitive.infer(*operands, **parameters)
        key = (primitive, _identity(operands), _identity(meaning), repr(result))
        if key not in self._steps:
            self._steps[key] = Value(result, primitive, operands, tuple(parameters.items()))
        return self._steps[key]


def _identity(part: Any) -> Hashable:
    """A key that tells apart what `==` does not, such as 1 from 1.0 and 0.0 from -0.0."""
    if isinstance(part, tuple):
        return tuple(map(_identity, part))
    if isinstance(part, np.ndarray) and not part.flags.writeable:  # Captured, and perhaps huge.
        return part.ctypes.data, part.dtype.str, part.shape, part.strides
    if isinstance(part, np.ndarray | np.generic):
        return type(part).__name__, part.dtype.str, part.shape, part.tobytes()
    return repr(part) if isinstance(part, int | float | complex | slice) else part


def shape_of(operand: Any) -> Shape:
    return operand.type.shape if isinstance(operand, Value) else np.shape(operand)


def example_of(operand: Any) -> Any:
    return operand.type.example() if isinstance(operand, Value) else operand


def spec_of_type(value_type: Type) -> TensorSpec:
    rank = value_type.ragged_rank if value_type.marked else None
    return TensorSpec(value_type.shape, value_type.dtype, ragged_rank=rank)


def require_numbers(operands: Sequence[Any]) -> None:
    """Refuse text, objects and records, which only plumbing and comparisons have rules for."""
    for operand in operands:
        dtype = operand.type.dtype if isinstance(operand, Value) else np.asarray(operand).dtype
        if isinstance(dtype, type) or dtype.kind not in "biufcmM":
            raise UntraceableError("it computes with something other than numbers and dates")
