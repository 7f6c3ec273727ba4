"""The top of a CSV file: its delimiter, its header, and where its data starts."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from feedline.base.errors import Error, InvalidArgumentError
from feedline.files.folders import extension_of
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.parser import RecordStart
from feedline.formats.text.reader import undecodable
from feedline.formats.text.records import (
    PLAIN_QUOTES,
    Records,
    count_cells,
    has_malformed_quotes,
    read_records,
    record_ends,
    split_cells,
)

MIXED_LINE_BREAKS = (
    "the row has a CR within it, which ends no line in a file that has LFs. If it should, save "
    "the file with one kind of line break."
)
MALFORMED_QUOTES = (
    'a cell goes on after its closing quote. A quote within a quoted cell is written "". '
    f"{PLAIN_QUOTES}"
)
_DELIMITERS = ",;\t|"
DELIMITER_BY_EXTENSION = {"tsv": b"\t", "tab": b"\t", "psv": b"|"}
_MAX_HEAD_BYTES = 8 << 20
_HEAD_RECORDS = 30
_HEAD_BYTES = 1 << 14
_MAX_TITLE_LINES = 10
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class CsvLayout:
    delimiter: bytes
    header: list[str] | None = None
    first_row: list[str] | None = None
    start: RecordStart | None = None
    """Where the header is, or else the first row. An empty file has neither."""
    padded: bool = False
    """Whether spaces follow the delimiters of the header, and so are no part of any cell."""
    lone_name: str | None = None
    """A title line that could also be the header of one column whose cells hold the delimiter."""
    empty_rows_above: int = 0
    """How many rows of delimiters alone are passed over before `start`, if there is no header."""


@dataclass(frozen=True)
class Dialect:
    """How the user says that the files are written."""

    storage: FileEncoding
    delimiter: bytes | None
    """`None` to recognise the delimiter in each file."""
    quoted: bool
    header: bool
    skip: int
    keeps_empty_rows: bool
    """Whether a row of delimiters alone is an element, of defaults. Otherwise it is passed over."""
    width: int | None
    """How many columns there are, if the user's arguments tell."""

    def rows(
        self,
        file: File,
        delimiter: bytes,
        place: RecordStart,
        size: int,
        empty: list[int] | None = None,
    ) -> Generator[Records]:
        """The records that are not blank. `empty` gets a count of each chunk's empty rows."""
        quoting, spaces = delimiter if self.quoted else None, b" \t".replace(delimiter, b"")
        for records in read_records(
            file, self.storage, place, size, quoting, quoted=self.quoted, separator=delimiter
        ):
            rows = self.filled(records, delimiter)
            if empty is not None and len(rows) < len(records) and not self.keeps_empty_rows:
                empty.append(len(records.without_blanks(spaces)) - len(rows))
            yield rows

    def filled(self, records: Records, delimiter: bytes) -> Records:
        """Drop the blank lines, and the rows of delimiters alone unless those are kept."""
        spaces = b" \t".replace(delimiter, b"")
        return records.without_blanks(spaces + delimiter * (not self.keeps_empty_rows))

    def rows_after_first(
        self, file: File, layout: CsvLayout, size: int, empty: list[int] | None = None
    ) -> Generator[Records]:
        """The records below the header or, if there is none, below the first row."""
        if layout.start is not None:
            for records in self.rows(file, layout.delimiter, layout.start, size, empty):
                if rest := records[int(records.lines[:1].tolist() == [layout.start.line]) :]:
                    yield rest

    def inspect(self, file: File) -> CsvLayout:
        chunks = read_records(file, self.storage, RecordStart(), _HEAD_BYTES, quoted=self.quoted)
        lines = _head(chunks, self.skip)
        filled = [line[:_MAX_HEAD_BYTES] for _, line in lines if line.strip()]
        delimiter = self.delimiter or self._recognise(file, filled)
        if not lines:
            return CsvLayout(delimiter)
        # An empty row is never the header.
        seeker = dataclasses.replace(self, keeps_empty_rows=False) if self.header else self
        head = _head(seeker.rows(file, delimiter, lines[0][0], _HEAD_BYTES), 0)
        places = [place for place, _ in head]
        rows = [split_cells(record, delimiter, quoted=self.quoted) for _, record in head]
        if not rows:
            return CsvLayout(delimiter)
        if not self.header:
            above = sum(delimiter in line for place, line in lines if place < places[0])
            return CsvLayout(delimiter, None, rows[0], places[0], empty_rows_above=above)

        at = _title_rows(rows)
        if re.search("[\0\ud800-\udfff]", "".join(rows[at])):
            if head[0][1][257:262] == b"ustar":
                message = f"{file} is a tar archive. Unpack it, and read its files."
                raise InvalidArgumentError(message)
            raise undecodable(file, places[at].line, self.storage)
        if len(record_ends(head[at][1], delimiter if self.quoted else None)):
            raise InvalidArgumentError(f"{file}, line {places[at].line}: {MIXED_LINE_BREAKS}")
        names = [name.strip() for name in rows[at]]
        padded = len(names) > 1 and head[at][1].count(delimiter + b" ") == len(names) - 1
        if self.quoted and has_malformed_quotes(head[at][1], delimiter, padded=True):
            raise InvalidArgumentError(f"{file}, line {places[at].line}: {MALFORMED_QUOTES}")
        first_row = next(iter(rows[at + 1 :]), None)
        is_guess = self.delimiter is None and at == 1 and places[1].line == places[0].line + 1
        lone_name = rows[0][0] if is_guess and _may_be_one_column(rows, delimiter) else None
        return CsvLayout(delimiter, names, first_row, places[at], padded, lone_name)

    def _recognise(self, file: File, lines: list[bytes]) -> bytes:
        """The delimiter, by the extension, the declared width, the header or else the sniffer."""

        def widths(delimiter: bytes) -> Iterator[int]:
            return (count_cells(line, delimiter, quoted=self.quoted) for line in lines)

        named = DELIMITER_BY_EXTENSION.get(extension_of(file.base_name))
        if named and self.width != 1 and any(named in line for line in lines):
            return named
        if all(width == self.width for width in widths(b",")):  # As in tf.data.
            return b","
        present = (mark.encode() for mark in _DELIMITERS if ord(mark) in lines[0])
        splitting = {mark: found for mark in present if (found := list(widths(mark)))[0] > 1}
        if named and (not splitting or self.width == 1):
            return named
        # A title is no header: the rows below it have another width.
        fitting = [mark for mark, x in splitting.items() if _mostly_as_first(x)]
        if self.header and len(fitting) == 1:
            return fitting[0]
        widest = max(splitting, key=lambda mark: splitting[mark][0], default=b",")
        return _sniff(lines) or (widest if self.header else b",")


