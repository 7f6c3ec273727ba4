"""Cuts a rectangle out of a baseline JPEG's scan, without decoding it (ITU-T T.81, annex F).

A scan is a row-major run of units, each of a few blocks of 64 coefficients. Only Huffman codes say
where a block ends, but passing over them is several times faster than decoding them.

A table maps the next 16 bits to a code's length and symbol, or to 0. After those entries come the
leaps: for the next 12 bits, the bits and coefficients that all of the codes in them pass over.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.memory import big_word_at, byte_at, copy, number_at, put_big_word

_CODES, _LEAP_BITS = 1 << 16, 12
TABLE_SIZE = _CODES + (1 << _LEAP_BITS)
SLACK = 272
"""More bytes than the longest block, and a look past its end, can take."""
DC_TABLE = bytes([0, 0, 0, 12, *[0] * 12, *range(12)])
"""That of a scan which has been cut. Each size of a difference is its own code, in 4 bits."""
_ENDED = 256
"""The code that ends a block counts as so many coefficients."""
_BIT_LENGTHS = np.frexp(np.arange(1 << 11))[1].astype(np.int8)
_ONES = 0x0101010101010101


@inlined
def _word_at(data: Any, at: int) -> Any:
    """At least 57 bits from bit `at` on, the first of them highest."""
    return big_word_at(data, at >> 3) << np.uint64(at & 7)


@inlined
def _first(word: Any, count: int) -> Any:
    return np.int64(word >> np.uint64(64 - count))


@inlined
def _leap_of(entry: int) -> int:
    """Bits, and from bit 6 on, coefficients."""
    length, zeros, size = entry >> 8, entry >> 4 & 15, entry & 15
    return length + size | (zeros + 1 if size or zeros == 15 else _ENDED) << 6


@kernel
def fill_table(definition: Any, table: Any) -> bool:
    """From 16 counts of codes, by length, and their symbols. False if those can't all exist."""
    at, symbol = 0, 16
    for length in range(1, 17):
        for _ in range(definition[length - 1]):
            stop = at + (_CODES >> length)
            if stop >= _CODES or symbol >= len(definition):
                return False
            table[at:stop] = length << 8 | definition[symbol]
            at, symbol = stop, symbol + 1
    table[at:_CODES] = 0
    for bits in range(1 << _LEAP_BITS):
        leap = 0
        while leap < 48 << 6 and leap & 63 < _LEAP_BITS:
            used = leap & 63
            entry = np.int64(table[bits << 16 - _LEAP_BITS + used & _CODES - 1])
            if not 0 < entry >> 8 <= _LEAP_BITS - used:
                break
            leap += _leap_of(entry)  # type: ignore[arg-type]
        table[_CODES + bits] = leap or 64 << 6
    return True


@kernel
def _unstuff(data: Any, scan: Any, ends: Any) -> bool:
    """Copy a scan without its markers, noting where each restart interval ends.

    False unless there are as many as `ends` has room for, and then the end of the image.
    """
    at = size = count = 0
    while at < len(data) - 1:
        if at + 8 <= len(data):
            word = number_at(data, at, 8)
            if not (~word - _ONES) & word & _ONES << 7:  # No byte is 0xFF.
                for index in range(8):
                    scan[np.uint64(size + index)] = word >> 8 * index
                at, size = at + 8, size + 8
                continue
        byte, marker = byte_at(data, at), byte_at(data, at + 1)
        if byte != 0xFF or marker == 0:
            scan[size], size = byte, size + 1
        else:
            ends[count], count = size, count + 1
            if count == len(ends) or marker != 0xD0 + (count - 1) % 8:
                return bool(count == len(ends) and marker == 0xD9)
        at += 1 + (byte == 0xFF)
    return False


