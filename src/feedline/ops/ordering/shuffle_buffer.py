"""Storage for elements that come and go in any order."""

from typing import Any, cast

import numpy as np

from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.elements import Array, copy_of_value, object_array
from feedline.data.joining import concatenate, with_layout_of
from feedline.data.list_column import ListColumn
from feedline.data.object_column import ObjectColumn
from feedline.data.origins import NO_ORIGIN
from feedline.data.ragged import ranges, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text

_MAX_RESERVED_BYTES = 256 << 20
_ORIGINS, _OBJECTS, _IS_OBJECT = "origins", "objects", "is object"


class ShuffleBuffer:
    """Stores elements under integer handles, as rows of columns wherever possible.

    The first block of columns decides the layout. Failures, and elements with another layout, are
    kept as Python objects.
    """

    def __init__(self, expected: int, limit: int):
        """The buffer will hold at least `expected` elements, and at most `limit` plus a block."""
        self._capacity = 0
        self._expected = expected
        self._limit = limit
        self._used = 0
        self._free = np.empty(0, np.int64)
        self._layout: tuple[Any, ...] | None = None
        self._template: Columns | None = None
        self._heaps: dict[int, tuple[Array, int]] = {}
        """For each ragged column, its values and how much of that array has been written."""
        self._arrays: dict[int | str, Array] = {}
        """An array for each column, by its number, and for origins and objects once needed."""

    def add(self, block: Block) -> Array:
        """Store a block's elements, and return their handles."""
        handles, rows = self._allocate(len(block), block.nbytes // len(block))
        if block.origins is not None or _ORIGINS in self._arrays:
            # Shifted, so that the zeros of a new array mean no origin.
            origins = NO_ORIGIN if block.origins is None else block.origins
            self._array(_ORIGINS, np.int64)[rows] = np.subtract(origins, NO_ORIGIN)

        if self._template is None and isinstance(block, Columns) and _can_hold(block):
            self._template, self._layout = block.take(handles[:0]), block.layout
        if (
            isinstance(block, Columns)
            and self._template is not None
            and block.layout != self._layout
        ):
            block = with_layout_of(block, self._template)
        if isinstance(block, Columns) and block.layout == self._layout:
            for number, source in enumerate(map(_unpacked, block.columns)):
                if isinstance(source, RaggedColumn):
                    self._add_ragged(number, source, rows)
                elif source is not None:
                    values = _as_array(source)
                    self._array(number, values.dtype, values.shape[1:])[rows] = values
        else:
            # A row of a column is a view, which would keep its whole block alive.
            elements = (
                map(copy_of_value, block.elements())
                if isinstance(block, Columns)
                else block.elements()
            )
            self._array(_OBJECTS, object)[rows] = object_array(list(elements))
            self._array(_IS_OBJECT, bool)[rows] = True
        return handles

    def remove(self, handles: Array) -> Block:
        """The elements with these handles."""
        flags = self._arrays.get(_IS_OBJECT)
        irregular = np.zeros(0, bool) if flags is None else flags[handles]
        block = self._mixed(handles, irregular) if irregular.any() else self._regular(handles)
        if _ORIGINS in self._arrays:
            block.origins = self._arrays[_ORIGINS][handles] + NO_ORIGIN
        return block

    def recycle(self, handles: Array) -> None:
        """Free these handles for later calls of `add`."""
        self._free = np.concatenate([self._free, np.sort(handles)])  # Sorted for faster writes.

    def _add_ragged(self, number: int, source: RaggedColumn, rows: Array | slice) -> None:
        """Append the values to the column's heap, and store each row's offset and length."""
        spans, values = self._array(number, np.int64, (2,)), _as_array(source.values)
        heap, used = self._heaps.get(number, (values[:0].copy(), 0))
        if used + len(values) > len(heap):
            # The values still held move to the front of a new heap, with as much room again.
            held = spans[: self._used]
            kept = heap[ranges(held[:, 0], held[:, 1])]
            held[:, 0], used = splits_of(held[:, 1])[:-1], len(kept)
            heap = np.zeros((2 * (used + len(values)), *heap.shape[1:]), heap.dtype)
            heap[:used] = kept
        heap[used : used + len(values)] = values
        spans[rows] = np.stack([source.splits[:-1] + np.int64(used), source.lengths], 1)
        self._heaps[number] = heap, used + len(values)

    def _regular(self, handles: Array) -> Columns:
        assert self._template is not None
        columns: list[Column | None] = []
        for number, like in enumerate(map(_unpacked, self._template.columns)):
            values = None if like is None else self._arrays[number].take(handles, 0)
            if values is not None and isinstance(like, RaggedColumn):
                self._arrays[number][handles] = 0
                flat = self._heaps[number][0].take(ranges(values[:, 0], values[:, 1]), 0)
                splits = splits_of(values[:, 1]).astype(like.splits.dtype)
                columns.append(RaggedColumn(_like(like.values, flat), splits, like.size))
            else:
                columns.append(None if values is None else _like(like, values))
            if isinstance(lists := self._template.columns[number], ListColumn):
                columns[-1] = ListColumn(cast(Column, columns[-1]), lists.items)
        return Columns(self._template.structure, columns, len(handles))

    def _mixed(self, handles: Array, irregular: Array) -> Block:
        parts: list[Block] = [Rows(self._arrays[_OBJECTS][handles[irregular]].tolist())]
        self._arrays[_OBJECTS][handles] = None
        self._arrays[_IS_OBJECT][handles] = False
        if irregular.all():
            return parts[0]
        parts.append(self._regular(handles[~irregular]))
        return concatenate(parts).take(np.argsort(np.argsort(~irregular, kind="stable")))

    def _allocate(self, count: int, row_bytes: int) -> tuple[Array, Array | slice]:
        """New handles, and the fastest index that names their rows."""
        reused, self._free = self._free[:count], self._free[count:]
        start, self._used = self._used, self._used + count - len(reused)
        if self._used > self._capacity:
            # Over-allocate: memory costs nothing until it is written, and growing copies it all.
            reserved = min(64 * self._used, _MAX_RESERVED_BYTES // max(row_bytes, 1))
            wanted = max(2 * self._capacity, reserved, self._expected + 2 * count)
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


def _can_hold(block: Columns) -> bool:
    flat = (c.values if isinstance(c, RaggedColumn) else c for c in map(_unpacked, block.columns))
    return all(c is None or isinstance(c, np.ndarray | Text | ObjectColumn) for c in flat)


def _unpacked(source: Column | None) -> Column | None:
    return source.arrays if isinstance(source, ListColumn) else source


def _as_array(source: Any) -> Array:
    if isinstance(source, ObjectColumn):
        return source.stacked()
    array: Array = source.objects() if isinstance(source, Text) else source
    return array


def _like(template: Column | None, values: Array) -> Column:
    if isinstance(template, ObjectColumn):
        return ObjectColumn(values.reshape(-1), template.item_bytes, values.shape)
    return Text.of(values, template.dtype) if isinstance(template, Text) else values
