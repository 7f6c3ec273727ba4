"""Tells a JPEG's harmless faults from damage, and rewrites the file without them.

libjpeg warns of both, reports only its first warning, and fills what is missing with grey. So a
file counts as decoded only if libjpeg has no warning. After a warning, the file's scans are
checked here, and the file is rewritten and decoded again just as strictly.
"""

import functools
import importlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedline.data.elements import Array
from feedline.functions.image.decoding import jpeg
from feedline.kernels import huffman, scans

_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_MARKER = re.compile(rb"\xff(?:[^\x00\xff]|\Z)")
_FILL = re.compile(rb"\xff\xff+")
_WALKABLE = (*jpeg.BASELINE_MARKERS, 0xC2)
"""The frame types with Huffman-coded blocks. The others are arithmetic or lossless, and rare."""
_COMMENT = 0xFE
_METADATA = {*range(0xE1, 0xF0), _COMMENT} - {jpeg.ADOBE}
_WHOLE_BAND = bytes([0, 63, 0])
_FEW_BYTES = 8
_Band = tuple[int, int, int]  # As `scans.pass_units` takes it.


class _Segment(NamedTuple):
    marker: int
    body: bytes
    data: bytes = b""
    """The coded data that follows a scan's header."""

    def __bytes__(self) -> bytes:
        header = struct.pack(">BBH", 0xFF, self.marker, 2 + len(self.body))
        return header + self.body + self.data


def require_all_scans(contents: memoryview) -> None:
    """Raise `ValueError` if a coefficient lacks its final scan, which libjpeg does not report."""
    missing: set[tuple[int, int]] = set()
    is_progressive = False
    for marker, body, _ in _segments(bytes(contents)):
        if marker in jpeg.FRAME_MARKERS:
            missing = {(component, index) for component in body[6::3] for index in range(64)}
            is_progressive = marker in jpeg.PROGRESSIVE_MARKERS
        elif marker == jpeg.SCAN:
            first, last, bits = body[-3:] if is_progressive else _WHOLE_BAND
            if not bits & 15:
                missing -= {(x, index) for x in body[1:-3:2] for index in range(first, last + 1)}
    if missing:
        raise ValueError("some of its scans are missing")


def repaired(contents: memoryview) -> bytes:
    """The file without its harmless faults. Raises `ValueError` if pixels are lost."""
    *segments, last = _tidied(bytes(contents))
    if last.marker != jpeg.END[1]:
        raise ValueError("it is cut short")
    frames = [x for x in segments if x.marker in jpeg.FRAME_MARKERS]
    if len(frames) != 1:
        raise ValueError(f"it has {len(frames)} frames")
    if frames[0].marker in _WALKABLE:
        segments = list(_ScanWalker(frames[0]).trimmed(segments))
    return b"".join([jpeg.START, *map(bytes, segments), jpeg.END])


def salvaged(contents: memoryview) -> bytes:
    """A damaged file's complete segments, tidied so that libjpeg can decode what is left."""
    segments = (x for x in _tidied(bytes(contents)) if x.marker != jpeg.END[1])
    return b"".join([jpeg.START, *map(bytes, segments), jpeg.END])


def _segments(contents: bytes) -> Iterator[_Segment]:
    """The complete segments up to and including the end marker, skipping stray bytes."""
    found = _SEGMENT.search(contents, len(jpeg.START))
    while found and found[0] != jpeg.END:
        marker, start = found[0][1], found.end() + 2
        stop = found.end() + max(int.from_bytes(contents[found.end() : start]), 2)
        if stop > len(contents):
            return
        found = _SEGMENT.search(contents, stop)
        data = contents[stop : found and found.start()] if marker == jpeg.SCAN else b""
        yield _Segment(marker, contents[start:stop], data)
    if found:
        yield _Segment(jpeg.END[1], b"")


def _tidied(contents: bytes) -> list[_Segment]:
    """The segments without metadata, and with libjpeg's fallback in each field it warns of."""
    segments = [x for x in _segments(contents) if x.marker not in _METADATA]
    frame = next((x for x in segments if x.marker in jpeg.FRAME_MARKERS), None)
    if frame is None or len(frame.body) < 6:
        raise ValueError("its header gives no size")
    transform = bytes([2 if frame.body[5] == 4 else 1])
    is_sequential = frame.marker not in (*jpeg.PROGRESSIVE_MARKERS, *jpeg.LOSSLESS_MARKERS)
    for index, (marker, body, data) in enumerate(segments):
        if marker == 0xE0 and body.startswith(b"JFIF\0"):
            body = body[:5] + b"\1" + body[6:]  # The major version.
        elif marker == jpeg.ADOBE and any(body[11:12]):
            body = body[:11] + transform + body[12:]
        elif marker == jpeg.SCAN and is_sequential:
            body = body[:-3] + _WHOLE_BAND
        segments[index] = _Segment(marker, body, data)
    return segments


