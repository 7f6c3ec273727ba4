"""Primitives that work on each number alone, once their operands' ranks are aligned."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.data.block import repeated
from feedline.data.components import name_of
from feedline.data.elements import Array, to_element
from feedline.data.signature import declared_cast
from feedline.data.spec import Shape
from feedline.tracing.ir.builder import emit
from feedline.tracing.ir.overflow import checking_overflow, may_overflow
from feedline.tracing.ir.program import (
    PLACE,
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
    require_numbers,
    shape_of,
    type_of,
    values_among,
)

_MAX_TILED = 8


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    result: list[int | None] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        known = set(sizes) - {1, None}
        if len(known) > 1:
            raise UntraceableError(f"it combines the shapes {' and '.join(map(str, shapes))}")
        result.append(known.pop() if known else None if None in sizes else 1)
    return tuple(result)


def _infer(
    *operands: Any,
    function: Callable[..., Any],
    spelling: Callable[..., Any] | None = None,
    output: int | None = None,
) -> Type:
    """`spelling` is the operator that stood for `function`. `output` picks one of its results."""
    require_numbers(operands)
    shape = broadcast_shapes([shape_of(operand) for operand in operands])
    example = (spelling or function)(*map(example_of, operands))
    example = example if output is None else example[output]

    if not isinstance(example, np.ndarray | np.generic):
        raise UntraceableError(f"its arithmetic gives a {type(example).__name__}")
    form = Form.ARRAY if isinstance(example, np.ndarray) else Form.SCALAR
    result = Type(shape, example.dtype, form, ragged_rank_of(operands, shape))

    # NumPy's scalars and arrays differ in a few corners. Refuse a step whose dtype would differ.
    kernel = _lower(result, *operands, function=function, spelling=spelling, output=output)
    columns = [np.asarray(example_of(x))[None] if isinstance(x, Value) else x for x in operands]
    if kernel(*columns).dtype != result.dtype or result.dtype.hasobject:
        raise UntraceableError(f"{name_of(function)} gives scalars and arrays different dtypes")
    return result


def _lower(
    result: Type,
    *operands: Any,
    function: Callable[..., Any],
    spelling: Callable[..., Any] | None = None,
    output: int | None = None,
) -> Kernel:
    dtypes = loop_dtypes(function, operands)
    if may_overflow(result, function, spelling):
        function = checking_overflow(function, result)
    adapters = [_adapter(*pair, result) for pair in zip(operands, dtypes, strict=True)]

    spreaders = [_spreader(operand, result) for operand in operands]
    whole = [
        i for i, x in enumerate(operands) if isinstance(x, Value) and x.type.shape == result.shape
    ]
    spreads = any(spreaders)

    if output is None and not (any(adapters) or spreads):
        return function

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        aligned = [x if f is None else f(x) for f, x in zip(adapters, arguments, strict=True)]
        if spreads and all(aligned[i].strides[-1] == aligned[i].itemsize for i in whole):
            aligned = [x if f is None else f(x) for f, x in zip(spreaders, aligned, strict=True)]
        return function(*aligned, **keywords) if output is None else function(*aligned)[output]

    return kernel


def can_write_into(step: Value) -> bool:
    """Whether the step's kernel takes `out=`, which may be one of its own operands."""
    if step.primitive is None:
        return False
    parameters = dict(step.parameters)
    takes_out = step.primitive.takes_out or (
        step.primitive is ELEMENTWISE
        and isinstance(parameters["function"], np.ufunc)
        and parameters.get("output") is None
    )
    # Shapes are tested last, since this is called for each operand and a stack may have thousands.
    return takes_out and not any(None in x.type.shape for x in (step, *values_among(step.operands)))


def ragged_rank_of(operands: Sequence[Any], shape: Shape) -> int | None:
    """The result's `ragged_rank`: 0 if its first axis is that of a ragged operand, else `None`."""
    types = (x.type for x in operands if isinstance(x, Value) and x.type.rank == len(shape))
    return 0 if shape[:1] == (None,) and any(x.ragged_rank == 0 for x in types) else None


def loop_dtypes(function: Callable[..., Any], operands: Sequence[Any]) -> list[np.dtype[Any]]:
    """The dtype that NumPy converts each operand to. Python's numbers are weakly typed."""
    examples = list(map(example_of, operands))
    if function is np.where:
        return [np.dtype(bool), *[np.result_type(*examples[1:])] * 2]
    if not isinstance(ufunc := np.power if function is operator.pow else function, np.ufunc):
        return [np.result_type(*examples)] * len(operands)
    given = [type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype for x in examples]
    return list(ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[: ufunc.nin])


