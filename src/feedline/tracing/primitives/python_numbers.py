"""The primitive for arithmetic on Python's own numbers, such as `len` and `float` give.

They run as int64 and float64. A block in which Python would raise, or would make an integer too
large for that, is refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    example_of,
)
from feedline.tracing.primitives.comparisons import COMPARISONS

LARGEST = 2.0**62
LARGEST_AS_FLOAT = 2**53
_DIVISIONS = (np.true_divide, np.floor_divide, np.remainder)
GROWING = (np.add, np.subtract, np.multiply, np.power, np.negative, np.absolute, np.floor_divide)
_SAFE = (np.add, np.subtract, np.multiply, np.negative)
_SAFE_DIVISIONS = (np.floor_divide, np.remainder)
_SMALL = 1 << 30


def is_python_number(operand: Any) -> bool:
    if isinstance(operand, Value):
        return operand.type.form is Form.PYTHON and not operand.type.is_text
    return type(operand) in (bool, int, float)


def working_dtype(result: Type, operands: tuple[Any, ...]) -> np.dtype[Any]:
    """What the operands are converted to."""
    return np.result_type(result.dtype, *(type(example_of(operand)) for operand in operands))


def _infer(*operands: Any, function: np.ufunc, spelling: Callable[..., Any]) -> Type:
    if any(type(operand) is int and abs(operand) >= LARGEST for operand in operands):
        raise UntraceableError("it computes with an integer of more than 62 bits")
    result = spelling(*map(example_of, operands))
    exponent_decides = function is np.power and isinstance(operands[1], Value)
    if not is_python_number(result) or (exponent_decides and type(result) is int):
        raise UntraceableError("it takes a power of Python's numbers whose type may vary")
    return Type.python(type(result))


def _lower(result: Type, *operands: Any, function: np.ufunc, spelling: Any) -> Kernel:
    dtype = working_dtype(result, operands)

    if dtype.kind == "i" and function in COMPARISONS:
        return function

    def on_small_integers(*arguments: Any) -> Array:
        """The usual case, as for lengths, which needs no check for overflow."""
        if all(_are_small(x) for x in arguments):
            return function(*arguments)  # type: ignore[no-any-return]
        return kernel(*arguments)

    def kernel(*arguments: Any) -> Array:
        arrays = [np.asarray(argument) for argument in arguments]
        # Python compares and divides integers exactly.
        if dtype.kind == "f" and function in (*COMPARISONS, np.true_divide):
            integers = (x for x in arrays if x.dtype.kind == "i")
            _require(all(np.abs(x).max() <= LARGEST_AS_FLOAT for x in integers))
        if function in _DIVISIONS:
            _require(arrays[1].all())
        if function in (np.left_shift, np.right_shift):
            _require(arrays[1].min() >= 0)
        with np.errstate(all="raise", under="ignore"):
            if dtype.kind == "i" and function in (*GROWING, np.left_shift):
                roughly = np.ldexp if function is np.left_shift else function
                first, *others = (array.astype(dtype) for array in arrays)
                _require(np.abs(roughly(first.astype(float), *others)).max() < LARGEST)
            column: Array = function(*(array.astype(dtype, copy=False) for array in arrays))
        return column

    has_divisor = type(operands[-1]) is int and operands[-1] != 0
    is_safe = function in _SAFE or (function in _SAFE_DIVISIONS and has_divisor)
    are_integers = all(type(example_of(operand)) is int for operand in operands)
    return on_small_integers if is_safe and are_integers else kernel


def _are_small(integers: Any) -> bool:
    if type(integers) is int:
        return abs(integers) < _SMALL
    return not np.count_nonzero((integers + _SMALL) >> _SMALL.bit_length())


def _require(condition: Any) -> None:
    if not condition:
        raise ArithmeticError


ARITHMETIC = Primitive("arithmetic", _infer, _lower)
"""`spelling` is Python's function, and `function` the ufunc that does the same."""
