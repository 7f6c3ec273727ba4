"""Finds where a row starts in the middle of a CSV file, whose quoted cells may hold line breaks.

A line is taken for the start of a row if the next 64 kB, read from there, are well-formed rows of
the table's width. From within a quoted cell, that cell's closing quote breaks the grammar. Should a
very long cell pass all the same, the part before it ends in an open quote, which is an error.
"""

import re

from feedline.files.locations import File
from feedline.files.streams import ByteStream
from feedline.formats.csv.layout import Dialect
from feedline.formats.records import MAX_ROW_BYTES, next_line_start, record_ends

_CHECKED_BYTES = 1 << 16
_SEARCHED_BYTES = 1 << 20
_USUAL_ROW_BYTES = 1 << 10
_MIN_ROWS = 2


def next_row_start(
    file: File, dialect: Dialect, delimiter: bytes, width: int, offset: int
) -> int | None:
    """`Parser.next_start` for rows."""
    first = next_line_start(file, dialect.storage, offset, quoted=dialect.quoted)
    if first is None or not dialect.quoted:
        return first
    with ByteStream(file, dialect.storage, first) as stream:
        rows, start = _Rows(stream, delimiter, width), 0
        while start < _SEARCHED_BYTES:
            if rows.start_at(start):
                return first + start
            start = rows.next_line(start)
    return first  # The file keeps to no grammar, as where its cells have stray quotes.


class _Rows:
    """The bytes of a stream, which are read as they are needed."""

    def __init__(self, stream: ByteStream, delimiter: bytes, width: int):
        self._stream, self._delimiter, self._data = stream, delimiter, b""
        self._refuted: set[int] = set()
        """The starts of rows that lead up to a malformed one."""
        comma = re.escape(delimiter)
        cell = rb'(?: *+"(?:[^"]++|"")*+" *+|[^"\n%s]*+)' % comma
        self._row = re.compile(rb"\s*?%s(?:%s%s){%d}\r?\n" % (cell, comma, cell, width - 1))

    def start_at(self, start: int) -> bool:
        """Whether all the whole rows that follow `start` closely are well-formed."""
        if start in self._refuted:
            return False
        at, passed, span = start, list[int](), _CHECKED_BYTES
        while True:
            is_end = not self._reaches(stop := start + span)
            while row := self._row.match(self._data, at, stop):
                passed.append(at := row.end())
            rest = self._data[at:stop].lstrip()
            if self._has_a_row(rest[:_USUAL_ROW_BYTES]) or self._has_a_row(rest):
                self._refuted.update(passed)
                return False
            if is_end:
                return not rest or self._row.fullmatch(rest + b"\n") is not None
            if len(passed) >= _MIN_ROWS or span > _MIN_ROWS * MAX_ROW_BYTES:
                return len(passed) >= _MIN_ROWS
            span *= 2

    def next_line(self, start: int) -> int:
        """The start of the line after the one at `start`, or else the end of the file."""
        while (found := self._data.find(b"\n", start)) < 0:
            if not self._reaches(2 * len(self._data) + 1) and b"\n" not in self._data[start:]:
                return len(self._data)
        return found + 1

    def _has_a_row(self, data: bytes) -> bool:
        return len(record_ends(data.rstrip(b"\r"), self._delimiter)) > 0

    def _reaches(self, size: int) -> bool:
        """Read on until `size` bytes are at hand. False if the file ends before."""
        if len(self._data) < size:
            self._data += self._stream.read(size - len(self._data) + _CHECKED_BYTES // 4)
            if self._stream.damage is not None:
                raise self._stream.damage
        return len(self._data) >= size