def checked_delimiter(field_delim: str | None) -> bytes | None:
    if field_delim is None:
        return None
    if not isinstance(field_delim, str) or len(field_delim.encode()) != 1 or field_delim in '"\r\n':
        raise InvalidArgumentError(
            f"field_delim must be one ASCII character other than a quote, but is {field_delim!r}."
        )
    return field_delim.encode()


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _head(chunks: Generator[Records], skip: int) -> list[tuple[RecordStart, bytes]]:
    """Some records after the first `skip`. An error is raised only if it leaves no record."""
    each = (
        (chunk.place(i), record.strip(b"\r")) for chunk in chunks for i, record in enumerate(chunk)
    )
    head, size = [], 0
    with contextlib.closing(chunks):
        try:
            for entry in itertools.islice(each, skip, skip + _HEAD_RECORDS):
                head.append(entry)
                if (size := size + len(entry[1])) > _MAX_HEAD_BYTES:
                    break
        except Error:
            if not head:
                raise
    return head


def _mostly_as_first(widths: list[int]) -> bool:
    return len(set(widths[:2])) == 1 and 2 * widths.count(widths[0]) > len(widths)


def _sniff(lines: list[bytes]) -> bytes | None:
    """The delimiter, by the standard library's sniffer, from below any title."""
    # The sniffer would take apostrophes for quotes, and their neighbours for the delimiter.
    texts = [line[:_HEAD_BYTES].decode(errors="replace").replace("'", "_") for line in lines]
    for start in range(min(len(texts), _MAX_TITLE_LINES)):
        with contextlib.suppress(csv.Error):
            sample = "\n".join(texts[start:])[:_HEAD_BYTES]
            delimiter = csv.Sniffer().sniff(sample, _DELIMITERS).delimiter
            if delimiter in _DELIMITERS and delimiter in texts[start]:
                return delimiter.encode()
    return None


def _title_rows(rows: list[list[str]]) -> int:
    """How many rows come before the header: mostly empty ones, above a full one without numbers."""
    width = collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]
    for index, row in enumerate(rows[: _MAX_TITLE_LINES + 1]):
        filled = sum(bool(cell.strip()) for cell in row)
        if filled > width // 2 or (len(row) == width and not row[0].strip()):
            return index if len(row) == width and not any(map(is_number, row)) else 0
    return 0


def _may_be_one_column(rows: list[list[str]], delimiter: bytes) -> bool:
    """Whether the file could be a single column: one cell on top, and no numbers or commas."""
    cells = itertools.chain.from_iterable(rows)
    is_plain = not any("," in cell or is_number(cell) for cell in cells)
    return delimiter != b"," and len(rows[0]) == 1 and is_plain
