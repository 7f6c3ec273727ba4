"""The index of a format whose records can be found only by reading its file once.

The index is kept in the cache folder, and built again if it is stale or damaged. A file below 4 kB
is simply read again. A `skip` of 1,000 or more uses an index that exists. It builds one for a
TFRecord file, and for any other file of up to 256 MiB, or 16 MiB by URL.

Elements, errors and line numbers are those that streaming gives. A file that is cut off or damaged
has no index, and asking for one raises its `DataLossError`. The warning about empty CSV rows comes
when a file is scanned or streamed, and not from a stored index.

A dataset holds its indexes in memory: 2 to 8 bytes a record, a few more with blank lines or
checksums, and 1 to 4 kB a file. It keeps no file open or mapped.
"""

import bisect
import contextlib
import dataclasses
import os
import zlib
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline.base.cancellation import check_cancelled
from feedline.base.errors import DataLossError, Error
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files import offsets
from feedline.files.offsets import Offsets, narrowed
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.group_cache import GroupCache
from feedline.formats.indexing import sidecars
from feedline.formats.parser import C, Index, Parser, RecordStart

_SCAN_BYTES, _START_BYTES = 1 << 21, 16
_MIN_CACHED_BYTES = 1 << 12
"""A smaller file is read as fast as its index would be, and takes no more room."""
_MAX_SCAN_TO_SKIP, _MAX_REMOTE_SCAN_TO_SKIP = 256 << 20, 16 << 20


class RecordRules(NamedTuple):
    """What decides where a file's records are."""

    storage: FileEncoding
    key: str
    """Names the rules in a stored index. It must change whenever records are cut differently."""
    longest: float = np.inf
    """An index with a longer record is not used, so that scanning can apply the reader's limit."""


class Extents(NamedTuple):
    """Some records' bytes end to end, each with all that lies between it and the next record."""

    data: bytes
    splits: Array
    """Where each extent starts in `data`, and where the last one ends."""
    gaps: Array
    offsets: Array
    lines: Array