@inlined
def _block_end(scan: Any, at: int, table: Any) -> int:
    """Pass over a block's 63 AC coefficients. -1 if they are damaged."""
    count, word = 1, _word_at(scan, at)
    ahead = word
    while True:
        leap: Any = np.int64(table[np.uint64(_CODES + _first(ahead, _LEAP_BITS))])
        reached = count + (leap >> 6)
        if reached >= 64:
            if _ENDED <= reached < _ENDED + 64:
                return at + (leap & 63)  # type: ignore[no-any-return]
            entry: Any = np.int64(table[np.uint64(_first(ahead, 16))])
            leap = _leap_of(entry)
            reached = count + (leap >> 6)
            if not entry or reached >= 64:
                return at + (leap & 63) if entry and not 64 < reached < _ENDED else -1
        at, count = at + (leap & 63), reached
        # The next look-up takes its bits from the old word, and so does not wait for the new one.
        ahead, word = word << np.uint64(leap & 63), _word_at(scan, at)


@inlined
def _write(cut: Any, at: int, bits: int, count: int) -> int:
    """Put 1 to 56 bits at bit `at`, after those that are there, and say where they end."""
    kept = byte_at(cut, at >> 3) >> 8 - (at & 7)
    word = (kept << count | bits) << 64 - (at & 7) - count
    put_big_word(cut, at >> 3, word)
    return at + count


@inlined
def _write_difference(cut: Any, at: int, difference: int) -> int:
    size: Any = _BIT_LENGTHS[abs(difference)]
    return _write(cut, at, size << size | difference - (difference < 0) & (1 << size) - 1, 4 + size)


@kernel
def _copy_units(
    scan: Any, ends: Any, tables: Any, blocks: Any, grid: Any, levels: Any, cut: Any
) -> int:
    """Say how many bytes they take, or -1 if the scan is damaged."""
    units, width, interval, top, bottom, left, right = grid
    at = written = restarts = column = 0
    for unit in range(units):  # Damage above the part may show only at the end.
        if unit == (restarts + 1) * interval:
            if at + 7 >> 3 != ends[restarts]:
                return -1
            at, restarts, levels[:, 0] = 8 * ends[restarts], restarts + 1, 0
        is_kept = top * width <= unit < bottom * width and left <= column < right
        column = column + 1 if column + 1 < width else 0
        for index in range(len(blocks)):
            # A DC coefficient is stored as its difference from the one before, which changes.
            level = levels[blocks[index, 0]]
            word = _word_at(scan, at)
            entry: Any = np.int64(tables[blocks[index, 1], np.uint64(_first(word, 16))])
            size = entry & 255
            if not entry or size > 11:
                return -1
            bits = _first(word, (entry >> 8) + size) & (1 << size) - 1
            level[0] += bits - ((1 << size) - 1) * (2 * bits < 1 << size)
            start = at + (entry >> 8) + size
            at = _block_end(scan, start, tables[blocks[index, 2]])
            if not 0 <= at <= 8 * ends[restarts] or abs(level[0] - level[1]) >> 11:
                return -1
            if is_kept:
                written, level[1] = _write_difference(cut, written, level[0] - level[1]), level[0]
                for place in range(start, at, 56):
                    count = min(56, at - place)
                    written = _write(cut, written, _first(_word_at(scan, place), count), count)
    return _write(cut, written, 127, 7) >> 3 if at + 7 >> 3 == ends[restarts] else -1


@kernel
def _stuff(scan: Any, data: Any) -> int:
    """Copy a scan with a zero after each 0xFF, and say how long that makes it."""
    start = size = 0
    for at in range(len(scan)):
        if scan[at] == 0xFF:
            size = copy(scan, start, at + 1, data, size) + 1
            data[size - 1], start = 0, at + 1
    return copy(scan, start, len(scan), data, size)


@kernel
def cut_out(data: Any, tables: Any, blocks: Any, grid: Any, scratch: Any, result: Any) -> int:
    """Write a scan of some of the units in `data`, and say how long it is. -1 if it is damaged.

    For each block of a unit, `blocks` has its component, DC table and AC table. `grid` has, in
    units: their number, the width, the restart interval, and the part's top, bottom, left and
    right. `scratch` has room for both scans without markers, for each interval's end, and two
    zeros for each component.
    """
    scan, cut, ends, levels = scratch
    if not _unstuff(data, scan, ends):
        return -1
    size = _copy_units(scan, ends, tables, blocks, grid, levels, cut)
    return -1 if size < 0 else _stuff(cut[:size], result)
