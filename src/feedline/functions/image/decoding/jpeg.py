"""Parses a JPEG's header, and crops the file without decoding it. A "unit" is an MCU.

simplejpeg can't crop, and libjpeg's own crop still decodes every code before the part that it
keeps. Passing over those codes takes a fraction of the time, so a crop is cut out as a smaller
JPEG.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.base.errors import DataLossError
from feedline.data.elements import Array
from feedline.kernels import huffman, jpeg

FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
START, END = b"\xff\xd8", b"\xff\xd9"
BASELINE_MARKERS, PROGRESSIVE_MARKERS, LOSSLESS_MARKERS = (0xC0, 0xC1), (0xC2, 0xCA), (0xC3, 0xCB)
TABLES, SCAN, RESTARTS, ADOBE = 0xC4, 0xDA, 0xDD, 0xEE
_SEGMENT_MARKERS = frozenset(range(0xC0, 0xFF)) - frozenset(range(0xD0, 0xD8))
_MAX_BLOCKS, _MAX_TABLES = 10, 8
"""The standard's limits on the blocks in a unit, and on the Huffman tables in a scan."""
_MAX_CROP_FRACTION = 0.75
"""For a crop of more than this fraction of the area, decoding the whole image is faster."""
_NEW_TABLES = b"".join(
    struct.pack(">BBHB", 0xFF, TABLES, 3 + len(jpeg.DC_TABLE), slot) + jpeg.DC_TABLE
    for slot in range(4)
)


def segments(contents: memoryview) -> list[memoryview]:
    """A JPEG's header segments. The last is the first scan's, and runs to the end of the file."""
    parts: list[memoryview] = []
    at, stop = 2, len(contents) - 10
    while at < stop:
        if (marker := contents[at + 1] if contents[at] == 0xFF else 0) == SCAN:
            return [*parts, contents[at:]]
        if marker in _SEGMENT_MARKERS:
            # The length counts its own two bytes. Decoders skip both even if the length is less.
            length = contents[at + 2] * 256 + contents[at + 3]
            parts.append(contents[at : (at := at + 2 + (length if length > 2 else 2))])
        else:
            at += 1
    raise DataLossError("The JPEG is damaged: it ends within its header.")


def tables_in(definitions: bytes) -> dict[int, bytes]:
    """The Huffman tables in a segment, by slot. AC tables have the slots from 0x10 on."""
    tables, at = {}, 0
    while at < len(definitions):
        stop = at + 17 + sum(definitions[at + 1 : at + 17])
        tables[definitions[at]], at = definitions[at + 1 : stop], stop
    return tables


def fill_table(tables: dict[int, bytes], slot: int, codes: Array, leaps: Array) -> bool:
    """Fill one row of each of `huffman.Tables`. False if the table is absent or not valid."""
    definition = np.frombuffer(tables.get(slot, b""), np.uint8)
    is_sound = len(definition) > 16 and (slot >> 4 or definition[16:].max() < 16)
    return bool(is_sound and huffman.fill_table(definition, slot < 0x10, codes, leaps))


class _Coding(NamedTuple):
    unit: tuple[int, int]
    """A unit's height and width, in pixels."""
    blocks: Array
    tables: huffman.Tables


class JpegCrop(NamedTuple):
    """A plan for a smaller JPEG that holds the given rows and columns of the original."""

    rows: range
    columns: range
    header: bytes
    scan: Array
    coding: _Coding
    grid: tuple[int, ...]

    def contents(self) -> bytes | None:
        """The bytes of the smaller JPEG, or `None` if the original is damaged."""
        scan = _cut_scan(self.scan, self.coding, self.grid)
        return None if scan is None else b"".join([self.header, scan, END])


