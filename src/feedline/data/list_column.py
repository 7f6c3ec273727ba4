"""Columns of Python lists, packed as the arrays that the lists would form."""

from __future__ import annotations

import marshal
import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column, Packed
from feedline.data.elements import Array, array_of_numbers, object_array
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import ListSpec
from feedline.data.text import Text

_DTYPES: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}
_PYTHONS = {*_DTYPES, str, bytes, list}
_MANY_ITEMS = 1024
_RECORD = np.dtype([("tag", "u1"), ("value", "<i4")])
"""How version 2 of `marshal` writes a small integer (tag `i`), and a list's length."""


class ListColumn(Packed):
    """Each leaf is a list. `items` has the classes that restore its items, as in `ListSpec`."""

    __slots__ = ("arrays", "items")

    def __init__(self, arrays: Column, items: tuple[type, ...]):
        self.arrays = arrays
        self.items = items

    @classmethod
    def of(cls, lists: Sequence[list[Any]]) -> ListColumn | None:
        """Pack lists of numbers or text. `None` if that would lose the class of any item."""
        if not (lists[0] and (type(lists[0][0]) in _DTYPES or np.isscalar(lists[0][0]))):
            return None
        are_many = type(lists[0][0]) is int and sum(map(len, lists)) >= _MANY_ITEMS
        if are_many and (integers := _small_integers(lists)) is not None:
            return cls(integers, (int,))
        flat: list[Any] = []
        for each in lists:
            flat += each
        kind = type(flat[0])
        if operator.countOf(map(type, flat), kind) < len(flat):
            return None
        values: Column
        if kind in (str, bytes):
            values = Text(object_array(flat), kind)
        elif kind in _DTYPES or np.dtype(kind).kind in "biuf":
            try:
                values = array_of_numbers(flat, kind)
            except OverflowError:
                return None
        else:
            return None
        return cls(RaggedColumn(values, splits_of(list(map(len, lists)))), (kind,))

    @classmethod
    def concatenate(cls, parts: Sequence[ListColumn]) -> ListColumn:
        return cls(column.join([part.arrays for part in parts]), parts[0].items)

    @property
    def spec(self) -> ListSpec:
        spec = column.spec(self.arrays)
        return ListSpec(spec.shape, spec.dtype, self.items)

    @property
    def layout(self) -> Hashable:
        return ListColumn, self.items, column.layout(self.arrays)

    @property
    def nbytes(self) -> int:
        return self.arrays.nbytes

    @property
    def has_empty_list(self) -> bool:
        if isinstance(self.arrays, RaggedColumn):
            return not self.arrays.lengths.all()
        return self.spec.shape is not None and self.spec.shape[0] == 0

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, rows: slice) -> ListColumn:
        return ListColumn(self.arrays[rows], self.items)

    def take(self, indices: Array) -> ListColumn:
        return ListColumn(column.take(self.arrays, indices), self.items)

    def borrowed(self) -> ListColumn:
        return ListColumn(column.borrowed(self.arrays), self.items)

    def stacked(self) -> Any:
        return column.stacked(self.arrays)

    def leaves(self) -> Iterable[Any]:
        batch, items = self.stacked(), self.items
        if len(items) > 1:
            return map(list, zip(*map(_converted, items, batch.T), strict=True))
        if items[0] not in _PYTHONS:
            return map(list, batch)
        return batch.to_list() if isinstance(batch, Ragged) else batch.tolist()

    def ungrouped(self) -> tuple[Column, Array | int]:
        return column.ungrouped(self.arrays)


def _small_integers(lists: Sequence[list[Any]]) -> RaggedColumn | None:
    """Lists as one column, if each item is exactly an `int` that fits in 32 bits.

    `marshal` checks each item's class as it packs it, in half the time of a pass for each.
    """
    splits = splits_of(list(map(len, lists)))
    try:
        records = np.frombuffer(marshal.dumps(list(lists), 2), _RECORD)
    except ValueError:
        return None
    if len(records) != 1 + len(lists) + splits[-1]:
        return None
    is_item = np.ones(len(records), bool)
    is_item[0] = is_item[splits[:-1] + np.arange(1, len(splits))] = False
    # All that precedes the first item of another kind is records, so its tag is found in place.
    if (records["tag"][is_item] != ord("i")).any():
        return None
    return RaggedColumn(records["value"][is_item].astype(np.int64), splits)


def _converted(kind: type, values: Array) -> Iterable[Any]:
    """The items at one position of the lists, as instances of their own class again."""
    typed = values.astype(_DTYPES.get(kind, kind))
    return typed.tolist() if kind in _DTYPES else typed
