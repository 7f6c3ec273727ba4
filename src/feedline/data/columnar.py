"""Makes columns of a list of elements, or of the unconverted values that user code gave.

Each check and conversion is one pass in C over a whole leaf, so no Python runs for each row.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.base import buffers
from feedline.base.errors import InvalidArgumentError
from feedline.data import column, nest
from feedline.data.column import Column
from feedline.data.elements import PLAIN_DTYPES, Array, array_of_numbers, standard_dtype
from feedline.data.list_column import ListColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import text_type
from feedline.data.text import Text

_LARGE = 1 << 14
_SCALARS: dict[type, type] = {
    **{cls: cls for cls in np.sctypeDict.values() if np.dtype(cls).kind in "biufc"},
    bool: np.bool_,
    int: np.int64,
    float: np.float64,
    complex: np.complex128,
}
"""The class that each kind of number has as an element's leaf."""
_DTYPE = operator.attrgetter("dtype")


class _IrregularError(Exception):
    """The values differ in structure or type, or hold objects."""


Known = Sequence[tuple[Sequence[Any], Column]]
"""Columns, each after the leaves that were taken from it."""


def columnar(
    values: Sequence[Any], known: Known = ()
) -> tuple[nest.Structure, list[Column | None]] | None:
    """The structure and a copy of each leaf as a column. `None` if those would lose anything.

    Leaves that are the very ones of a `known` column borrow that column.
    """
    columns: list[Column | None] = []
    try:
        return _collect(values, columns, known), columns
    except (_IrregularError, InvalidArgumentError, OverflowError):
        return None


def to_column(array: Array) -> Array | Text:
    """An array as a column. Raises `InvalidArgumentError` for objects other than text."""
    if array.dtype != object:
        return array
    dtype = text_type(array)
    if dtype is None:
        raise InvalidArgumentError("Only numbers, dates and text form columns.")
    return Text.of(array, dtype)


def _collect(values: Sequence[Any], columns: list[Column | None], known: Known) -> nest.Structure:
    """Append a column for each leaf of the values, and return their structure."""
    first, count = values[0], len(values)
    for leaves, source in known:
        if leaves[0] is first and all(map(operator.is_, leaves, values)):
            columns.append(column.borrowed(source))
            return nest.LEAF
    kind = type(first)
    if operator.countOf(map(type, values), kind) < count:
        # Python's numbers and NumPy's may be mixed, if they become the same as elements.
        kind = _SCALARS.get(kind, kind)
        if set(map(_SCALARS.get, map(type, values))) != {kind}:
            raise _IrregularError
    if kind in _SCALARS:
        columns.append(array_of_numbers(values, kind))
        return nest.LEAF
    if kind is str or kind is bytes:
        columns.append(Text(np.fromiter(values, object, count), kind, (count,)))
        return nest.LEAF

    children: Any
    if kind is dict:
        keys = tuple(first)
        if list(itertools.chain.from_iterable(values)) != [*keys] * count:
            raise _IrregularError
        children = [list(map(operator.itemgetter(key), values)) for key in keys]
    elif kind is tuple:
        try:
            keys, children = tuple(range(len(first))), list(zip(*values, strict=True))
        except ValueError:
            raise _IrregularError from None
    elif kind in nest.COMMON_LEAVES or nest.container_kind(kind) is None:
        columns.append(_column(values, kind))
        return nest.LEAF
    else:
        outermost = nest.outermost_of(first)
        keys, children = outermost.keys, outermost.children_of_each(values, exact=True)
    return nest.Structure(
        kind, keys, tuple([_collect(child, columns, known) for child in children])
    )


def _column(leaves: Sequence[Any], kind: type) -> Column | None:
    if kind is list and (packed := ListColumn.of(leaves)) is not None:
        return packed
    if leaves[0] is None:
        return None
    if kind not in (np.ndarray, np.datetime64, np.timedelta64, np.void):
        raise _IrregularError
    dtype = leaves[0].dtype
    if kind is np.ndarray and dtype in PLAIN_DTYPES:
        return _of_arrays(leaves)  # NumPy compares the dtypes as it joins them.
    if operator.countOf(map(_DTYPE, leaves), dtype) < len(leaves) or standard_dtype(dtype) != dtype:
        raise _IrregularError
    return _of_arrays(leaves) if kind is np.ndarray else to_column(np.array(leaves))


def _of_arrays(arrays: Sequence[Array]) -> Column:
    """Arrays of one dtype, which may differ in the length of their first axis."""
    first, count = arrays[0], len(arrays)
    try:
        lengths = list(map(len, arrays))
        shape = (sum(lengths), *first.shape[1:])
        is_large = first.nbytes >= _LARGE and not first.dtype.hasobject
        flat = (buffers.empty if is_large else np.empty)(shape, first.dtype)
        np.concatenate(arrays, out=flat, casting="no")
    except (TypeError, ValueError):
        raise _IrregularError from None
    if lengths.count(lengths[0]) == count:
        return to_column(flat.reshape(count, *first.shape))
    return RaggedColumn(to_column(flat), splits_of(lengths))
