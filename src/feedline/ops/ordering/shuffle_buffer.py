"""Storage for elements that come and go in any order."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from feedline.base import buffers
from feedline.base.warmup import count_and_check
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
_MIN_BUNDLE = 12
"""With fewer columns, transposing them costs more than their cache misses do."""
_STEPS_PER_ROW = 64
"""What `exchange` saves on a row, in the units of `count_and_check`."""
_ORIGINS, _OBJECTS, _IS_OBJECT = "origins", "objects", "is object"


class ShuffleBuffer:
    """Stores elements under integer handles, as rows of columns wherever possible.

    The first block of columns decides the layout. Failures, and elements with another layout, are
    kept as Python objects. Many columns of one dtype are stored as one matrix, a bundle, so that
    moving a row misses the cache once and not for each column.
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
        self._bundles: list[list[int]] = []
        """The numbers of each bundle's columns. Its array is stored under the first."""
        self._singles: list[int] = []
        """The numbers of all other columns."""
        self._heaps: dict[int, tuple[Array, int]] = {}
        """For each ragged column, its values and how much of that array has been written."""
        self._arrays: dict[int | str, Array] = {}
        """An array for each column, by its number, and for origins and objects once needed."""

    def add(self, block: Block) -> Array:
        """Store a block's elements, and return their handles."""
        handles, rows = self._allocate(len(block), block.nbytes // len(block))
        if (origins := self._shifted_origins(block)) is not None:
            self._array(_ORIGINS, np.int64)[rows] = origins

        if self._template is None and isinstance(block, Columns) and _can_hold(block):
            self._template, self._layout = block.take(handles[:0]), block.layout
            self._bundles, self._singles = _bundled(block)
        if (
            isinstance(block, Columns)
            and self._template is not None
            and block.layout != self._layout
        ):
            block = with_layout_of(block, self._template)
        if isinstance(block, Columns) and block.layout == self._layout:
            self._add_columns(block.columns, rows)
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
            block.origins = self._arrays[_ORIGINS].take(handles) + NO_ORIGIN
        return block

    def recycle(self, handles: Array) -> None:
        """Free these handles for later calls of `add`."""
        self._free = np.concatenate([self._free, np.sort(handles)])  # Sorted for faster writes.

    def can_exchange(self, block: Columns) -> bool:
        """Whether `exchange` takes this block: only numbers, and only once a job has run long."""
        is_regular = block.layout == self._layout and _IS_OBJECT not in self._arrays
        if not (is_regular and all(map(_is_numeric, block.columns))):
            return False
        if not count_and_check(ShuffleBuffer, _STEPS_PER_ROW * len(block)):
            return False
        from feedline.kernels.exchanging import exchange  # Numba is slow to import.

        return exchange.is_ready()

    def exchange(self, block: Columns, handles: Array) -> Columns:
        """Store element t under `handles[t]`, and then give out what `handles[t + 1]` holds.

        That is one pass over the storage, where `add` and `remove` are two. The first handle must
        come from `reserve`, and the last is free afterwards.
        """
        columns = list(block.columns)
        for bundle in self._bundles:
            matrix = exchanged(self._arrays[bundle[0]], handles, _as_matrix(columns, bundle))
            _unbundle(matrix, bundle, columns)
        for number in self._singles:
            columns[number] = exchanged(self._arrays[number], handles, columns[number])
        if (origins := self._shifted_origins(block)) is not None:
            origins = exchanged(self._array(_ORIGINS, np.int64), handles, origins) + NO_ORIGIN
        self.recycle(handles[-1:])
        return Columns(block.structure, columns, len(block), origins)

    def reserve(self) -> int:
        """A handle that holds nothing yet."""
        return int(self._allocate(1, 0)[0][0])

    def _shifted_origins(self, block: Block) -> Array | None:
        """What to store for a block's origins, so that the zeros of a new array mean no origin."""
        if block.origins is not None:
            return block.origins - NO_ORIGIN
        return np.zeros(len(block), np.int64) if _ORIGINS in self._arrays else None

    def _add_columns(self, columns: Sequence[Column | None], rows: Array | slice) -> None:
        for bundle in self._bundles:
            self._write(bundle[0], _as_matrix(columns, bundle), rows)
        for number in self._singles:
            if isinstance(source := _unpacked(columns[number]), RaggedColumn):
                self._add_ragged(number, source, rows)
            else:
                self._write(number, _as_array(source), rows)

    def _write(self, number: int, values: Array, rows: Array | slice) -> None:
        array = self._array(number, values.dtype, values.shape[1:])
        is_flat = values.flags.c_contiguous and values.size and not values.dtype.hasobject
        if is_flat and values.ndim > 1 and not isinstance(rows, slice):
            # Assigning starts a loop for each row, which takes longer than copying a short one.
            _as_records(array).put(rows, _as_records(values))
        else:
            array[rows] = values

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
        columns: list[Column | None] = [None] * len(self._template.columns)
        for bundle in self._bundles:
            _unbundle(self._arrays[bundle[0]].take(handles, 0), bundle, columns)
        for number in self._singles:
            like = _unpacked(self._template.columns[number])
            values = self._arrays[number].take(handles, 0)
            if isinstance(like, RaggedColumn):
                self._arrays[number][handles] = 0
                flat = self._heaps[number][0].take(ranges(values[:, 0], values[:, 1]), 0)
                splits = splits_of(values[:, 1]).astype(like.splits.dtype)
                columns[number] = RaggedColumn(_like(like.values, flat), splits, like.size)
            else:
                columns[number] = _like(like, values)
            if isinstance(lists := self._template.columns[number], ListColumn):
                columns[number] = ListColumn(cast(Column, columns[number]), lists.items)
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


def exchanged(stored: Array, rows: Array, incoming: Any) -> Array:
    """`ShuffleBuffer.exchange`, for one array."""
    from feedline.kernels.exchanging import exchange

    incoming = np.require(incoming, stored.dtype, ["C", "A"])
    outgoing = buffers.empty(incoming.shape, stored.dtype)
    words = f"u{min(stored.dtype.alignment, 8)}"  # The kernel only moves bits.
    held, new, old = (x.reshape(-1).view(words) for x in (stored, incoming, outgoing))
    exchange(held, rows, len(new) // len(incoming), new, old)
    return outgoing


def _is_numeric(source: Column | None) -> bool:
    return source is None or (type(source) is np.ndarray and source.dtype.kind in "biufcmM")


def _bundled(block: Columns) -> tuple[list[list[int]], list[int]]:
    """The numbers of the columns in each bundle, and of the other columns that hold values."""
    by_dtype: dict[Any, list[int]] = {}
    for number, source in enumerate(block.columns):
        if type(source) is np.ndarray and source.ndim == 1 and not source.dtype.hasobject:
            by_dtype.setdefault(source.dtype, []).append(number)
    bundles = [numbers for numbers in by_dtype.values() if len(numbers) >= _MIN_BUNDLE]
    taken = set(itertools.chain(*bundles))
    return bundles, [n for n, c in enumerate(block.columns) if c is not None and n not in taken]


def _as_matrix(columns: Sequence[Column | None], bundle: list[int]) -> Array:
    """A bundle's columns side by side, with a contiguous row for each element."""
    return np.ascontiguousarray(np.array([columns[number] for number in bundle]).T)


def _unbundle(matrix: Array, bundle: list[int], columns: list[Column | None]) -> None:
    """Put each of the matrix's columns in its place among `columns`."""
    for number, values in zip(bundle, np.ascontiguousarray(matrix.T), strict=True):
        columns[number] = values


def _as_records(array: Array) -> Array:
    """A view of a contiguous array with one opaque item for each row."""
    return array.reshape(len(array), -1).view(f"V{array.nbytes // len(array)}")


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
