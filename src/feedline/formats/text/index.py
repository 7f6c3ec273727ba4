"""Random access to lines of text, and to rows of CSV."""

import codecs
from dataclasses import dataclass, field, replace
from typing import Self

from feedline.data.elements import Array
from feedline.formats.indexing.scanning import Extents, ScanningParser
from feedline.formats.parser import RecordStart
from feedline.formats.text.records import Records


class IndexedLines(ScanningParser[Records]):
    """Gives an index to a parser whose records come from `read_records`."""

    @property
    def index_key(self) -> str:
        """Text and bytes share an index, unless there is a byte-order mark, which bytes keep."""
        has_mark = (self.first_bytes or b"").startswith(codecs.BOM_UTF8)
        keeps_mark = has_mark and self.rules.storage.encoding is None
        return self.rules.key + " with the mark" * keeps_mark

    def bounds(self, records: Records) -> tuple[Array, Array | None]:
        return records.offset + records.starts, records.offset + records.stops

    def records_in(self, extents: Extents) -> Records:
        data, splits, gaps, offsets, lines = extents
        # Where a lone CR ends a line, this only costs the parser its fast path.
        has_inner_cr = b"\r" in data and data.count(b"\r") > data.count(b"\r\n")
        starts, stops = splits[:-1], splits[1:] - gaps
        return _Gathered(data, 0, starts, stops, lines, has_inner_cr, offsets=offsets)


@dataclass(frozen=True)
class _Gathered(Records):
    """Records from all over a file, whose places don't follow from where they are in `data`."""

    offsets: Array = field(kw_only=True)

    def __getitem__(self, rows: slice | Array) -> Self:
        starts, stops, lines = self.starts[rows], self.stops[rows], self.lines[rows]
        return replace(self, starts=starts, stops=stops, lines=lines, offsets=self.offsets[rows])

    take = __getitem__

    def place(self, index: int = 0) -> RecordStart:
        return RecordStart(int(self.offsets[index]), int(self.lines[index]))
