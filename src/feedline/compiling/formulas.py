"""The source for each step that works on numbers one by one.

Only what gives exactly NumPy's or Python's bits is here. NumPy's `exp` and its like don't: it has
vector code of its own for them.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.tracing.ir.overflow import may_overflow
from feedline.tracing.ir.program import Form, Value, type_of
from feedline.tracing.primitives import python_numbers
from feedline.tracing.primitives.calls import CALL
from feedline.tracing.primitives.comparisons import COMPARISONS
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE, loop_dtypes
from feedline.tracing.rules.numpy_rules import clip_above, clip_below

_SIGNS: dict[Any, str] = {
    **dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True)),
    np.bitwise_and: "&",
    np.bitwise_or: "|",
    np.bitwise_xor: "^",
    np.true_divide: "/",
}
_WRAPPING: dict[Any, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.square: "{0} * {0}",
}
_AS_THEY_ARE = (
    *(np.maximum, np.minimum, np.fmax, np.fmin, np.absolute, np.fabs, np.sign, np.copysign),
    *(np.sqrt, np.negative, np.positive, np.invert, np.isnan, np.isinf, np.isfinite),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
)
_ROUNDING = (np.floor, np.ceil, np.trunc, np.rint)
_OTHERS: dict[Any, str] = {
    np.where: "select({0}, {1}, {2})",
    np.clip: "np.minimum(np.maximum({0}, {1}), {2})",
    clip_above: "np.minimum({0}, {1})",
    clip_below: "np.maximum({0}, {1})",
}
_CHOOSING = (np.maximum, np.minimum, np.fmax, np.fmin, np.clip, clip_above, clip_below)
UNLIKE_ZEROS = "({0} == 0) & ({1} == 0) & (np.copysign(1.0, {0}) != np.copysign(1.0, {1}))"
"""The test for a pair of 0.0 and -0.0. NumPy's loops differ on which of them is larger."""
_FROM_LIBM = "exp expm1 log log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh".split()
"""Python and Numba both call the C library for these."""


class Formula(NamedTuple):
    """The source of an elementwise step. In the templates, `{0}` is the first operand."""

    dtypes: Sequence[np.dtype[Any]]
    """What the operands are converted to."""
    result: str
    refusals: Sequence[str] = ()
    """Conditions on the unconverted operands under which a row falls back to NumPy or Python."""
    must_be_finite: bool = False
    """Whether a row with a non-finite result falls back too, since `math` may raise for it."""


def formula_of(step: Value) -> Formula | None:
    """A step's formula, or `None` if no formula is sure to give the same bits."""
    parameters, operands = dict(step.parameters), step.operands
    function: Any = parameters.get("function")
    if step.primitive is CAST:
        return _cast(operands[0].type.dtype, step.type.dtype, parameters["exact"])
    if step.primitive is python_numbers.ARITHMETIC:
        return _python_arithmetic(step, function)
    if step.primitive is CALL:
        return _library_call(step, function)
    if step.primitive is not ELEMENTWISE or parameters.get("output") is not None:
        return None

    dtypes = loop_dtypes(function, operands)
    if function is operator.pow and _is_two(operands[1]) and step.type.dtype == dtypes[0]:
        function = np.square
    if function is np.clip and _may_drop_a_bound(dtypes[0], *operands):
        return None
    numbers = dtypes[1:] if function is np.where else dtypes
    if len(set(numbers)) > 1 or not all(map(is_supported, dtypes)):
        return None
    formula = _numpy_arithmetic(function, dtypes)
    # A Python integer is converted to the other operands' dtype, and has to fit.
    narrowed = [
        _does_not_fit(x.type.dtype, dtype).replace("{0}", f"{{{n}}}")
        for n, (x, dtype) in enumerate(zip(operands, dtypes, strict=True))
        if isinstance(x, Value) and x.type.form is Form.PYTHON and x.type.dtype != dtype
        if x.type.kind == "i" and dtype.kind in "iu"
    ]
    return formula and formula._replace(refusals=[*narrowed, *formula.refusals])


def overflow_of(step: Value) -> str | None:
    """The condition under which a NumPy scalar would report an overflow at this step, if any."""
    parameters = dict(step.parameters)
    function, dtype = parameters.get("function"), step.type.dtype
    if step.primitive is not ELEMENTWISE:
        return None
    if not may_overflow(step.type, function, parameters.get("spelling")):
        return None
    if function in (np.negative, np.absolute):
        if dtype.kind == "i":
            return f"{{0}} == {np.iinfo(dtype).min}"
        return f"({{0}} != 0) & {function is np.negative}"
    roughly = _WRAPPING[function].format("np.float64({0})", "np.float64({1})")
    wrapped = converted(_WRAPPING[function].format("np.uint64({0})", "np.uint64({1})"), dtype)
    return f"abs({roughly} - {wrapped}) > {2.0 ** (8 * dtype.itemsize - 1)}"


def is_supported(dtype: Any) -> bool:
    return not isinstance(dtype, type) and (dtype.kind in "biu" or dtype.char in "fd")


def converted(source: str, dtype: np.dtype[Any]) -> str:
    """Wrap the source of a number in a conversion to `dtype`."""
    if dtype.kind == "b":
        return f"({source} != 0)"
    return f"np.{dtype.name}({source})"