def plan_crop(parts: Sequence[memoryview], rows: range, columns: range) -> JpegCrop | None:
    """Plan a crop that covers these pixels. `None` if that can't be done yet, or would not pay."""
    if not (jpeg.cut_out.is_ready() and huffman.fill_table.is_ready()):
        return None
    *header, last = parts
    start = 2 + int.from_bytes(last[2:4])
    frames = [x for x in header if x[1] in FRAME_MARKERS]
    if len(frames) != 1 or len(frames[0]) < 10 or frames[0][1] not in BASELINE_MARKERS:
        return None
    definitions = b"".join(x[4:] for x in header if x[1] == TABLES)
    coding = _coding(bytes(frames[0][9:]), bytes(last[4:start]), definitions)
    if coding is None:
        return None
    height, width = struct.unpack_from(">HH", frames[0], 5)
    down, across = coding.unit
    rows, columns = _in_units(rows, down, height), _in_units(columns, across, width)
    # libjpeg smooths no colours in an image that is only a few pixels wide.
    if len(rows) * len(columns) > _MAX_CROP_FRACTION * height * width or len(columns) < 8:
        return None

    per_row = -(-width // across)
    units = per_row * -(-height // down)
    interval = [0, *(int.from_bytes(x[4:6]) for x in header if x[1] == RESTARTS)][-1] or units
    bounds = rows.start // down, -(-rows.stop // down), columns.start // across
    grid = (units, per_row, interval, *bounds, -(-columns.stop // across))
    scan = np.frombuffer(last[start:], np.uint8)
    frame = b"".join([frames[0][:5], struct.pack(">HH", len(rows), len(columns)), frames[0][9:]])
    kept = (frame if x is frames[0] else x for x in header if x[1] != RESTARTS)
    new_header = b"".join([START, *kept, _NEW_TABLES, last[:start]])
    return JpegCrop(rows, columns, new_header, scan, coding, grid)


def _in_units(pixels: range, unit: int, size: int) -> range:
    """Widen a range to whole units, with a margin because chroma upsampling reads neighbours."""
    start, stop = max(pixels.start - 2, 0) // unit, -(-(pixels.stop + 2) // unit)
    return range(start * unit, min(stop * unit, size))


@functools.lru_cache(8)
def _coding(frame: bytes, scan: bytes, definitions: bytes) -> _Coding | None:
    """Parse the frame, scan and table segments. `None` unless the scan has all components."""
    count = len(frame) // 3
    if not count or len(scan) != 2 * count + 4 or scan[1:-3:2] != frame[1::3]:
        return None
    factors = [(x & 15, x >> 4) for x in frame[2::3]] if count > 1 else [(1, 1)]
    defined = tables_in(definitions)
    choices = [(x >> 4, 0x10 | x & 15) for x in scan[2:-3:2]]
    slots = sorted({slot for pair in choices for slot in pair})
    if len(slots) > _MAX_TABLES:
        return None
    codes = np.empty((len(slots), 1 << huffman.CODE_BITS), np.uint16)
    leaps = np.empty((len(slots), 1 << huffman.LEAP_BITS), np.uint16)
    if not all(fill_table(defined, *table) for table in zip(slots, codes, leaps, strict=True)):
        return None
    if len(factors) != count or not all(0 < x <= 4 for pair in factors for x in pair):
        return None
    if sum(down * across for down, across in factors) > _MAX_BLOCKS:
        return None
    kinds = [(index, *map(slots.index, pair)) for index, pair in enumerate(choices)]
    blocks = np.repeat(kinds, [down * across for down, across in factors], axis=0)
    down, across = map(max, zip(*factors, strict=True))
    tables = huffman.Tables(codes, leaps.reshape(-1), huffman.states_for(blocks))
    return _Coding((8 * down, 8 * across), blocks, tables)


def _cut_scan(data: Array, coding: _Coding, grid: tuple[int, ...]) -> memoryview | None:
    units, _, interval, *_ = grid
    # A block's new DC code may take two bytes more than its old one.
    room = len(data) + jpeg.SLACK + 2 * units * len(coding.blocks)
    scratch = (
        *np.empty((2, room), np.uint8),
        np.empty(-(-units // interval), int),
        np.zeros((len(coding.blocks), 2), int),
        np.empty((huffman.WALKERS, min(interval, units) * len(coding.blocks) + 1), int),
    )
    result = np.empty(2 * room, np.uint8)
    size = jpeg.cut_out(data, tuple(coding.tables), coding.blocks, grid, scratch, result)
    return None if size < 0 else result[:size].data