class ScanningParser(Parser[C]):
    """A parser that builds its index from what `records` yields, so that the two can't disagree."""

    reads_from_end: ClassVar[bool] = True
    """Whether `records` may start at the file's size, and then yields nothing."""

    @property
    @abstractmethod
    def rules(self) -> RecordRules: ...

    @abstractmethod
    def bounds(self, records: C) -> tuple[Array, Array | None]:
        """Where the records start in the file, and where they stop if blanks may follow them."""

    @abstractmethod
    def records_in(self, extents: Extents) -> C:
        """The records that `records` would have yielded for these bytes."""

    @property
    def has_index(self) -> bool:
        return self.first_bytes is not None

    @property
    def index_key(self) -> str:
        return self.rules.key

    @cached_property
    def first_bytes(self) -> bytes | None:
        """The file's start, or `None` if its bytes are not read as they are stored."""
        if not (self.file.is_remote or os.path.isfile(self.file.name)):
            return None  # Looking into a pipe would take away its data.
        with ByteStream(self.file, self.rules.storage) as stream:
            if stream.length is None:
                return None
            start = stream.read(_START_BYTES)
            if stream.damage is not None:
                raise stream.damage
        return start if len(start) <= stream.length else None  # A file of /proc has no size.

    @property
    def scans_to_skip(self) -> bool:
        """Whether the file is so small that indexing it all is little waste for a short `skip`."""
        limit = _MAX_REMOTE_SCAN_TO_SKIP if self.file.is_remote else _MAX_SCAN_TO_SKIP
        return self.file.stamp().size <= limit

    def index(self) -> Index:
        if self.scans_to_skip:
            index = self.whole_index()
        else:
            index = self._index_of(self._stored() or Offsets(np.zeros(1, np.uint8)))
        if index.damage is None and self.reads_from_end:
            return index
        # Only reading the last record tells what follows it.
        return dataclasses.replace(index, count=max(0, index.count - 1))

    def whole_index(self, buffer_size: int | None = None) -> Index:
        if (stored := self._stored()) is not None:
            return self._index_of(stored)
        found, damage = self._scanned(buffer_size)
        if damage is None and self.file.stamp().size >= _MIN_CACHED_BYTES:
            offsets.write(self.file, self.index_key, found)
        return self._index_of(found, damage)

    def write_sidecar(self) -> int:
        """Index the file afresh, store the index beside it, and return the number of records."""
        found, damage = self._scanned(None)
        if damage is not None:
            raise damage
        sidecars.write(self.file, self.index_key, found)
        return len(found)

    def indexed_start(self, offset: int) -> int:
        """Where the last record before `offset` starts, if a stored index tells. Otherwise 0."""
        if (stored := self._stored()) is not None:
            number = bisect.bisect_left(stored.offset, offset, key=int) - 1
            with contextlib.suppress(DataLossError):  # The index is stale.
                return self._index_of(stored).place(max(number, 0)).offset
        return 0

    def _stored(self) -> Offsets | None:
        key, longest = self.index_key, self.rules.longest
        if self.file.stamp().size < _MIN_CACHED_BYTES:
            return None
        if (found := offsets.read(self.file, key)) is None:
            found = sidecars.read(self.file, key)
        if found is None or np.diff(found.offset).max(initial=0) > longest:
            return None
        return found

    def _scanned(self, buffer_size: int | None) -> tuple[Offsets, Error | None]:
        """The offsets of all records up to any damage. They are narrowed a chunk at a time."""
        starts, stops, skipped, damage = [], [], [], None
        next_line = self.first_number
        try:
            size = max(_SCAN_BYTES, buffer_size or 0)
            with contextlib.closing(self.records(None, size)) as chunks:
                for records in filter(None, chunks):
                    check_cancelled()
                    first, last = self.bounds(records)
                    starts.append(narrowed(first))
                    stops += [] if last is None else [narrowed(last)]
                    skipped.append(narrowed(records.lines - next_line - np.arange(len(records))))
                    next_line += len(records)
        except Error as error:
            damage = error
        zero = np.zeros(1, np.uint8)
        offset = np.concatenate([*starts, narrowed(np.array([self.file.stamp().size]))])
        gap = np.append(narrowed(offset[1:] - np.concatenate(stops)), zero) if stops else zero
        return Offsets(offset, *map(_unless_zero, (gap, np.concatenate([*skipped, zero])))), damage

    def _index_of(self, found: Offsets, damage: Error | None = None) -> Index:
        return _ScannedIndex(len(found), self.file.stamp().size, damage, self, found)


@dataclass(frozen=True)
class _ScannedIndex(Index):
    reads_only_records = True

    parser: ScanningParser[Any]
    offsets: Offsets

    def place(self, number: int) -> RecordStart:
        if self.offsets.checksum is not None and number < len(self.offsets):
            self._extents(np.array([number]))  # A stale offset could be in the middle of a record.
        return RecordStart(int(self.offsets.offset[number]), int(self._lines(np.array(number))))

    def take(self, numbers: Array, cache: GroupCache) -> Any:
        return self.parser.records_in(self._extents(numbers))

    def _extents(self, numbers: Array) -> Extents:
        starts, stops = (_at(self.offsets.offset, rows) for rows in (numbers, numbers + 1))
        data, splits = self.parser.file.read_ranges(starts, stops), splits_of(stops - starts)
        if self.offsets.checksum is not None:
            view, expected = memoryview(data), self.offsets.checksum[numbers].tolist()
            pieces = map(slice, splits[:-1].tolist(), splits[1:].tolist())
            if [zlib.crc32(view[piece]) for piece in pieces] != expected:
                raise DataLossError(
                    f"{self.parser.file} has changed since the index beside it was written. Run "
                    "`feedline index` on it again, or delete "
                    f"{sidecars.beside(self.parser.file, self.parser.index_key)}."
                )
        return Extents(data, splits, _at(self.offsets.gap, numbers), starts, self._lines(numbers))

    def _lines(self, numbers: Array) -> Array:
        skipped = _at(self.offsets.skipped_lines, numbers)
        lines: Array = self.parser.first_number + numbers + skipped
        return lines


def _at(column: Array | None, rows: Array) -> Array:
    return np.zeros(rows.shape, np.int64) if column is None else column[rows].astype(np.int64)


def _unless_zero(column: Array) -> Array | None:
    return column if column.any() else None
