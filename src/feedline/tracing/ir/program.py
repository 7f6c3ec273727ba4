"""The intermediate representation: what a function does to one element, as typed values."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.data.nest import Structure
from feedline.data.spec import Shape, Spec, TensorSpec

Kernel = Callable[..., Any]
"""Computes a value for a whole block. It gets each `Value` operand as a column and each constant
as it is, and writes to none of them. It may raise for any block that it can't get right: the
elements at fault then go through the user's function."""
Window = tuple[slice, ...]
"""A part of an array: a slice without a step for each axis. `()` is the whole array."""

TYPICAL_PIXELS = 1 << 17
_PYTHON_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64)}


class UntraceableError(Exception):
    """The function does something that has no rule. The message says what."""


class Form(enum.Enum):
    """Which kind of object a value is. Each kind has its own promotion and aliasing rules."""

    PYTHON = enum.auto()
    SCALAR = enum.auto()
    ARRAY = enum.auto()
    LIST = enum.auto()
    """Of Python's numbers or strings, all of one type."""
    NUMPY_LIST = enum.auto()
    """Of NumPy's scalars or arrays, all of one type."""


class Type(NamedTuple):
    """What a value is for one element. No shape in the IR has the batch axis.

    A size of `None` may differ between elements, even within a block.
    """

    shape: Shape
    dtype: Any
    form: Form
    ragged_rank: int | None = None
    """As `TensorSpec.ragged_rank`."""

    @classmethod
    def of(cls, shape: Iterable[int | None], dtype: Any) -> Type:
        """The type of an element's leaf, or of a result that NumPy unwraps when it has no axes."""
        scalar = Form.PYTHON if isinstance(dtype, type) else Form.SCALAR
        return cls(shape := tuple(shape), dtype, Form.ARRAY if shape else scalar)

    @classmethod
    def python(cls, kind: type) -> Type:
        """The type of Python's `bool`, `int`, `float`, `str` or `bytes`."""
        return cls((), _PYTHON_DTYPES.get(kind, kind), Form.PYTHON)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_text(self) -> bool:
        return isinstance(self.dtype, type)

    @property
    def is_list(self) -> bool:
        return self.form in (Form.LIST, Form.NUMPY_LIST)

    @property
    def kind(self) -> str:
        """NumPy's letter for the dtype, which for text is that of objects."""
        return "O" if self.is_text else str(self.dtype.kind)

    @property
    def size(self) -> int:
        """The least number of items, if no axis is empty."""
        return math.prod(1 if size is None else size for size in self.shape)

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The sizes after the first, for a type in which they are all known."""
        return tuple(size or 0 for size in self.shape[1:])

    @property
    def is_photo(self) -> bool:
        """Whether the shape suggests a photo: three axes or more, and several unknown sizes."""
        return self.shape.count(None) > 1 and self.rank > 2

    @property
    def nbytes(self) -> int:
        """The size in bytes, or a guess."""
        size = self.size * (TYPICAL_PIXELS if self.is_photo else 1)
        return size * (8 if self.is_text else int(self.dtype.itemsize))

    @property
    def item(self) -> Type:
        """The type of what a loop over such a value gives."""
        item = Type.of(self.shape[1:], self.dtype)
        return item._replace(form=Form.PYTHON) if self.form is Form.LIST else item

    def listed(self, length: int | None = None) -> Type:
        """The type of a list of such values."""
        form = Form.LIST if self.form is Form.PYTHON else Form.NUMPY_LIST
        return Type((length, *self.shape), self.dtype, form)

    def example(self) -> Any:
        """A tiny value of this type. What NumPy makes of it decides the types of results."""
        array = np.array(1, object if self.is_text else self.dtype, ndmin=self.rank)
        if self.form is Form.PYTHON:
            return self.dtype() if self.is_text else array.item()
        return array[()] if self.form is Form.SCALAR else array

    def zeros(self) -> Any:
        return np.zeros([size or 0 for size in self.shape], self.dtype)

    def __str__(self) -> str:
        if self.form is Form.PYTHON:
            return type(self.example()).__name__
        name = self.dtype.__name__ if self.is_text else str(self.dtype)
        return name if self.form is Form.SCALAR else f"{name}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation: how to type its result, and how to run it with a batch axis in front.

    The kernel of `lower` sees plain arrays: rows that differ in shape come in separate calls.
    """

    name: str
    infer: Callable[..., Type]
    """Takes the operands and the parameters."""
    lower: Callable[..., Kernel]
    """Takes the result's type, then the operands and the parameters."""
    lower_ragged: Callable[..., Kernel | None] | None = None
    """As `lower`, for a step whose arrays vary in their first size alone. Its kernel gets all rows
    at once, and may return `None` to have a block run shape by shape (see `ir.uneven`)."""
    per_value: bool = False
    """Whether it broadcasts its operands, and treats each number alone."""
    first_size: int | None = None
    """The index of the first operand that is a size or a bound, as all later ones are too. Each
    call of the kernel gets rows that agree on those, and gets them as plain integers."""
    takes_uneven: bool = False
    """Whether the kernel accepts a column whose rows differ in shape."""
    takes_out: bool = False
    """Whether its kernel takes `out=`, which is its first operand."""
    window: Callable[..., Window] | None = None
    """Gives the part of the first operand that the kernel reads, from that operand's shape, the
    other operands and the parameters."""
    owns_result: bool = False
    """Whether the result shares memory with no other value, even if NumPy calls it a view."""
    leaves_trace: Callable[..., bool] | None = None
    """Tells, from the operands and parameters, whether the function may take an untraced path for a
    row that the kernel refuses. If this is `None`, the function either raises at this step, or gets
    a value of the traced type and so follows a traced path."""


