"""Reads a tf.Example's numeric features of fixed length in one pass, straight into their columns.

It knows only the form that every common writer gives: one map, whose entries are a key and then a
feature, with one packed list. Whatever else a record holds is left to the passes of `example`,
which take three times as long.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.example import FIRST, FLOATS, SECOND, find_key, is_key
from feedline.kernels.memory import number_at
from feedline.kernels.wire import DELIMITED, MALFORMED, read_field, read_varint

KIND, SIZE, START = range(3)
"""The columns of `layout`, which has a row per key: list kind, list length and output offset."""

_MARKS = ~0x7F7F7F7F7F7F7F7F  # The continuation bits of a varint.


@inlined
def _only_field(data: Any, at: int, stop: int, tag: int) -> int:
    """Where a field's value starts, or `MALFORMED` unless the field fills `data[at:stop]`."""
    found, start, end = read_field(data, at, stop)
    return start if found == tag and end == stop else MALFORMED


@inlined
def _entry(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    """A map entry's key start (or `MALFORMED`), key end and entry end."""
    headers = number_at(data, at, 4) if at + 4 <= stop else 0
    if headers & 0x80FF80FF == FIRST | FIRST << 16:  # Both have a length of one byte.
        key_end, end = at + 4 + (headers >> 24), at + 2 + (headers >> 8 & 0xFF)
        return (at + 4 if key_end <= end <= stop else MALFORMED), key_end, end
    entry_tag, entry, end = read_field(data, at, stop)
    key_tag, key, key_end = read_field(data, entry, end)
    return (key if entry_tag == key_tag == FIRST else MALFORMED), key_end, end


@inlined
def _packed_values(data: Any, at: int, stop: int, kind: int) -> int:
    """Where the values start, given the rest of an entry after its key, or else `MALFORMED`."""
    list_tag, size = kind << 3 | DELIMITED, stop - at - 6
    if 0 <= size < 0x80 - 4:  # The three headers then have two bytes each.
        lengths = (size + 4) << 8 | (size + 2) << 24 | size << 40
        if number_at(data, at - 2, 8) >> 16 == SECOND | list_tag << 16 | FIRST << 32 | lengths:
            return at + 6
    for tag in (SECOND, list_tag, FIRST):
        at = _only_field(data, at, stop, tag)
        if at == MALFORMED:
            break
    return at


@inlined
def _read_integer(data: Any, at: int, stop: int) -> tuple[int, int]:
    """As `read_varint`, and without a branch on its length if it has up to eight bytes."""
    if 0 < stop - at <= 8 and at + 8 <= len(data):
        ours = -1 << 8 * (stop - at - 1)
        word = number_at(data, at, 8) & ~(ours << 8)
        if word & _MARKS == _MARKS & ~ours:
            word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1
            word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2
            return (word & 0x0FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4, stop
    return read_varint(data, at, stop)


@kernel(
    "const uint8[1d], const int64[1d], const uint8[1d], const int64[1d], const int64[1d], "
    "const int64[2d], int64[1d], uint32[1d], bool[2d]"
)
def read(
    data: Any,
    splits: Any,
    keys: Any,
    key_splits: Any,
    slots: Any,
    layout: Any,
    integers: Any,
    floats: Any,
    present: Any,
) -> bool:
    """Fill the columns, or return false if a record has an unusual form.

    `floats` receives bit patterns. `present[key, record]` must come filled with false.
    """
    previous = -1
    for row in range(len(splits) - 1):
        stop = splits[row + 1]
        at = _only_field(data, splits[row], stop, FIRST)
        if at == MALFORMED:
            return False
        while at < stop:
            key, key_end, at = _entry(data, at, stop)
            if key == MALFORMED:
                return False
            index = previous + 1 if previous + 1 < len(layout) else 0
            if not is_key(data, key, key_end, keys, key_splits, index):
                index = find_key(data, key, key_end, keys, key_splits, slots)
            if index < 0:
                if _only_field(data, key_end, at, SECOND) == MALFORMED:
                    return False
                continue
            previous, column = index, np.uint64(index)
            kind, size = layout[column, KIND], layout[column, SIZE]
            start = _packed_values(data, key_end, at, kind)
            place = layout[column, START] + row * size
            if start == MALFORMED:
                return False
            if kind == FLOATS:
                if at - start != 4 * size:
                    return False
                floats[np.uint64(place)] = number_at(data, start, 4)
                if size > 1:  # A loop takes longer to set up than one value takes.
                    for item in range(1, size):
                        floats[np.uint64(place + item)] = number_at(data, start + 4 * item, 4)
            else:
                for item in range(size):
                    integers[np.uint64(place + item)], start = _read_integer(data, start, at)
                    if start == MALFORMED:
                        return False
                if start != at:
                    return False
            present[column, np.uint64(row)] = True
    return True
