"""Random access to the samples of a tar file."""

import copy
import io
import sys
import tarfile
from dataclasses import dataclass
from typing import Any, BinaryIO

from feedline.base.errors import Error
from feedline.data.elements import Array
from feedline.files.locations import File
from feedline.files.versions import changed
from feedline.formats.indexing.scanning import Extents, ScanningParser
from feedline.formats.parser import Chunk, RecordStart

_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


class IndexedSamples(ScanningParser[Chunk]):
    """Gives an index to a parser of tar files, which reads each sample as an archive of its own."""

    reads_from_end = False

    def bounds(self, records: Chunk) -> tuple[Array, Array | None]:
        return records.offsets, None

    def records_in(self, extents: Extents) -> Chunk:
        parser, samples, splits = copy.copy(self), [], extents.splits.tolist()
        places = map(RecordStart, extents.offsets.tolist(), extents.lines.tolist())
        for place, start, stop in zip(places, splits, splits[1:], strict=False):
            data = extents.data[start:stop] + _END_OF_ARCHIVE
            parser.file = _Excerpt(self.file.name, start=place.offset, data=data)
            try:
                (sample,) = (x for chunk in parser.records(place, sys.maxsize) for x in chunk.items)
            except (Error, ValueError):  # These bytes were one sound sample when they were indexed.
                raise changed(self.file.name) from None
            samples.append(sample)
        return Chunk(samples, extents.offsets, extents.lines)


@dataclass(frozen=True, kw_only=True)
class _Excerpt(File):
    """Some bytes of a file at their true offset, so that messages name that. Zeros come before."""

    start: int
    data: bytes

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Shifted(self.start, self.data), tarfile.BLOCKSIZE)

    def size_of(self, opened: BinaryIO) -> int:
        return self.start + len(self.data)


class _Shifted(io.RawIOBase):
    def __init__(self, start: int, data: bytes):
        self._start, self._data, self._position = start, memoryview(data), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._start + len(self._data))[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        at = self._position - self._start
        piece = bytes(min(-at, len(target))) if at < 0 else self._data[at : at + len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
