"""Cuts JSON into records where lines don't: an array, or objects that are indented."""

import codecs
import json
import re
from collections.abc import Generator

import numpy as np

from feedline.base.errors import DataLossError
from feedline.data.elements import Array
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.parser import RecordStart
from feedline.formats.text.records import MAX_ROW_BYTES, Records

_FIRST_SAMPLE, _SECOND_SAMPLE = 1 << 8, 1 << 20
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[")
_LIST_ON_A_LINE = re.compile(_ARRAY.pattern + rb"[ \t]*[^\s{\]]")
_INDENTED = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*\n\s*["}]')
_QUOTE, _COMMA, _LF = b'",\n'
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_IS_MARK = _STEPS.astype(bool)
_IS_MARK[[_QUOTE, _COMMA]] = True
_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


def is_named_as_lines(file: File) -> bool:
    return not {"jsonl", "ndjson"}.isdisjoint(file.base_name.lower().split("."))


def depth_of_records(file: File, storage: FileEncoding) -> int | None:
    """1 for a top-level array, 0 for indented objects, and `None` for a record on each line."""
    with ByteStream(file.between(0, _SECOND_SAMPLE), storage) as stream:  # So that little is read.
        start = stream.peek(_FIRST_SAMPLE)
        if not _ARRAY.match(start):
            return 0 if _INDENTED.match(start) else None
        if is_named_as_lines(file) and _LIST_ON_A_LINE.match(start):
            return None  # Even if that list is the only line, or longer than the sample.
        first, _, rest = stream.peek(_SECOND_SAMPLE).lstrip().partition(b"\n")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return 1
    return None if rest.strip() else 1


def read_values(
    file: File, storage: FileEncoding, depth: int, place: RecordStart | None, size: int
) -> Generator[Records]:
    """Yield the values that lie within `depth` brackets, in chunks of about `size` bytes."""
    limit = max(size, MAX_ROW_BYTES)
    with ByteStream(file, storage) as stream:
        offset, number = place or (_first_offset(stream, depth), 0)
        stream.seek(offset)
        data, ended, is_closed = b"", False, False
        while not (ended or is_closed):
            wanted = min(max(size, 2 * len(data)), limit + 1)
            data += stream.read(wanted - len(data))
            ended = len(data) < wanted
            stops, is_closed = _ends(data, depth)
            if len(stops):
                yield _records(data, offset, number, stops, depth)
                used = int(stops[-1])
                data, offset, number = data[used:], offset + used, number + len(stops)
            if stream.damage is not None:
                raise stream.damage
            if len(data) > limit:
                raise DataLossError(
                    f"{file}, record {number} at offset {offset}: it is longer than the limit of "
                    f"{limit} bytes. A larger buffer_size raises the limit."
                )
        while not data.strip() and (data := stream.read(_SECOND_SAMPLE)):
            pass
        if stream.damage is not None:
            raise stream.damage
    if is_closed and data:
        raise DataLossError(
            f"{file}: expected nothing more at offset {offset}, but got {data.strip()!r:.60}. A "
            "file holds one array, or a value on each line."
        )
    if data or (depth and not is_closed):
        raise DataLossError(
            f"{file}, record {number} at offset {offset}: the file ends before its brackets and "
            "quotes are closed."
        )


def _first_offset(stream: ByteStream, depth: int) -> int:
    start = stream.peek(_FIRST_SAMPLE)
    if depth:
        return start.find(b"[") + 1
    return len(codecs.BOM_UTF8) if start.startswith(codecs.BOM_UTF8) else 0


def _ends(data: bytes, depth: int) -> tuple[Array, bool]:
    """The position after each whole record, and whether the last one closes the array."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
    view = np.frombuffer(data, np.uint8)
    places = np.flatnonzero(_IS_MARK[view])
    marks = view[places]
    is_outside = ~np.logical_xor.accumulate(marks == _QUOTE)
    steps = _STEPS[marks] * is_outside
    levels = np.cumsum(steps, dtype=np.int32)
    if not depth:
        return places[(levels <= 0) & (steps < 0)] + 1, False
    ends = places[(levels == 0) & (marks == _COMMA) & is_outside]
    closing = places[levels < 0][:1]
    if len(closing):
        ends = np.append(ends[ends < closing[0]], closing)
    return ends + 1, len(closing) > 0


def as_lines(data: bytes, stops: Array, depth: int) -> bytes:
    """The records that end at `stops`, each on one line and in the same place."""
    view = np.frombuffer(bytearray(data[: stops[-1]].translate(_BREAKS_TO_SPACES)), np.uint8)
    if depth:
        view[stops - 1] = _LF  # In the place of each comma, and of the last bracket.
    return view.tobytes()


def _records(data: bytes, offset: int, number: int, stops: Array, depth: int) -> Records:
    starts, numbers = np.append(0, stops[:-1]), number + np.arange(len(stops))
    records = Records(as_lines(data, stops, depth), offset, starts, stops, numbers)
    # What lies within an empty array, or after a trailing comma, is no record.
    return records if next(iter(records[-1:])).strip() else records[:-1]
