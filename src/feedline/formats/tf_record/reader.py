"""Reads TFRecord files, and verifies their checksums."""

import contextlib
import dataclasses
import re
from collections.abc import Generator, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from feedline.base.cancellation import check_cancelled
from feedline.base.errors import DataLossError
from feedline.data import nest
from feedline.data.arrow_strings import from_buffers
from feedline.data.block import Columns
from feedline.data.elements import Array
from feedline.data.spec import Spec, TensorSpec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding, by_magic
from feedline.formats.indexing.scanning import Extents, RecordRules, ScanningParser
from feedline.formats.parser import Chunk, Parser, RecordStart, too_long
from feedline.formats.reader import Reader
from feedline.kernels.record_frames import HEADER, OVERHEAD, has_header, skip_frames, unframe

_START = RecordStart(0, 0)
_SEARCH_BYTES, _MAX_WINDOW = 1 << 14, 1 << 22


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
        (offset, number), data, needed = place or _START, memoryview(b""), OVERHEAD
        buffer = memoryview(b"")
        with ByteStream(self.file, self._storage, offset) as stream:
            while offset < self.file.stop:
                # Grow in steps: a compressed file may end long before the length that it claims.
                wanted = min(needed, OVERHEAD + 4 * len(data))
                wanted = max(wanted, min(size, self.file.stop - offset))
                if len(buffer) != wanted:
                    buffer = np.empty(wanted, np.uint8).data
                buffer[: len(data)] = data
                data = buffer[: len(data) + stream.read_into(buffer[len(data) :])].toreadonly()
                ended = len(data) < wanted
                payloads, starts = _unframed(data, self._limit)
                count, used = len(payloads), int(starts[-1])
                yield Chunk(payloads, offset + starts[:-1], number + np.arange(count))
                data, offset, number = data[used:], offset + used, number + count
                if offset >= self.file.stop or (ended and not (data or stream.damage)):
                    return
                needed = self._next_size(data, RecordStart(offset, number), stream, ended)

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
        return offset if self.has_index else None

    def proven_start(self, offset: int, known: int, size: int) -> int:
        """Follow the lengths from a known record, since a payload may itself look like frames."""
        if offset - known > _MAX_WINDOW:
            known = max(known, self.indexed_start(offset))
        if (far := offset - OVERHEAD - self._limit) > known:
            known = max(known, self._last_start(far, offset))
        # Long payloads are passed over, unless each header would then cost a request.
        at, window = known, (least := _MAX_WINDOW if self.file.is_remote else HEADER)
        with ByteStream(self.file, self._storage) as stream:
            while at < offset:
                check_cancelled()
                stream.seek(at)
                data = np.frombuffer(stream.peek(min(window, offset - at + HEADER)), np.uint8)
                if not (step := skip_frames(data, offset - at)):
                    raise DataLossError(
                        f"{self.file}: the length at offset {at} is damaged or can't be read, so "
                        "no further record can be found."
                    )
                is_long = step > len(data) + _SEARCH_BYTES
                at, window = at + step, least if is_long else min(4 * window, _MAX_WINDOW)
        return min(at, self.file.stamp().size)

    def _last_start(self, far: int, offset: int) -> int:
        """Where the last record before `offset` starts, or 0 if the frames from `far` on break off.

        Intact frames that run on for longer than a record may be are not within one.
        """
        with ByteStream(self.file, self._storage, far) as stream:
            while (first := next(_headers_in(stream.peek(_SEARCH_BYTES + HEADER)), None)) is None:
                if not stream.read(_SEARCH_BYTES):
                    return 0
            first, last = stream.position + first, 0
        parser = FrameParser(self.file.between(first, offset), self._storage, self._limit)
        try:
            with contextlib.closing(parser.records_from(first, _MAX_WINDOW)) as chunks:
                for records in filter(None, chunks):
                    check_cancelled()
                    if records.items.null_count:
                        return 0
                    last = int(records.offsets[-1])
        except DataLossError:
            return 0
        return last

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
    count = unframe(np.frombuffer(data, np.uint8), min(limit, len(data)), payloads, splits, intact)
    splits = splits[: count + 1].copy()
    array = from_buffers(payloads, splits, bytes, present=intact[:count])
    return array, splits + OVERHEAD * np.arange(count + 1)
