"""Storage for elements that come and go in any order."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.block import Block, Column, Columns, Rows, concatenate
from feedline.core.elements import Array, object_array
from feedline.core.origins import NO_ORIGIN
from feedline.core.text import Text

_GENEROUS_BYTES = 256 << 20
_ORIGINS, _ODD, _IS_ODD = "origins", "odd", "is odd"


class Pool:
    """Holds each element under a handle, as a row of columns wherever it can.

    The first block of columns decides their layout. Elements of any other, and failures, are odd:
    they are kept as objects.
    """

    def __init__(self, expected: int, limit: int):
        """It will hold `expected` elements or more, and at most `limit` and a block."""
        self._capacity = 0
        self._expected = expected
        self._limit = limit
        self._used = 0
        self._free = np.empty(0, np.int64)
        self._layout: tuple[Any, ...] | None = None
        self._arrays: dict[int | str, Array] = {}
        """One per column, by its number, and those of the others that have been needed."""

    def add(self, block: Block) -> Array:
        """Store a block's elements, and return their handles."""
        handles, rows = self._allocate(len(block), block.nbytes // len(block))
        if block.origins is not None or _ORIGINS in self._arrays:
            # Shifted, so that the zeros of a new array mean no origin.
            origins = NO_ORIGIN if block.origins is None else block.origins
            self._array(_ORIGINS, np.int64)[rows] = np.subtract(origins, NO_ORIGIN)

        if isinstance(block, Columns) and self._layout is None:
            self._layout = block.layout
        if isinstance(block, Columns) and block.layout == self._layout:
            for number, column in enumerate(block.columns):
                if column is not None:
                    values = column.objects() if isinstance(column, Text) else column
                    self._array(number, values.dtype, values.shape[1:])[rows] = values
        else:
            self._array(_ODD, object)[rows] = object_array(list(block.elements()))
            self._array(_IS_ODD, bool)[rows] = True
        return handles

    def remove(self, handles: Array) -> Block:
        """The elements with these handles."""
        odd = self._arrays[_IS_ODD][handles] if _IS_ODD in self._arrays else np.zeros(0, bool)
        block = self._mixed(handles, odd) if odd.any() else self._regular(handles)
        if _ORIGINS in self._arrays:
            block.origins = self._arrays[_ORIGINS][handles] + NO_ORIGIN
        return block

    def recycle(self, handles: Array) -> None:
        """Let new elements take the places of some that were removed."""
        self._free = np.concatenate([self._free, np.sort(handles)])  # To be written in order.

    def _regular(self, handles: Array) -> Columns:
        assert self._layout is not None
        structure, *leaves = self._layout
        columns: list[Column] = []
        for number, leaf in enumerate(leaves):
            values = leaf and self._arrays[number].take(handles, 0)
            columns.append(Text.of(values, leaf[1]) if leaf and leaf[0] is Text else values)
        return Columns(structure, columns, len(handles))

    def _mixed(self, handles: Array, odd: Array) -> Block:
        parts: list[Block] = [Rows(self._arrays[_ODD][handles[odd]].tolist())]
        self._arrays[_ODD][handles] = None
        self._arrays[_IS_ODD][handles] = False
        if odd.all():
            return parts[0]
        parts.append(self._regular(handles[~odd]))
        return concatenate(parts).take(np.argsort(np.argsort(~odd, kind="stable")))

    def _allocate(self, count: int, row_bytes: int) -> tuple[Array, Array | slice]:
        """New handles, and the fastest index that names their rows."""
        reused, self._free = self._free[:count], self._free[count:]
        start, self._used = self._used, self._used + count - len(reused)
        if self._used > self._capacity:
            # Generous, since memory costs nothing until it is written, and growing copies it all.
            generous = min(64 * self._used, _GENEROUS_BYTES // max(row_bytes, 1))
            wanted = max(2 * self._capacity, generous, self._expected + 2 * count)
            self._capacity = max(self._used, min(wanted, self._limit + 2 * count))
            for key in list(self._arrays):
                old = self._arrays.pop(key)
                self._array(key, old.dtype, old.shape[1:])[:start] = old[:start]
        handles = np.concatenate([reused, np.arange(start, self._used)])
        return handles, handles if len(reused) else slice(start, self._used)

    def _array(self, key: int | str, dtype: Any, shape: tuple[int, ...] = ()) -> Array:
        if key not in self._arrays:
            self._arrays[key] = np.zeros((self._capacity, *shape), dtype)
        return self._arrays[key]
