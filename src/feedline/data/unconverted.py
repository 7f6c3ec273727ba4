"""A block of the user's own objects, which become elements only in the form that is asked for."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import Failure
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows, is_plain_value, size_of
from feedline.data.columnar import columnar
from feedline.data.elements import (
    FINAL_LEAVES,
    PLAIN_DTYPES,
    Array,
    Element,
    array_of_numbers,
    to_element,
)

_DTYPE, _IS_CONTIGUOUS, _RANK = map(operator.attrgetter, ("dtype", "flags.c_contiguous", "ndim"))


class Unconverted(Rows):
    """A list's items, or a function's results, which may share memory with anything.

    `convert` takes a value and its index, and gives an element or else a `Failure`.
    """

    __slots__ = ("_convert", "_indices", "_rows", "_values")

    def __init__(
        self, values: list[Any], indices: range | Array, convert: Callable[[Any, int], Element]
    ):
        self._values, self._indices, self._convert = values, indices, convert
        self._rows: list[Element] | None = None
        self.origins = None

    @property
    def rows(self) -> list[Element]:  # type: ignore[override]
        if self._rows is None:
            try:
                self._rows = list(map(to_element, self._values))
            except Exception:
                self._rows = list(map(self._convert, self._values, map(int, self._indices)))
        return self._rows

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: slice) -> Rows:
        if self._rows is not None:
            return Rows(self._rows[rows])
        return Unconverted(self._values[rows], self._indices[rows], self._convert)

    def take(self, indices: Array) -> Rows:
        if self._rows is not None:
            return super().take(indices)
        values = list(map(self._values.__getitem__, indices.tolist()))
        return Unconverted(values, np.asarray(self._indices)[indices], self._convert)

    def lent(self, keys: tuple[Any, ...] | None) -> Iterable[Element]:
        if self._rows is None:
            try:
                return _lent(self._values, keys)
            except Exception:
                pass  # An item can't be converted, and will be a `Failure`.
        return self.rows

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Unconverted | None:
        """The blocks as one, if all are from one stage and none has been converted yet."""
        parts = [x for x in blocks if type(x) is cls and x._rows is None]
        if len(parts) < len(blocks) or any(x._convert != parts[0]._convert for x in parts):
            return None
        values = [value for part in parts for value in part._values]
        return cls(values, np.concatenate([x._indices for x in parts]), parts[0]._convert)

    @property
    def has_failed(self) -> bool:
        """Whether a conversion so far has given a `Failure`."""
        return self._rows is not None and Failure in map(type, self._rows)

    def is_plain(self) -> bool:
        return is_plain_value(self._values[0]) if self._rows is None else super().is_plain()

    def as_columns(self) -> Columns | None:
        found = columnar(self._values if self._rows is None else self._rows)
        return None if found is None else Columns(*found, len(self))

    @property
    def nbytes(self) -> int:
        return len(self) * size_of(self._values[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.rows,)


def _lent(values: Sequence[Any], keys: tuple[Any, ...] | None = None) -> Sequence[Any]:
    """The values as elements that share all they can: `values` itself, if nothing differs."""
    first, count = values[0], len(values)
    kind = type(first)
    if operator.countOf(map(type, values), kind) == count:
        if kind in FINAL_LEAVES or (kind is np.ndarray and _are_standard(values)):
            return values
        if kind is list and is_plain_value(next(filter(None, values), [])):
            return values
        if kind is int or kind is float:
            return list(array_of_numbers(values, kind).flat)
        if kind is tuple and first and operator.countOf(map(len, values), len(first)) == count:
            return list(zip(*map(_lent, zip(*values, strict=True)), strict=True))
        if kind is dict and first and (dicts := _lent_dicts(values, keys)) is not None:
            return dicts
    return list(map(to_element, values))


def _lent_dicts(rows: Sequence[Any], keys: tuple[Any, ...] | None) -> Sequence[Any] | None:
    if not keys:
        if FINAL_LEAVES.issuperset(
            map(type, itertools.chain.from_iterable(map(dict.values, rows)))
        ):
            return rows
        keys = tuple(rows[0])
        if list(itertools.chain.from_iterable(rows)) != [*keys] * len(rows):
            return None
    try:
        given = [list(map(operator.itemgetter(key), rows)) for key in keys]
    except KeyError:
        return None
    lent = list(map(_lent, given))
    return rows if all(map(operator.is_, given, lent)) else list(nest.dicts_of(keys, lent))


def _are_standard(arrays: Sequence[Array]) -> bool:
    """Whether the arrays differ from the copies that `to_element` makes only in their address."""
    dtype, count = arrays[0].dtype, len(arrays)
    return (
        dtype in PLAIN_DTYPES
        and operator.countOf(map(_DTYPE, arrays), dtype) == count
        and all(map(_IS_CONTIGUOUS, arrays))
        and all(map(_RANK, arrays))
    )
