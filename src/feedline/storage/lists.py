"""Packs lists that form arrays, so that they are stored as those arrays and their items' class."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.block import map_arrays
from feedline.data.column import Column
from feedline.data.columnar import columnar
from feedline.data.list_column import ListColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn

_NARROW = np.iinfo(np.int32)
_PYTHON_INTEGERS = ((int,), (list,))


def packed(leaves: Sequence[Any]) -> ListColumn | None:
    """Lists of one class of number or string, or of alike lists or arrays. Otherwise `None`."""
    if set(map(type, leaves)) != {list} or not (filled := list(filter(None, leaves))):
        return None
    kind = type(filled[0][0])
    if kind is list or kind is np.ndarray:
        values = _stacked(list(itertools.chain.from_iterable(filled)), kind)
    else:
        flat = ListColumn.of(filled)
        values = None if flat is None else flat.ungrouped()[0]
    if values is None:
        return None
    return ListColumn(RaggedColumn(values, splits_of(list(map(len, leaves)))), (kind,))


def narrowed(lists: ListColumn) -> Column:
    """The lists' arrays, with 32 bits for Python's integers if all fit, as token ids do."""

    def narrow(values: Any) -> Any:
        fits = _NARROW.min <= values.min(initial=0) and values.max(initial=0) <= _NARROW.max
        return values.astype(np.int32) if fits else values

    is_integers = lists.items in _PYTHON_INTEGERS and lists.spec.dtype == np.int64
    return map_arrays(narrow, lists.arrays) if is_integers else lists.arrays


def widened(source: Column) -> Column:
    """The reverse of `narrowed`, for a column of any kind."""
    if not isinstance(source, ListColumn) or source.items not in _PYTHON_INTEGERS:
        return source
    if column.spec(source.arrays).dtype != np.int32:
        return source
    return ListColumn(map_arrays(lambda x: x.astype(np.int64), source.arrays), source.items)


def _stacked(items: list[Any], kind: type) -> Column | None:
    """Inner lists of Python's scalars, or arrays, as one dense column."""
    values: Column | None = None
    if kind is np.ndarray:
        found = columnar(items)
        values = None if found is None else found[1][0]
    elif (inner := packed(items)) is not None and inner.items[0].__module__ == "builtins":
        assert isinstance(inner.arrays, RaggedColumn)
        values = inner.arrays.dense_if_even()
    return None if isinstance(values, RaggedColumn) else values
