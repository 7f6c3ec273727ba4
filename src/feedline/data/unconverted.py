"""A block of the user's own objects, which become elements only in the form that is asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.block import Columns, Rows, is_plain_value, size_of
from feedline.data.columnar import columnar
from feedline.data.elements import Array, Element, to_element, to_element_sharing_lists


class Unconverted(Rows):
    """The items of a list at some indices. `convert` makes one an element, or else a `Failure`."""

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

    def lent(self) -> list[Element]:
        if self._rows is None:
            with contextlib.suppress(Exception):
                return list(map(to_element_sharing_lists, self._values))
        return self.rows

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
