"""The primitives that call a function which the trace can't see into, but knows to be pure.

The function gets the very objects that it would get from the user's code, and each of its results
is checked against the traced type. A block with a result of another type is refused, so that its
odd rows go through the user's function.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import object_array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.tracing.ir.program import Form, Kernel, Primitive, Region, Type, Value, spec_of_type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.primitives.branches import several

OBJECT = Type.of((), np.dtype(object))
"""The type of any object but `None`. Only these primitives read such a value."""

_MAX_REFUSALS = 64
"""After this many refusals in a row, a kernel refuses all blocks without calling the function.
Halving a block to find one odd row takes far fewer."""
_FIRST_PROCESS = os.getpid()


class OtherTypeError(TypeError):
    """A result does not have the type that the trace gave it."""


def is_forked() -> bool:
    """Whether this process is a fork, in which a library's pool of threads has no threads."""
    return os.getpid() != _FIRST_PROCESS


def to_objects(source: Any, kind: Type) -> list[Any]:
    """Each row of a column, as the object that its type stands for. Arrays are copies."""
    if kind.is_list:
        values, counts = column.ungrouped(source)
        items = to_objects(values, kind.item)
        splits = splits_of(np.broadcast_to(counts, len(source))).tolist()
        return [items[start:stop] for start, stop in itertools.pairwise(splits)]
    if kind.form is Form.PYTHON:
        return list((source.objects() if isinstance(source, Text) else source).tolist())
    return list(column.leaves(column.borrowed(source)))


def to_column(objects: Sequence[Any], kind: Type) -> Column:
    """The reverse of `to_objects`. Raises `OtherTypeError` unless each has exactly this type."""
    classes = set(map(type, objects))
    if kind is OBJECT:
        _require(type(None) not in classes)  # A trace can't intercept `is None`.
        return object_array(objects)
    if kind.is_list:
        _require(classes <= {list})
        items = to_column(list(itertools.chain.from_iterable(objects)), kind.item)
        return RaggedColumn(items, splits_of(list(map(len, objects))))
    if kind.rank:
        _require(classes <= {np.ndarray})
        return _column_of_arrays(objects, kind)
    _require(classes <= {type(kind.example())})
    if kind.is_text:
        return Text(object_array(objects), kind.dtype)
    return np.array(objects, kind.dtype)


def packed(rows: Sequence[list[int]]) -> RaggedColumn:
    """Lists of token ids as one column, without the checks of `to_column`."""
    splits = splits_of(list(map(len, rows)))
    values = np.fromiter(itertools.chain.from_iterable(rows), np.int64, splits[-1])
    return RaggedColumn(values, splits)


def _column_of_arrays(arrays: Sequence[Any], kind: Type) -> Column:
    shapes = {array.shape for array in arrays}
    _require(all(map(spec_of_type(kind).admits, shapes)))
    _require({array.dtype for array in arrays} == {kind.dtype})
    if len(shapes) == 1 and kind.ragged_rank is None:
        return np.array(arrays)
    if len({shape[1:] for shape in shapes}) == 1:
        return RaggedColumn(np.concatenate(arrays), splits_of(list(map(len, arrays))))
    return Uneven(arrays)


def _require(condition: bool) -> None:
    if not condition:
        raise OtherTypeError


def _lower(
    result: Type, *operands: Value, function: Callable[..., list[Column]], **_: Any
) -> Kernel:
    refusals = 0

    def kernel(*columns: Column) -> list[Column]:
        nonlocal refusals
        # If the type is wrong for every row, halving would make each call many times over.
        _require(refusals < _MAX_REFUSALS)
        try:
            results = function(*map(to_objects, columns, (x.type for x in operands)))
        except OtherTypeError:
            refusals += 1
            raise
        refusals = 0
        return results

    return kernel


def _primitive(name: str) -> Primitive:
    return Primitive(
        name,
        lambda *_, row_bytes, **__: several(row_bytes),
        _lower,
        takes_uneven=True,
        leaves_trace=lambda *_, varies, **__: varies,
    )


OPAQUE_CALL = _primitive("call")
"""`function` takes a list of objects for each operand, and gives a list of columns. It makes one
call for each row. With `varies`, a row may be refused although its call raises nothing. With
`is_guessed`, such a row may give a result of another type than was traced.

It is named "call", as `calls.CALL` is, so that `costs.py` treats the two alike."""
PURE_CALL = _primitive("pure call")
"""As `OPAQUE_CALL`, for a user's function, which may be slow and gain from threads."""
BATCHED_CALL = _primitive("batched call")
"""As `OPAQUE_CALL`, where `function` works on many rows at once, and so beats a plain loop."""


def has_guessed_types(program: Region) -> bool:
    """Whether a program's types may be wrong for the rows that it refuses."""
    return any(dict(step.parameters).get("is_guessed") for step in program.walk())
