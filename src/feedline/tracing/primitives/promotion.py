"""The one type that a leaf has, where a function's branches give it several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data.elements import rounds_integers, to_arrays
from feedline.tracing.ir.builder import current, emit
from feedline.tracing.ir.program import Form, Type, UntraceableError, Value, type_of
from feedline.tracing.primitives.arranging import common_shape
from feedline.tracing.primitives.branches import REQUIRE
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE
from feedline.tracing.primitives.reductions import reduce


def common_type(operands: Sequence[Any]) -> Type:
    """The type that holds every operand. Empty arrays, and Python numbers that fit, are weak."""
    operands = [x for operand in operands for x in current().choices(operand)]
    types = [type_of(x if isinstance(x, Value) else to_arrays(x)) for x in operands]
    dtypes = {kind.dtype for kind in types}
    ranks = {(kind.rank, kind.ragged_rank or 0) for kind in types}
    if len(ranks) > 1 or (len(dtypes) > 1 and not all(kind.kind in "biufc" for kind in types)):
        found = " and ".join(dict.fromkeys(map(str, types)))
        raise UntraceableError(f"its branches give {found}")

    dtype = types[0].dtype
    if len(dtypes) > 1:
        current().retypes = True
        filled = [x for x, kind in zip(operands, types, strict=True) if 0 not in kind.shape]
        constants = [x for x in filled if type(x) in (int, float)]
        others = [type_of(x).dtype for x in filled or operands if type(x) not in (int, float)]
        dtype = np.result_type(*others, *(type_of(constant).dtype for constant in constants))
        narrow = np.result_type(*others, *constants)
        dtype = narrow if all(fits(constant, narrow) for constant in constants) else dtype
        if dtype.kind == "f" and all(type_of(x).kind in "biu" for x in filled or operands):
            raise UntraceableError("its branches give integers that no one type holds")
    marks = {kind.ragged_rank for kind in types}
    kind = Type.of(common_shape([kind.shape for kind in types]), dtype)
    return kind._replace(ragged_rank=marks.pop() if len(marks) == 1 else None)


def converted(operand: Any, kind: Type) -> Any:
    """An operand with the dtype of `kind`."""
    if kind.kind == "O":
        return operand
    if not isinstance(operand, Value):
        if rounds_integers(np.asarray(operand), kind.dtype):
            reason = f"its branches give {kind}, and an integer which that would round"
            raise UntraceableError(reason)
        return np.array(operand, kind.dtype)[()]
    if operand.type.dtype == kind.dtype:
        return operand
    result = emit(CAST, operand, dtype=kind.dtype, form=Form.SCALAR, exact=False)
    if operand.type.kind in "iu" and kind.kind in "fc":
        _require_exact(operand, result)
    return result


def _require_exact(integers: Value, floats: Value) -> None:
    """Refuse the rows in which an integer may have been rounded by the cast to float."""
    limit = 2 ** (np.finfo(floats.type.dtype).nmant + 1)
    if np.iinfo(integers.type.dtype).max > limit:
        sizes = emit(ELEMENTWISE, floats, function=np.absolute)
        are_small = emit(ELEMENTWISE, sizes, limit, function=np.less)
        are_small = reduce(np.all, are_small) if are_small.type.rank else are_small
        emit(REQUIRE, are_small, expected=True, blind=True)


def fits(constant: float, dtype: np.dtype[Any]) -> bool:
    """Whether a number is within a dtype's range. Only a float may still be rounded."""
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= constant <= np.iinfo(dtype).max)
    if type(constant) is int:
        return bool(dtype.type(constant).item() == constant)
    with np.errstate(all="ignore"):
        rounded = dtype.type(constant)
    return bool(np.isfinite(rounded) == np.isfinite(constant) and bool(rounded) == bool(constant))
