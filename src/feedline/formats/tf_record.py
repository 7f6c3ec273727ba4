"""Reads TFRecord files, and verifies their checksums."""

import dataclasses
import re
from collections.abc import Generator, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from feedline.base.errors import DataLossError
from feedline.data import nest
from feedline.data.arrow_strings import from_buffers
from feedline.data.block import Columns
from feedline.data.elements import Array
from feedline.data.spec import Spec, TensorSpec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding, by_magic
from feedline.formats.parser import Chunk, Parser, RecordStart, too_long
from feedline.formats.reader import Reader
from feedline.formats.scanning import Extents, RecordRules, ScanningParser
from feedline.kernels.record_frames import HEADER, OVERHEAD, has_header, unframe

_START = RecordStart(0, 0)
_SEARCH_BYTES = 1 << 14


class TFRecords(Reader):
    kind = "tf_record"
    blocks_per_read = 4  # Kernels finish one block faster than threads can hand it over.

    storage: FileEncoding
    limit: int = field(compare=False)

    @property
    def spec(self) -> Spec:
        return TensorSpec((), bytes)

    def parser(self, file: File) -> Parser[Any]:
        return FrameParser(file, self.storage, self.limit)


def _starts_with_frame(start: bytes | memoryview) -> bool:
    return has_header(np.frombuffer(start, np.uint8), 0)


def _headers_in(data: bytes) -> Iterator[int]:
    """The places where a length and its checksum start. Such a length ends in three zeros."""
    view = np.frombuffer(data, np.uint8)
    is_zero = view == 0
    candidates = np.flatnonzero(is_zero[5:-2] & is_zero[6:-1] & is_zero[7:])
    return (at for at in candidates.tolist() if has_header(view, at))


def _recognise(start: bytes) -> str:
    """The file's compression. A valid frame wins, since a length can look like a magic number."""
    if _starts_with_frame(start):
        return ""
    # Text may start with "x^", and so zlib's low levels are recognised only here.
    return "ZLIB" if re.match(rb"x\^", start) else by_magic(start)


class FrameParser(ScanningParser[Chunk]):
    """A chunk's items are an Arrow array of payloads, with a null for each that is damaged."""

    unit = "record"

    def __init__(self, file: File, storage: FileEncoding, limit: int):
        super().__init__(file)
        self._storage = dataclasses.replace(storage, recognise=_recognise)
        self._limit = limit

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        (offset, number), data, wanted = place or _START, memoryview(b""), max(size, OVERHEAD)
        buffer = memoryview(b"")
        with ByteStream(self.file, self._storage, offset) as stream:
            while True:
                if len(buffer) != wanted:
                    buffer = np.empty(wanted, np.uint8).data
                buffer[: len(data)] = data
                data = buffer[: len(data) + stream.read_into(buffer[len(data) :])].toreadonly()
                ended = len(data) < wanted
                payloads, starts = _unframed(data, self._limit)
                count, used = len(payloads), int(starts[-1])
                yield Chunk(payloads, offset + starts[:-1], number + np.arange(count))
                data, offset, number = data[used:], offset + used, number + count
                if ended and not (data or stream.damage):
                    return
                needed = self._next_size(data, RecordStart(offset, number), stream, ended)
                # Grow in steps: a compressed file may end long before the length that it claims.
                wanted = max(size, min(needed, OVERHEAD + 4 * len(data)))

    def parse(self, records: Chunk) -> Columns:
        if records.items.null_count:
            raise DataLossError(f"{self.where(records.place())}: its data fails its checksum.")
        return Columns(nest.LEAF, [Text(records.items, bytes)], len(records))

    @property
    def rules(self) -> RecordRules:
        # Indexes of version 1 were all of TFRecord files, and had no key.
        return RecordRules(self._storage, "", OVERHEAD + self._limit)

    @property
    def scans_to_skip(self) -> bool:
        return True

    def bounds(self, records: Chunk) -> tuple[Array, Array | None]:
        return records.offsets, None

    def records_in(self, extents: Extents) -> Chunk:
        payloads, splits = _unframed(extents.data, len(extents.data))
        if not np.array_equal(splits, extents.splits):
            where = self.where(RecordStart(int(extents.offsets[0]), int(extents.lines[0])))
            raise DataLossError(f"{where}: the file has changed since it was indexed.")
        return Chunk(payloads, extents.offsets, extents.lines)

    def next_start(self, offset: int) -> int | None:
        """The first place with a frame's header, whose length leads to another or to the end."""
        if not self.has_index:
            return None
        with ByteStream(self.file, self._storage, offset) as stream:
            while len(window := stream.peek(_SEARCH_BYTES + HEADER)) >= HEADER:
                for at in _headers_in(window):
                    start = stream.position + at
                    end = start + OVERHEAD + int.from_bytes(window[at : at + 8], "little")
                    if end == stream.length or self._has_header_at(end):
                        return start
                stream.read(_SEARCH_BYTES)
            return stream.length

    def _has_header_at(self, offset: int) -> bool:
        with ByteStream(self.file, self._storage, offset) as stream:
            return _starts_with_frame(stream.read(HEADER))

    def _next_size(
        self, data: memoryview, place: RecordStart, stream: ByteStream, ended: bool
    ) -> int:
        """The bytes needed for the frame that `data` starts. Raises if it is damaged or cut off."""
        if len(data) < HEADER:
            if ended:
                raise self.cut_short(place, stream.damage, "the file ends within its length.")
            return OVERHEAD
        if not _starts_with_frame(data):
            doubt = "" if place.offset else " Is this a TFRecord file, with this compression_type?"
            raise DataLossError(
                f"{self.where(place)}: its length fails its checksum, so no further record can be "
                f"found.{doubt}"
            )
        length = int.from_bytes(data[:8], "little")
        end = stream.position if ended else stream.length or np.inf
        if place.offset + OVERHEAD + length > end:
            problem = f"its length is {length} bytes, and the file ends before it does."
            raise self.cut_short(place, stream.damage, problem)
        if length > self._limit:
            raise too_long(self.where(place), length, self._limit)
        return OVERHEAD + length


def _unframed(data: bytes | memoryview, limit: int) -> tuple[Any, Array]:
    """The payloads of the whole frames at the start of `data`, and the frames' boundaries."""
    most = len(data) // OVERHEAD
    payloads, splits = np.empty(len(data), np.uint8), np.empty(most + 1, np.int64)
    intact = np.empty(most, bool)
    count = unframe(np.frombuffer(data, np.uint8), limit, payloads, splits, intact)
    splits = splits[: count + 1].copy()
    array = from_buffers(payloads, splits, bytes, present=intact[:count])
    return array, splits + OVERHEAD * np.arange(count + 1)
