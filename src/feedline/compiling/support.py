"""Which steps can be lowered."""

from typing import Any

import numpy as np

from feedline.compiling.formulas import formula_of, is_supported
from feedline.tracing.ir.program import Type, UntraceableError, Value, type_of
from feedline.tracing.primitives.arranging import CONCATENATE, REARRANGE, RESHAPE, STACK
from feedline.tracing.primitives.assigning import ASSIGN
from feedline.tracing.primitives.branches import BLANK, BRANCH, PICK, REQUIRE
from feedline.tracing.primitives.elementwise import CONSTANT, RETYPE
from feedline.tracing.primitives.indexing import SLICE, TAKE
from feedline.tracing.primitives.promotion import fits
from feedline.tracing.primitives.reductions import REDUCE, SUM

FOLDS: dict[Any, str] = {
    **dict.fromkeys((np.min, np.amin), "np.minimum({0}, {1})"),
    **dict.fromkeys((np.max, np.amax), "np.maximum({0}, {1})"),
    np.any: "{0} | {1}",
    np.all: "{0} & {1}",
    np.sum: "np.uint64({0}) + np.uint64({1})",
}
"""The reductions whose result does not depend on order. Only sums of integers qualify."""
_MAX_SUMMED = 1 << 14


def is_plain(kind: Type) -> bool:
    """Whether a type is a number, or a numeric array of known, non-empty shape."""
    return is_supported(kind.dtype) and all(kind.shape) and kind.ragged_rank is None


def can_lower(step: Value) -> bool:
    """Whether a step can run in a compiled loop. The steps within a branch are not checked."""
    primitive, operands, parameters = step.primitive, step.operands, dict(step.parameters)
    if primitive is BRANCH:
        outputs = (x for side in ("yes", "no") for x in parameters[side].outputs if x is not BLANK)
        return all(map(is_plain, parameters["types"])) and all(map(_is_plain_operand, outputs))
    if primitive is PICK:
        return operands[0].primitive is BRANCH and can_lower(operands[0])
    if not (is_plain(step.type) and all(map(_is_plain_operand, operands))):
        return False
    if primitive in (REQUIRE, RETYPE, CONSTANT, TAKE, STACK, CONCATENATE):
        return True
    if primitive in (SLICE, RESHAPE, REARRANGE):
        return len(operands) == 1
    if primitive is SUM:
        return bool(operands[0].type.size // step.type.size <= _MAX_SUMMED)
    if primitive is ASSIGN:
        is_basic = not any(isinstance(item, np.ndarray) for item in parameters["key"])
        return is_basic and all(not x.type.rank and x.type.kind in "iu" for x in operands[2:])
    if primitive is REDUCE:
        function = parameters.pop("function")
        is_exact = function in FOLDS and not (function is np.sum and step.type.kind not in "iu")
        return is_exact and parameters.keys() <= {"axis", "keepdims"}
    formula = formula_of(step)
    return formula is not None and all(map(_fits, operands, formula.dtypes))


def _is_plain_operand(operand: Any) -> bool:
    try:
        return is_plain(type_of(operand)) and (type(operand) is not int or abs(operand) < 2**63)
    except UntraceableError:
        return False


def _fits(operand: Any, dtype: np.dtype[Any]) -> bool:
    return type(operand) is not int or dtype.kind not in "iu" or fits(operand, dtype)