def _places(count: int) -> list[str]:
    return [f"{{{n}}}" for n in range(count)]


def _may_drop_a_bound(dtype: np.dtype[Any], clipped: Any, *bounds: Any) -> bool:
    """`np.clip` ignores a Python integer that is beyond the range of the integers it clips."""
    own = type_of(clipped)
    return own.kind in "iu" and own.dtype != dtype and any(type(x) is int for x in bounds)


def _is_two(operand: Any) -> bool:
    return type(operand) in (int, float) and operand == 2


def _numpy_arithmetic(function: Any, dtypes: Sequence[np.dtype[Any]]) -> Formula | None:
    dtype, count = dtypes[-1], len(dtypes)
    refusals = []
    if function in _CHOOSING and dtype.kind == "f":
        pairs = itertools.combinations(_places(count), 2)
        refusals = [UNLIKE_ZEROS.format(*pair) for pair in pairs]
    if function in _OTHERS:
        return Formula(dtypes, _OTHERS[function], refusals)
    if function in _SIGNS:
        return Formula(dtypes, f"{{0}} {_SIGNS[function]} {{1}}")
    if function in _WRAPPING:
        # The compiler may assume that signed integers never overflow.
        operands = [f"{{{n}}}" if dtype.kind == "f" else f"np.uint64({{{n}}})" for n in (0, 1)]
        return Formula(dtypes, _WRAPPING[function].format(*operands))
    # Numba's own functions are wrong for these, or missing.
    if function in _ROUNDING and dtype.kind != "f":
        return Formula(dtypes, "{0}")
    if dtype.kind == "f" and function is np.sign:
        return Formula(dtypes, "np.sign({0}) + 0")
    if dtype.kind == "u" and function in (np.sign, np.absolute):
        return Formula(dtypes, "{0} > 0" if function is np.sign else "{0}")

    if function in (np.floor_divide, np.remainder):
        divisor = converted("{1}", dtype)
        not_finite = "not (np.isfinite({0}) and np.isfinite({1}))"
        refusals = [f"{divisor} == 0", not_finite if dtype.kind == "f" else "{1} == -1"]
        return Formula(dtypes, "{0} % {1}" if function is np.remainder else "{0} // {1}", refusals)
    if function in (np.left_shift, np.right_shift):
        refusals = [f"{{1}} < 0 or {{1}} >= {8 * dtype.itemsize}"]
    elif function not in (*_AS_THEY_ARE, *_ROUNDING):
        return None
    return Formula(dtypes, f"np.{function.__name__}({', '.join(_places(count))})", refusals)


def _library_call(step: Value, function: Any) -> Formula | None:
    is_known = function is operator.pow or any(function is getattr(math, n) for n in _FROM_LIBM)
    if step.type.kind != "f" or not is_known:
        return None
    name, count = function.__name__, len(step.operands)
    # NumPy's scalars use the C library only where neither has to be converted.
    types = map(type_of, step.operands if function is operator.pow else ())
    is_direct = all(x.form is Form.PYTHON or x.dtype == step.type.dtype for x in types)
    if not is_direct or count != (2 if name in ("pow", "atan2") else 1):
        return None
    call = f"math.{name}({', '.join(_places(count))})"
    return Formula([step.type.dtype] * count, call, must_be_finite=True)


def _python_arithmetic(step: Value, function: Any) -> Formula | None:
    dtype = python_numbers.working_dtype(step.type, step.operands)
    if (formula := _numpy_arithmetic(function, [dtype] * len(step.operands))) is None:
        return None
    refusals = list(formula.refusals)
    if function is np.true_divide:
        refusals.append("{1} == 0")
    if function is np.sqrt:
        refusals.append("{0} < 0")
    if dtype.kind == "f" and function in (*COMPARISONS, np.true_divide):
        integers = [n for n, x in enumerate(step.operands) if type_of(x).kind == "i"]
        limit = python_numbers.LARGEST_AS_FLOAT
        refusals += [f"{{{n}}} > {limit} or {{{n}}} < -{limit}" for n in integers]
    if dtype.kind == "i" and function in (*python_numbers.GROWING, np.left_shift):
        otherwise = "{0} * 2.0 ** {1}" if function is np.left_shift else "{0}"
        roughly = _WRAPPING.get(function, otherwise).format("np.float64({0})", "{1}")
        refusals.append(f"abs({roughly}) >= {python_numbers.LARGEST}")
    return formula._replace(refusals=refusals)


def _cast(old: np.dtype[Any], new: np.dtype[Any], exact: bool) -> Formula | None:
    if exact and old != new:
        if not {old.kind, new.kind} <= set("iu"):
            return None
        return Formula([new], "{0}", [_does_not_fit(old, new)])
    if old.kind == "f" and new.kind in "iu":
        least, most = np.iinfo(new).min - 1.0, np.iinfo(new).max + 1.0
        return Formula([new], "{0}", [f"not {least} < np.float64({{0}}) < {most}"])
    return Formula([new], "{0}")


def _does_not_fit(old: np.dtype[Any], new: np.dtype[Any]) -> str:
    there = converted("{0}", new)
    return f"{converted(there, old)} != {{0}} or ({there} < 0) != ({{0}} < 0)"