def _adapter(operand: Any, dtype: np.dtype[Any], result: Type) -> Callable[[Array], Array] | None:
    """What to do to a column so that it broadcasts and promotes as one element's value would."""
    if not isinstance(operand, Value):
        return None
    rank = result.rank
    new_axes = (slice(None), *(None,) * (rank - operand.type.rank))
    if operand.type.form is Form.PYTHON and dtype not in (operand.type.dtype, object):
        if dtype.kind == "b":
            return lambda column: column.astype(bool)[new_axes]
        return lambda column: declared_cast(column, dtype)[new_axes]
    return operator.itemgetter(new_axes) if len(new_axes) > 1 else None


def _spreader(operand: Any, result: Type) -> Callable[[Array], Array] | None:
    """Repeats an operand that is one short line, such as a mean for each channel of a picture.

    NumPy would otherwise start a loop for each line, if the lines are contiguous.
    """
    *_, lines, channels = 0, 0, *result.shape
    is_one_line = shape_of(operand)[-2:] in ((channels,), (1, channels))
    if not (is_one_line and lines and 1 < (channels or 0) <= _MAX_TILED < lines):
        return None
    if isinstance(operand, Value):
        return lambda column: column.repeat(lines, -2)
    tiled = np.atleast_2d(operand).repeat(lines, -2)
    return lambda _: tiled


def _infer_cast(operand: Value, *, dtype: np.dtype[Any], form: Form, exact: bool = False) -> Type:
    """With `exact`, a number that the dtype can't hold is an error, as for Python's numbers."""
    require_numbers([operand, np.empty(0, dtype)])
    if not dtype.isnative or (dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic"):
        raise UntraceableError(f"it casts to {dtype}")
    shape = operand.type.shape
    return Type(shape, dtype, Form.ARRAY if shape else form, operand.type.ragged_rank)


def _lower_cast(result: Type, operand: Value, *, exact: bool = False, **_: Any) -> Kernel:
    if exact:
        return lambda column: declared_cast(column, result.dtype)
    if operand.type.dtype.kind not in "fc" or result.dtype.kind not in "iu":
        return lambda column: column.astype(result.dtype, copy=False)

    def to_integers(column: Array) -> Array:
        # What a float outside the integer's range becomes depends on the loop that casts it.
        limits = np.iinfo(result.dtype)
        least, most = (float(column.min()), float(column.max())) if column.size else (0, 0)
        if not limits.min - 1 < least <= most < limits.max + 1:
            raise OverflowError
        return column.astype(result.dtype)

    return to_integers


ELEMENTWISE = Primitive("elementwise", _infer, _lower, per_value=True)
CAST = Primitive("cast", _infer_cast, _lower_cast, per_value=True)
RETYPE = Primitive(
    "retype", lambda operand, kind: kind, lambda *_, kind: lambda column: column, takes_uneven=True
)
"""Gives a column another `Type` without touching its data, as from a list to an array."""
DEEP_COPY = Primitive(
    "deep copy", lambda operand: operand.type, lambda *_: lambda column: column, takes_uneven=True
)
"""Does nothing. It tells `costs` that the function copies a list item by item."""
CONSTANT = Primitive(
    "constant",
    lambda place, constant: type_of(constant),
    lambda *_: lambda places, constant: repeated(to_element(constant), len(places)),
)
"""Takes `PLACE`, and gives every row a constant."""


def retyped(value: Value, kind: Type) -> Value:
    return value if value.type == kind else emit(RETYPE, value, kind=kind)


def as_value(operand: Any) -> Value:
    return operand if isinstance(operand, Value) else emit(CONSTANT, PLACE, operand)


def cast(value: Value, dtype: Any, form: Form, *, checked: bool = False) -> Value:
    """As `astype`, but an integer that is `checked`, or is a Python `int`, has to fit."""
    dtype = np.dtype(dtype)
    checked |= value.type.form in (Form.PYTHON, Form.LIST)
    exact = checked and {value.type.kind, dtype.kind} <= {"i", "u"}
    return emit(CAST, value, dtype=dtype, form=form, exact=exact)
