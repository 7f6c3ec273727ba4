"""Errors for taking a list for an array, or an array for a list, where Python would not object."""

import operator
from typing import Any

from feedline.tracing.ir.program import Form, Value, values_among
from feedline.tracing.primitives.comparisons import MixedTypesError
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE, RETYPE
from feedline.tracing.primitives.indexing import COMPRESS, SLICE
from feedline.tracing.tracers.base import Traced, kind_of

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ARRAY_PLUS_LIST = (
    "The function adds a list to an array of varying length, which adds to each item and appends "
    "nothing. To append, write ids.tolist() + [item] or np.append(ids, item). To add, leave out "
    "the brackets or use np.array."
)
_LIST_WITH_NUMBER = (
    "The function compares a whole list with a number. "
    "To compare each item, write np.array(items) first. For the length, use len(items)."
)


def require_no_list_mistake(operation: Any, *operands: Any) -> None:
    """Raise if an operator has a list on one side, and was surely meant for something else."""
    for one, other in zip(operands, operands[::-1], strict=True):
        is_traced_list = isinstance(one, Traced) and kind_of(one).is_list
        if is_traced_list and operation in _COMPARISONS and _is_python_number(other):
            raise MixedTypesError(_LIST_WITH_NUMBER)
        is_list = is_traced_list or isinstance(one, list)
        if is_list and operation is operator.add and _is_like_a_list(other):
            raise MixedTypesError(_ARRAY_PLUS_LIST)


def _is_python_number(operand: Any) -> bool:
    """NumPy's numbers don't count, since they compare themselves with each item."""
    if isinstance(operand, Traced):
        return kind_of(operand).form is Form.PYTHON and not kind_of(operand).is_text
    return type(operand) in (bool, int, float)


def _is_like_a_list(operand: Any) -> bool:
    if not isinstance(operand, Traced):
        return False
    kind = kind_of(operand)
    return kind.shape == (None,) and kind.kind in "iuO" and _is_ragged_column(operand._value)


def _is_ragged_column(value: Value) -> bool:
    """Whether an array is a row of a ragged column, or was cut or computed from one."""
    if value.type.form is not Form.ARRAY:
        return False
    if value.primitive in (SLICE, COMPRESS, CAST, RETYPE, ELEMENTWISE):
        return any(map(_is_ragged_column, values_among(value.operands)))
    return value.type.ragged_rank == 0
