"""Errors that the user has asked NumPy for, and that a program's arrays would not raise.

Arithmetic on integer scalars reports an overflow, where that on arrays wraps around in silence.
Arithmetic on constants is done once, in the trace. The values are the same, so a block has to be
checked only if the report would be an error.
"""

import warnings
from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.tracing.ir.program import Form, Kernel, Primitive, Type, Value

_CONDITIONS = {
    "divide by zero": "divide",
    "overflow": "over",
    "underflow": "under",
    "invalid value": "invalid",
}
_GROWING = (np.add, np.subtract, np.multiply, np.negative, np.absolute)


def is_error(condition: str = "over") -> bool:
    """Whether NumPy does more than warn of a condition: by its error state, or by a filter."""
    if (setting := np.geterr()[condition]) != "warn":  # type: ignore[literal-required]
        return bool(setting != "ignore")
    for action, message, category, module, line in warnings.filters:
        applies_to_all = not (message or module or line)
        if issubclass(RuntimeWarning, category) and (action == "error" or applies_to_all):
            return action == "error"
    return False


def may_overflow(result: Type, function: Any, spelling: Any) -> bool:
    """Whether a step is an operator on integer scalars that reports an overflow."""
    is_integer = result.form is Form.SCALAR and result.kind in "iu"
    return is_integer and spelling is not None and function in _GROWING


def checking_overflow(function: Kernel, result: Type) -> Kernel:
    """The ufunc as a kernel that refuses a block in which a scalar would raise."""
    half_the_range = 2.0 ** (8 * result.dtype.itemsize - 1)

    def kernel(*arguments: Any, **keywords: Any) -> Array:
        if not is_error():
            return function(*arguments, **keywords)  # type: ignore[no-any-return]
        roughly = function(*(np.asarray(argument, float) for argument in arguments))
        wrapped: Array = function(*arguments, **keywords)
        if np.any(np.abs(roughly - wrapped) > half_the_range):
            raise FloatingPointError
        return wrapped

    return kernel


def _lower_report(result: Type, place: Value, *, message: str) -> Kernel:
    def kernel(places: Array) -> Array:
        if is_error(_CONDITIONS[message]):
            raise FloatingPointError
        return places

    return kernel


REPORT = Primitive("report", lambda place, message: place.type, _lower_report)
"""Takes `PLACE`. Refuses every row if the warning that NumPy gave in the trace is an error."""
