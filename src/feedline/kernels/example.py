"""Reads and writes tf.Example and SequenceExample.

Each is a message of maps: field 1 holds features, and field 2 lists of them. A map is a repeated
field 1 of entries, whose key is field 1 and whose value is field 2. A feature holds one list, of
bytes (field 1), floats (2) or integers (3), and a list's values are its field 1.

A repeated message is merged. So the last entry for a key wins, lists of one kind are
joined, and a list of another kind replaces the earlier lists.

Reading takes three passes over a block: `locate`, `measure` and `fill`. The first two return the
index of a record that is malformed, or -1.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.memory import byte_at, copy, number_at
from feedline.kernels.wire import (
    DELIMITED,
    FIXED32,
    MALFORMED,
    VARINT,
    prepend_header,
    prepend_varint,
    read_field,
    read_varint,
    tag_of,
)

FIRST, SECOND, THIRD = (tag_of(number, DELIMITED) for number in (1, 2, 3))
NOTHING, BYTES, FLOATS, INTEGERS = range(4)
"""The kinds of list, by their fields' numbers."""

_ONE_INTEGER, _ONE_FLOAT = tag_of(1, VARINT), tag_of(1, FIXED32)


@inlined
def _hash(data: Any, start: int, stop: int) -> int:
    mixed = 0
    for at in range(start, stop):
        mixed = mixed * 257 + byte_at(data, at)
    return (mixed * 0x2545F4914F6CDD1D) >> 40


@kernel("const uint8[1d], const int64[1d], int64[1d]")
def hash_keys(keys: Any, key_splits: Any, slots: Any) -> None:
    """Build an open-addressing table in `slots`: all -1, a power of two longer than the keys."""
    for index in range(len(key_splits) - 1):
        slot = _hash(keys, key_splits[index], key_splits[index + 1]) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = index


@inlined
def is_key(data: Any, start: int, stop: int, keys: Any, key_splits: Any, index: int) -> bool:
    at = key_splits[np.uint64(index)]
    if key_splits[np.uint64(index + 1)] - at != stop - start:
        return False
    while start < stop and start + 8 <= len(data):  # `keys` is padded to allow this.
        if (number_at(keys, at, 8) ^ number_at(data, start, 8)) << 8 * max(8 + start - stop, 0):
            return False
        at, start = at + 8, start + 8
    while start < stop and byte_at(keys, at) == byte_at(data, start):
        at, start = at + 1, start + 1
    return start >= stop


@inlined
def find_key(data: Any, start: int, stop: int, keys: Any, key_splits: Any, slots: Any) -> int:
    slot = _hash(data, start, stop) & (len(slots) - 1)
    while True:
        index: int = slots[np.uint64(slot)]
        if index < 0 or is_key(data, start, stop, keys, key_splits, index):
            return index
        slot = (slot + 1) & (len(slots) - 1)


@kernel(
    "const uint8[1d], const int64[1d], int64, const uint8[1d], const int64[1d], const int64[1d], "
    "int64[3d], int64[2d]"
)
def locate(
    data: Any,
    splits: Any,
    map_tag: int,
    keys: Any,
    key_splits: Any,
    slots: Any,
    spans: Any,
    unknown: Any,
) -> int:
    """Put in `spans[record, key]`, which comes filled with -1, where that entry starts and ends.

    `unknown` receives the start and end of keys that are not in the table, as far as it has room.
    """
    seen = 0
    for row in range(len(splits) - 1):
        at, record_end = splits[row], splits[row + 1]
        while at < record_end:
            tag, in_map, at = read_field(data, at, record_end)
            if tag == MALFORMED:
                return row
            while tag == map_tag and in_map < at:
                entry_tag, entry, in_map = read_field(data, in_map, at)
                if entry_tag == MALFORMED:
                    return row
                if entry_tag != FIRST:
                    continue
                key = key_end = in_entry = entry
                while in_entry < in_map:
                    part_tag, part, in_entry = read_field(data, in_entry, in_map)
                    if part_tag == MALFORMED:
                        return row
                    if part_tag == FIRST:
                        key, key_end = part, in_entry
                index = find_key(data, key, key_end, keys, key_splits, slots)
                if index >= 0:
                    spans[row, index, 0], spans[row, index, 1] = entry, in_map
                elif seen < len(unknown):
                    unknown[seen, 0], unknown[seen, 1] = key, key_end
                    seen += 1
    return -1


@kernel("const uint8[1d], const int64[2d], int64[1d], int64[3d]")
def locate_steps(data: Any, entries: Any, counts: Any, spans: Any) -> int:
    """Count each feature list's steps, and put their bounds in `spans` as far as it has room."""
    total = 0
    for row in range(len(entries)):
        at, stop, before = entries[row, 0], entries[row, 1], total
        while at < stop:
            tag, in_list, at = read_field(data, at, stop)
            while tag == SECOND and in_list < at:
                start = in_list
                step_tag, _, in_list = read_field(data, in_list, at)
                if step_tag == MALFORMED:
                    return row
                if step_tag == FIRST:
                    if total < len(spans):
                        spans[total, 0, 0], spans[total, 0, 1] = start, in_list
                    total += 1
        counts[row] = total - before
    return -1