@dataclass(frozen=True, eq=False)
class Value:
    """An input if it has no primitive, otherwise the result of one."""

    type: Type
    primitive: Primitive | None = None
    operands: tuple[Any, ...] = ()
    """`Value`s and constants."""
    parameters: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """The name of its primitive. An input has none."""
        return "" if self.primitive is None else self.primitive.name


@dataclass(frozen=True, eq=False)
class Region:
    """Steps that run for some rows only, or for each item of a list."""

    steps: tuple[Value, ...]
    """In the order computed. A step whose result is unused stays, since it may raise."""
    outputs: tuple[Any, ...]
    """`Value`s and constants."""

    @property
    def captured(self) -> tuple[Value, ...]:
        """The values that the region reads but does not compute."""
        used = (*(x for step in self.steps for x in step.operands), *self.outputs)
        own = set(self.steps)
        return tuple(dict.fromkeys(x for x in used if isinstance(x, Value) and x not in own))

    def walk(self) -> Iterator[Value]:
        """Every step, in the regions within too."""
        for step in self.steps:
            yield step
            for _, parameter in step.parameters:
                if isinstance(parameter, Region):
                    yield from parameter.walk()


PLACE = Value(Type.of([3], np.dtype(np.uint64)))
"""An input of every program: the element's random stream and position (see `engine.draws`)."""


@dataclass(frozen=True, eq=False)
class Program(Region):
    """A traced function. A `None` among the inputs or outputs is a leaf that is `None`."""

    input_spec: Spec
    inputs: tuple[Value | None, ...]
    structure: Structure
    spec: Spec
    changes_input: bool = False
    draws: frozenset[int | None] = frozenset()
    """The seeds of its random draws. `None` stands for the stage's own seed."""
    retypes: bool = False
    """Whether the function itself gives some elements other dtypes than `spec` has."""

    def reads(self, wanted: frozenset[int] | None) -> frozenset[int]:
        """The input leaves that may be read to give the `wanted` output leaves (`None`: all).

        Readers parse only these leaves, and the user's function is the fallback for any row that
        the program refuses. So if the function could then run untraced code, all leaves are read.
        """
        if any(map(_leaves_trace, self.walk())):
            return frozenset(range(len(self.inputs)))
        outputs = (leaf for i, leaf in enumerate(self.outputs) if wanted is None or i in wanted)
        values = set(Region(self.steps, tuple(outputs)).captured)
        return frozenset(i for i, value in enumerate(self.inputs) if value in values)


def _leaves_trace(step: Value) -> bool:
    test = None if step.primitive is None else step.primitive.leaves_trace
    return test is not None and test(*step.operands, **dict(step.parameters))


def type_of(operand: Any) -> Type:
    """The type of a value, or of a constant that a value could stand for."""
    if isinstance(operand, Value):
        return operand.type
    if type(operand) in (bool, int, float, str, bytes):
        return Type.python(type(operand))
    if isinstance(operand, np.ndarray | np.generic) and operand.dtype.kind in "biufcmM":
        form = Form.ARRAY if isinstance(operand, np.ndarray) else Form.SCALAR
        return Type(operand.shape, operand.dtype, form)
    if isinstance(operand, np.ndarray):
        kinds = set(map(type, operand.flat))
        if operand.dtype == object and kinds in ({str}, {bytes}):
            return Type.of(operand.shape, kinds.pop())
    raise UntraceableError(f"it computes with a {type(operand).__name__}")


def values_among(operands: Iterable[Any]) -> Iterator[Value]:
    return (operand for operand in operands if isinstance(operand, Value))


def shape_of(operand: Any) -> Shape:
    return operand.type.shape if isinstance(operand, Value) else np.shape(operand)


def example_of(operand: Any) -> Any:
    return operand.type.example() if isinstance(operand, Value) else operand


def spec_of_type(value_type: Type) -> TensorSpec:
    return TensorSpec(value_type.shape, value_type.dtype, ragged_rank=value_type.ragged_rank)


def require_numbers(operands: Sequence[Any]) -> None:
    """Refuse text, objects and records, which arithmetic has no rules for."""
    for operand in operands:
        dtype = operand.type.dtype if isinstance(operand, Value) else np.asarray(operand).dtype
        if isinstance(dtype, type) or dtype.kind not in "biufcmM":
            raise UntraceableError("it computes with something other than numbers and dates")
