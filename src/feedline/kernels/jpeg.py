"""Cuts a rectangle out of a baseline JPEG's scan, without decoding it (ITU-T T.81, annex F).

A scan is a row-major run of units, each of a few blocks of 64 coefficients. Only Huffman codes say
where a block ends, but passing over them is several times faster than decoding them.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel, subroutine
from feedline.kernels.huffman import CODE_BITS, Tables, find_ends, first_bits, word_at
from feedline.kernels.memory import big_word_at, byte_at, put_big_word

SLACK = 16
"""The spare bytes needed after a scan: enough for one leap past its end and one more read."""
DC_TABLE = bytes([0, 0, 0, 12, *[0] * 12, *range(12)])
"""The DC Huffman table of a cropped scan. Each size of difference is its own 4-bit code."""
_BIT_LENGTHS = np.frexp(np.arange(1 << 11))[1].astype(np.int8)
_ONES = 0x0101010101010101


@inlined
def _copy_plain_word(source: Any, at: int, target: Any, to: int) -> bool:
    """Copy eight bytes, and return whether there were eight and none was 0xFF."""
    if at + 8 > len(source):
        return False
    word = np.int64(big_word_at(source, at))
    put_big_word(target, to, word)
    return not (~word - _ONES) & word & _ONES << 7


@subroutine
def _unstuff(data: Any, scan: Any, ends: Any) -> bool:
    """Copy a scan without its stuffing and markers, recording where each restart interval ends.

    False unless there are exactly `len(ends)` intervals, followed by the end-of-image marker.
    """
    at = size = count = 0
    while at < len(data) - 1:
        if _copy_plain_word(data, at, scan, size):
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
def _write(cut: Any, at: int, bits: int, count: int) -> int:
    """Append 1 to 56 bits at bit position `at`, and return the new position."""
    kept = byte_at(cut, at >> 3) >> 8 - (at & 7)
    word = (kept << count | bits) << 64 - (at & 7) - count
    put_big_word(cut, at >> 3, word)
    return at + count


@inlined
def _write_difference(cut: Any, at: int, difference: int) -> int:
    size: Any = _BIT_LENGTHS[abs(difference)]
    return _write(cut, at, size << size | difference - (difference < 0) & (1 << size) - 1, 4 + size)


@subroutine
def _copy_units(tables: Any, kinds: Any, grid: Any, scratch: Any) -> int:
    """Copy the crop's units, and return their size in bytes, or -1 if the scan is damaged."""
    units, width, interval, top, bottom, left, right = grid
    scan, cut, intervals, levels, ends = scratch
    written = start = 0
    for index, stop in enumerate(intervals):  # Damage above the part may show only at the end.
        first = index * interval
        count = min(interval, units - first)
        if not find_ends(scan, start, stop, count * len(kinds), tables, ends):
            return -1
        at, start, block, column, levels[:, 0] = 8 * start, stop, 0, first % width, 0
        for unit in range(first, min(first + count, bottom * width)):
            is_kept = unit >= top * width and left <= column < right
            column = column + 1 if column + 1 < width else 0
            for kind in range(len(kinds)):
                # A DC coefficient is stored as its difference from the one before, which changes.
                level, word = levels[kinds[kind, 0]], word_at(scan, at)
                codes = tables.codes[kinds[kind, 1]]
                entry: Any = np.int64(codes[np.uint64(first_bits(word, CODE_BITS))])
                size = entry & 15
                bits = first_bits(word, (entry >> 8) + size) & (1 << size) - 1
                level[0] += bits - ((1 << size) - 1) * (2 * bits < 1 << size)
                rest, at, block = at + (entry >> 8) + size, ends[0, block], block + 1
                if is_kept:
                    difference = level[0] - level[1]
                    if abs(difference) >> 11:
                        return -1
                    written, level[1] = _write_difference(cut, written, difference), level[0]
                    for place in range(rest, at, 56):
                        size = min(56, at - place)
                        written = _write(cut, written, first_bits(word_at(scan, place), size), size)
    return _write(cut, written, 127, 7) >> 3


@subroutine
def _stuff(scan: Any, data: Any) -> int:
    """Copy a scan with a zero byte after each 0xFF, and return the new length."""
    at = size = 0
    while at < len(scan):
        if _copy_plain_word(scan, at, data, size):
            at, size = at + 8, size + 8
        else:
            data[size], data[size + 1] = scan[at], 0
            at, size = at + 1, size + 1 + (scan[at] == 0xFF)
    return size


@kernel(
    "const uint8[1d], (uint16[2d], uint16[1d], int32[1d]), const int64[2d], (int64, int64, int64, "
    "int64, int64, int64, int64), (uint8[1d], uint8[1d], int64[1d], int64[2d], int64[2d]), "
    "uint8[1d]"
)
def cut_out(data: Any, tables: Any, kinds: Any, grid: Any, scratch: Any, result: Any) -> int:
    """Write the cropped scan to `result`, and return its length, or -1 if `data` is damaged.

    For each block of a unit, `kinds` has its component, DC table and AC table. `grid` has, in
    units: their number, the width, the restart interval, and the part's top, bottom, left and
    right. `scratch` has room for both scans without markers and for each interval's end, two zeros
    for each component, and the `ends` of `find_ends`.
    """
    scan, cut, intervals = scratch[:3]
    if not _unstuff(data, scan, intervals):
        return -1
    size = _copy_units(Tables(*tables), kinds, grid, scratch)
    return -1 if size < 0 else _stuff(cut[:size], result)