@inlined
def _measure_list(data: Any, at: int, stop: int, kind: int) -> tuple[int, int]:
    """A list's number of values or else `MALFORMED`, and the total size of its strings."""
    count = size = 0
    while at < stop:
        tag, start, at = read_field(data, at, stop)
        if tag == MALFORMED:
            return MALFORMED, 0
        if kind == BYTES:
            if tag == FIRST:
                count, size = count + 1, size + at - start
        elif kind == FLOATS:
            if tag in (FIRST, _ONE_FLOAT):
                if (at - start) & 3:
                    return MALFORMED, 0
                count += (at - start) >> 2
        elif tag in (FIRST, _ONE_INTEGER):
            while start < at:
                start = read_varint(data, start, at)[1]
                if start == MALFORMED:
                    return MALFORMED, 0
                count += 1
    return count, size


@kernel("const uint8[1d], const int64[3d], int64, int8[2d], int64[2d], int64[2d], int64[1d]")
def measure(
    data: Any, spans: Any, feature_tag: int, kinds: Any, counts: Any, begins: Any, sizes: Any
) -> int:
    """For the feature in each span: its kind, its number of values, and where they begin.

    The bytes of each column's strings are added to `sizes`.
    """
    for row in range(spans.shape[0]):
        for column in range(spans.shape[1]):
            at, stop = spans[row, column, 0], spans[row, column, 1]
            kind = count = size = begin = 0
            while at < stop:
                tag, in_feature, at = read_field(data, at, stop)
                while tag == feature_tag and in_feature < at:
                    list_tag, start, in_feature = read_field(data, in_feature, at)
                    if list_tag == MALFORMED:
                        return row
                    if list_tag in (FIRST, SECOND, THIRD):
                        if list_tag >> 3 != kind:
                            kind, count, size, begin = list_tag >> 3, 0, 0, start
                        more, more_size = _measure_list(data, start, in_feature, kind)
                        if more == MALFORMED:
                            return row
                        count, size = count + more, size + more_size
            kinds[row, column], counts[row, column], begins[row, column] = kind, count, begin
            sizes[column] += size
    return -1


@kernel(
    "const uint8[1d], const int64[3d], int64, const int8[2d], const int64[2d], int64[1d], "
    "int64[1d], uint8[1d], int64[1d], uint8[1d]"
)
def fill(
    data: Any,
    spans: Any,
    feature_tag: int,
    kinds: Any,
    begins: Any,
    places: Any,
    integers: Any,
    floats: Any,
    ends: Any,
    strings: Any,
) -> None:
    """Write the values that `measure` counted. Each column has to be of one kind.

    A column's values go to `integers`, the bytes of `floats` or `ends` from `places[column]` on.
    For strings, `ends[places[column]]` must hold the column's start in `strings`.
    """
    for row in range(spans.shape[0]):
        for column in range(spans.shape[1]):
            at, stop = spans[row, column, 0], spans[row, column, 1]
            kind, begin, place = kinds[row, column], begins[row, column], places[column]
            while at < stop:
                tag, in_feature, at = read_field(data, at, stop)
                while tag == feature_tag and in_feature < at:
                    list_tag, in_list, in_feature = read_field(data, in_feature, at)
                    if list_tag != kind << 3 | DELIMITED or in_list < begin:
                        continue
                    while in_list < in_feature:
                        value_tag, start, in_list = read_field(data, in_list, in_feature)
                        if kind == BYTES:
                            if value_tag == FIRST:
                                ends[place + 1] = copy(data, start, in_list, strings, ends[place])
                                place += 1
                        elif kind == FLOATS:
                            if value_tag in (FIRST, _ONE_FLOAT):
                                place = copy(data, start, in_list, floats, 4 * place) >> 2
                        elif value_tag in (FIRST, _ONE_INTEGER):
                            while start < in_list:
                                integers[place], start = read_varint(data, start, in_list)
                                place += 1
            places[column] = place


@kernel(
    "const uint8[1d], const int64[1d], const int64[1d], const int64[2d], const int64[1d], "
    "const uint8[1d], const int64[1d], const uint8[1d], uint8[1d], int64[1d]"
)
def write(
    keys: Any,
    key_splits: Any,
    kinds: Any,
    bounds: Any,
    integers: Any,
    floats: Any,
    ends: Any,
    strings: Any,
    data: Any,
    splits: Any,
) -> None:
    """Write a tf.Example for each row, from the end of `data` back, so that lengths are known.

    A feature's values lie from `bounds[column, row]` to the next bound, in the arrays that `fill`
    writes. A feature of a negative kind gets no list in a row where it has no values.
    """
    at = splits[-1] = len(data)
    for row in range(len(splits) - 2, -1, -1):
        for column in range(len(kinds) - 1, -1, -1):
            first, last = bounds[column, row], bounds[column, row + 1]
            kind, end = abs(kinds[column]), at
            if kind == BYTES:
                for index in range(last - 1, first - 1, -1):
                    start = at - (ends[index + 1] - ends[index])
                    copy(strings, ends[index], ends[index + 1], data, start)
                    at = prepend_header(data, start, at, FIRST)
            elif kind == FLOATS:
                at -= 4 * (last - first)
                copy(floats, 4 * first, 4 * last, data, at)
            else:
                for index in range(last - 1, first - 1, -1):
                    at = prepend_varint(data, at, integers[index])
            if kind != BYTES and last > first:
                at = prepend_header(data, at, end, FIRST)
            if kinds[column] > 0 or last > first:
                at = prepend_header(data, at, end, kind << 3 | DELIMITED)
            at = prepend_header(data, at, end, SECOND)
            start = at - (key_splits[column + 1] - key_splits[column])
            copy(keys, key_splits[column], key_splits[column + 1], data, start)
            at = prepend_header(data, prepend_header(data, start, at, FIRST), end, FIRST)
        at = splits[row] = prepend_header(data, at, splits[row + 1], FIRST)
