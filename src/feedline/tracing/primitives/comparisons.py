"""The primitive that compares text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data.elements import Array
from feedline.data.text import Text
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    shape_of,
)
from feedline.tracing.primitives.elementwise import broadcast_shapes, ragged_rank_of

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


class MixedTypesError(InvalidTypeError):
    """A mix-up of types that Python would let pass, such as comparing `bytes` with `str`."""


BYTES_WITH_STR = (
    "The function compares bytes with str, which are never equal. "
    "Write both as one or the other, as in b'yes' or value.decode()."
)
STRING_WITH_LIST = (
    "The function compares a string with a whole list, which it never equals. "
    "Use `name in names` or names.index(name), or compare with np.array(names)."
)


def text_kind(operand: Any) -> type | None:
    """`str` or `bytes`, if that is what the operand is or holds."""
    kind = operand.type.dtype if isinstance(operand, Value) else type(operand)
    return kind if kind is str or kind is bytes else None


def _infer(left: Any, right: Any, *, function: Callable[..., Any]) -> Type:
    kinds = {text_kind(left), text_kind(right)}
    if None in kinds:
        raise UntraceableError("it compares text with something else")
    if len(kinds) > 1:
        raise MixedTypesError(BYTES_WITH_STR)
    shapes = [shape_of(left), shape_of(right)]
    if isinstance(left, Value) and isinstance(right, Value) and len(set(map(len, shapes))) > 1:
        raise UntraceableError("it compares text of different ranks")
    shape = broadcast_shapes(shapes)
    if shape and any(type(x) in (str, bytes) and x[-1:] in ("\0", b"\0") for x in (left, right)):
        raise UntraceableError("NumPy drops the NUL that ends a string")
    form = Form.ARRAY if shape else Form.PYTHON
    return Type(shape, np.dtype(bool), form, ragged_rank_of([left, right], shape))


def _lower(result: Type, *operands: Any, function: np.ufunc) -> Kernel:
    def kernel(*sides: Any) -> Array:
        columns = [side for side in sides if isinstance(side, Text)]
        if result.rank == 0 and all(column.is_arrow for column in columns):
            import pyarrow.compute  # Arrow is loaded: it made these columns.

            # UTF-8 sorts by code point, as `str` does.
            compare = getattr(pyarrow.compute, function.__name__)
            answers = compare(*(x.values if isinstance(x, Text) else x for x in sides))
            return np.asarray(answers)
        objects = (x.objects() if isinstance(x, Text) else np.array(x, object) for x in sides)
        return np.asarray(function(*objects))

    return kernel


COMPARE_TEXT = Primitive("compare text", _infer, _lower, per_value=True)
