"""Errors for mix-ups that Python lets pass: `bytes` for `str`, a list for an array, and so on."""

import operator
from typing import Any

import numpy as np

from feedline.tracing.ir.program import Form, Value, values_among
from feedline.tracing.primitives.comparisons import (
    BYTES_WITH_STR,
    STRING_WITH_LIST,
    MixedTypesError,
)
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE, RETYPE
from feedline.tracing.primitives.indexing import COMPRESS, SLICE
from feedline.tracing.primitives.python_numbers import is_python_number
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


def require_same_text(left: Any, right: Any) -> None:
    """Raise if one side has only `str` and the other only `bytes`, as far as they are text.

    A side is a string, a collection or an array of them, or the tracer of any of those.
    """
    if (
        len(ours := _texts_in(left)) == 1
        and len(theirs := _texts_in(right)) == 1
        and ours != theirs
    ):
        raise MixedTypesError(BYTES_WITH_STR)


def _texts_in(side: Any) -> set[type]:
    """Which of `str` and `bytes` occur in one side of a comparison, or in its items or keys."""
    if isinstance(side, Traced):
        classes = {kind_of(side).dtype} if kind_of(side).is_text else set()
    elif isinstance(side, np.ndarray):
        classes = set(map(type, side.flat)) if side.dtype.kind in "OT" else {side.dtype.type}
    elif isinstance(side, list | tuple | set | frozenset | dict):
        classes = set(map(type, side))
        if any(issubclass(cls, Traced) for cls in classes):
            classes.update(*(_texts_in(item) for item in side if isinstance(item, Traced)))
    else:
        classes = {type(side)}
    return {text for text in (str, bytes) if any(issubclass(cls, text) for cls in classes)}


def require_comparable(left: Any, right: Any) -> None:
    """Raise for an `==` of text that can only be false: see `MixedTypesError`."""
    require_same_text(left, right)
    for one, other in ((left, right), (right, left)):
        kind = kind_of(one) if isinstance(one, Traced) else None
        is_string = isinstance(one, str | bytes) or (kind and kind.is_text and not kind.rank)
        is_traced_list = isinstance(other, Traced) and kind_of(other).is_list
        is_list = is_traced_list or isinstance(other, list | tuple | set | frozenset)
        if is_string and is_list and _texts_in(other):
            raise MixedTypesError(STRING_WITH_LIST)


def require_no_list_mistake(operation: Any, *operands: Any) -> None:
    """Raise if an operator has a list on one side, and was surely meant for something else."""
    for one, other in zip(operands, operands[::-1], strict=True):
        is_traced_list = isinstance(one, Traced) and kind_of(one).is_list
        # NumPy's numbers are no mistake, since they compare themselves with each item.
        is_compared = is_traced_list and operation in _COMPARISONS
        if is_compared and is_python_number(other._value if isinstance(other, Traced) else other):
            raise MixedTypesError(_LIST_WITH_NUMBER)
        is_list = is_traced_list or isinstance(one, list)
        if is_list and operation is operator.add and _is_like_a_list(other):
            raise MixedTypesError(_ARRAY_PLUS_LIST)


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
