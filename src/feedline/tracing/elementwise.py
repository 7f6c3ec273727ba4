"""Primitives that work on each number alone, once their operands' ranks are aligned."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.core.elements import Array
from feedline.core.signature import declared_cast
from feedline.core.spec import Shape
from feedline.tracing.ir import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
    require_numbers,
    shape_of,
)

# Python's integers never overflow. Below this bound, nor does one more operation in int64.
_SMALL = 2**31
_AS_IN_PYTHON = {
    *(np.add, np.subtract, np.multiply, np.true_divide, np.negative, np.invert),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}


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

    if isinstance(example, np.ndarray | np.generic):
        form = Form.ARRAY if isinstance(example, np.ndarray) else Form.SCALAR
    elif function in _AS_IN_PYTHON and all(map(_is_small_python_number, operands)):
        form = Form.PYTHON
    else:
        raise UntraceableError("it does arithmetic on Python's own numbers or lists")
    result = Type(shape, np.asarray(example).dtype, form)

    # NumPy's scalars and arrays differ in a few corners. Those that show in a dtype end here.
    kernel = _lower(result, *operands, function=function, spelling=spelling, output=output)
    columns = [np.asarray(example_of(x))[None] if isinstance(x, Value) else x for x in operands]
    if kernel(*columns).dtype != result.dtype or result.dtype.hasobject:
        raise UntraceableError(f"{function.__name__} gives scalars and arrays different dtypes")
    return result


def _lower(
    result: Type,
    *operands: Any,
    function: Callable[..., Any],
    spelling: Callable[..., Any] | None = None,
    output: int | None = None,
) -> Kernel:
    if result.form is Form.PYTHON:
        return _python_arithmetic(function, result)
    if function is operator.pow and result.form is Form.SCALAR:
        function = _scalar_power
    adapters = [_adapter(operand, operands, result.rank) for operand in operands]

    if output is None and not any(adapters):
        return function

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        aligned = [x if f is None else f(x) for f, x in zip(adapters, arguments, strict=True)]
        return function(*aligned, **keywords) if output is None else function(*aligned)[output]

    return kernel


def can_write_into(step: Value) -> bool:
    """Whether the step's kernel takes `out=`, which may be one of its own operands."""
    parameters = dict(step.parameters)
    return (
        step.primitive is ELEMENTWISE
        and isinstance(parameters["function"], np.ufunc)
        and parameters.get("output") is None
        and step.type.form is not Form.PYTHON
    )


def _adapter(operand: Any, operands: Sequence[Any], rank: int) -> Callable[[Array], Array] | None:
    """What to do to a column so that it broadcasts and promotes as one element's value would."""
    if not isinstance(operand, Value):
        return None
    new_axes = (slice(None), *(None,) * (rank - operand.type.rank))
    if operand.type.form is Form.PYTHON and operand.type.dtype != bool:
        dtype = np.result_type(*map(example_of, operands))
        return lambda column: declared_cast(column, dtype)[new_axes]
    return operator.itemgetter(new_axes) if len(new_axes) > 1 else None


def _is_small_python_number(operand: Any) -> bool:
    if isinstance(operand, Value):
        return operand.type.form is Form.PYTHON
    return type(operand) is float or (type(operand) in (bool, int) and abs(operand) < _SMALL)


def _python_arithmetic(function: Callable[..., Any], result: Type) -> Kernel:
    """Arithmetic on the Python booleans that comparing text gives, where `True + True` is 2."""

    def kernel(*arguments: Any) -> Array:
        if result.dtype != bool:
            arguments = tuple(np.asarray(argument, result.dtype) for argument in arguments)
        with np.errstate(all="raise"):
            column: Array = function(*arguments)
        if column.dtype.kind == "i" and np.abs(column).max() >= _SMALL:
            raise OverflowError
        return column

    return kernel


def _scalar_power(base: Any, exponent: Any) -> Any:
    # Arrays take a square root for `** 0.5`, which differs from a scalar's `pow` at -inf.
    if np.any(base == -np.inf):
        raise FloatingPointError
    return np.power(base, exponent)


def _infer_cast(operand: Value, *, dtype: np.dtype[Any], form: Form, exact: bool = False) -> Type:
    """With `exact`, a number that the dtype can't hold is an error, as for Python's numbers."""
    require_numbers([operand, np.empty(0, dtype)])
    if not dtype.isnative or (dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic"):
        raise UntraceableError(f"it casts to {dtype}")
    return Type(operand.type.shape, dtype, Form.ARRAY if operand.type.shape else form)


def _lower_cast(result: Type, operand: Value, *, exact: bool = False, **_: Any) -> Kernel:
    if exact:
        return lambda column: declared_cast(column, result.dtype)
    if operand.type.dtype.kind not in "fc" or result.dtype.kind not in "iu":
        return lambda column: column.astype(result.dtype, copy=False)

    def to_integers(column: Array) -> Array:
        # What a float outside the integer's range becomes depends on the loop that casts it.
        limits = np.iinfo(result.dtype)
        if (
            column.size
            and not limits.min <= float(column.min()) <= float(column.max()) <= limits.max
        ):
            raise OverflowError
        return column.astype(result.dtype)

    return to_integers


ELEMENTWISE = Primitive("elementwise", _infer, _lower)
CAST = Primitive("cast", _infer_cast, _lower_cast)