class _ScanWalker:
    """Walks the Huffman codes of a frame's scans, to find where their blocks end."""

    def __init__(self, frame: _Segment):
        self._height, self._width = struct.unpack_from(">HH", frame.body, 1)
        self._names = frame.body[6::3]
        self._factors = [(x & 15, x >> 4) for x in frame.body[7::3]]
        is_whole = 0 < len(self._names) == len(self._factors) and self._height and self._width
        if not (is_whole and all(0 < x <= 4 for pair in self._factors for x in pair)):
            raise ValueError("its frame's header is not valid")
        self._tables, self._interval = dict(_standard_tables()), 0
        self._nonzero: dict[int, Array] = {}

    def trimmed(self, segments: list[_Segment]) -> Iterator[_Segment]:
        """The segments, without the bytes that follow the last block of a restart interval."""
        for marker, body, data in segments:
            if marker == jpeg.TABLES:
                self._tables |= jpeg.tables_in(body)
            elif marker == jpeg.RESTARTS:
                self._interval = int.from_bytes(body)
            elif marker == jpeg.SCAN:
                data = b"".join(self._intervals(body, data))
            yield _Segment(marker, body, data)

    def _intervals(self, header: bytes, data: bytes) -> Iterator[bytes]:
        components = self._components(header)
        first, last, bits = header[-3:]
        band = first, last, int(bits >> 4 > 0)
        codes, blocks = self._coding(header, components, band)
        nonzero = np.zeros(self._units(components), np.int64)
        if first:
            nonzero = self._nonzero.setdefault(components[0], nonzero)
        parts, size = _RESTART.split(_FILL.sub(b"\xff", data)), self._interval or len(nonzero)
        count = -(-len(nonzero) // size)
        numbers = [bytes([0xD0 + index % 8]) for index in range(count - 1)]
        has_surplus = any(x.strip(b"\xff") for x in parts[2 * count :: 2])
        if parts[1::2][: count - 1] != numbers or has_surplus:
            raise ValueError("its restart markers are out of order, or some are missing")
        for index in range(count):
            coded = _MARKER.split(parts[2 * index], 1)[0].replace(b"\xff\0", b"\xff")
            kept = _coded_part(coded, (codes, blocks, band), nonzero[index * size :][:size])
            marker = b"\xff" + numbers[index - 1] if index else b""
            yield marker + kept.replace(b"\xff", b"\xff\0")

    def _components(self, header: bytes) -> list[int]:
        """The frame's index for each of a scan's components. Some cameras give all one id."""
        names = header[1:-3:2]
        places = [self._names.find(x) for x in names]
        if names == self._names:
            places = list(range(len(names)))
        if 0 < len(names) <= 4 and len(header) == 2 * len(names) + 4 and min(places) >= 0:
            first, last = header[-3:-1]
            if first <= last < 64 and (first == 0 or len(names) == 1):
                return places
        raise ValueError("the header of a scan is not valid")

    def _units(self, components: list[int]) -> int:
        """The number of units in a scan. With a single component, each block is a unit."""
        down, across = self._factors[components[0]] if len(components) == 1 else (1, 1)
        most_down, most_across = map(max, zip(*self._factors, strict=True))
        rows = -(-self._height * down // (8 * most_down))
        return int(rows * -(-self._width * across // (8 * most_across)))

    def _coding(self, header: bytes, components: list[int], band: _Band) -> tuple[Array, Array]:
        """The `codes` and `blocks` arguments of `scans.pass_units`."""
        first, last, refines = band
        codes = np.empty((2 * len(components), 1 << huffman.CODE_BITS), np.uint16)
        slots = [slot for x in header[2:-3:2] for slot in (x >> 4, 0x10 | x & 15)]
        for slot, table in zip(slots, codes, strict=True):
            is_used = last > 0 if slot >> 4 else first == 0 and not refines
            if is_used and not jpeg.fill_table(self._tables, slot, table, table[:0]):
                raise ValueError("a Huffman table is not valid")
        counts = [down * across for down, across in (self._factors[x] for x in components)]
        rows = np.arange(len(codes)).reshape(-1, 2)
        return codes, np.repeat(rows, counts if len(counts) > 1 else 1, axis=0)


def _coded_part(data: bytes, coding: tuple[Array, Array, _Band], nonzero: Array) -> bytes:
    """A restart interval without its trailing padding. Raises `ValueError` for damage.

    Damage can also make the blocks end early. They then seldom end with one bits up to the next
    byte, as an encoder ends them, and the remainder often parses as more blocks.
    """
    scan = np.frombuffer(data + bytes(scans.SLACK), np.uint8)
    at = scans.pass_units(scan, 0, *coding, nonzero)
    if at == scans.DAMAGED:
        raise ValueError("a scan ends early, or has a code that its table lacks")
    size = -(-at // 8)
    if not (rest := data[size:]):
        return data

    def ends_in_ones(at: int) -> bool:
        return not ~data[(at - 1) // 8] & (1 << -at % 8) - 1

    is_suspect = len(rest) > _FEW_BYTES and not ends_in_ones(at)
    if not rest.strip(rest[:1]):
        is_suspect |= data[:size].endswith(rest[:1] * 4)  # The run has overwritten the last blocks.
    elif coding[2] == tuple(_WHOLE_BAND):
        while 0 <= at <= 8 * (len(data) - 1):
            at = scans.pass_units(scan, at, *coding, nonzero[:1])
        is_suspect |= at != scans.DAMAGED and ends_in_ones(at)
    if is_suspect:
        raise ValueError(f"a scan has {len(rest)} bytes more than its blocks take")
    return data[:size]


@functools.cache
def _standard_tables() -> dict[int, bytes]:
    """The default Huffman tables, which Motion JPEG frames omit, taken from libjpeg's output."""
    sample = importlib.import_module("simplejpeg").encode_jpeg(np.zeros((1, 1, 3), np.uint8))
    return jpeg.tables_in(b"".join(x.body for x in _segments(sample) if x.marker == jpeg.TABLES))
