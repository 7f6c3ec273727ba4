"""Cuts text into records: lines, or rows whose quoted cells may hold line breaks."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import DataLossError
from feedline.data.arrow_strings import from_buffers
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.parser import RecordStart

MAX_ROW_BYTES = 64 << 20
"""The longest record, unless `buffer_size` is larger. It stops a stray quote filling memory."""
MAX_COLUMNS = 1_000_000
"""A cell costs far more memory than its delimiter does, so their number has a limit too."""
PLAIN_QUOTES = "If quotes in this file are ordinary characters, pass use_quote_delim=False."

_LF, _CR, _QUOTE = b'\n\r"'
_FIRST_SAMPLE, _LINE_BREAK_SAMPLE = 1 << 12, 1 << 16
_QUOTED_CELL = re.compile(rb'(?<![^\r,;|\t])"(?:[^"]++|"")*+"?')
_CR_BEFORE_QUOTE = re.compile(rb'(?<=[^\r\n])\r++(?=")')


@dataclass(frozen=True)
class Records:
    """Whole records within some bytes, each with its line break if it has one."""

    data: bytes
    offset: int
    """Where `data` starts in the file."""
    starts: Array
    stops: Array
    lines: Array
    has_inner_cr: bool = False
    """Whether `data` has a CR that is no part of a line break."""
    has_sound_quotes: bool = False
    """Whether `has_malformed_quotes` is already known to be false of all these records."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Records:
        starts, stops, lines = self.starts[rows], self.stops[rows], self.lines[rows]
        known = self.has_inner_cr, self.has_sound_quotes
        return Records(self.data, self.offset, starts, stops, lines, *known)

    take = __getitem__

    def __iter__(self) -> Iterator[bytes]:
        """Each record without its line break."""
        for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True):
            yield self.data[start:stop].removesuffix(b"\n").removesuffix(b"\r")

    def place(self, index: int = 0) -> RecordStart:
        return RecordStart(self.offset + int(self.starts[index]), int(self.lines[index]))

    @property
    def nbytes(self) -> int:
        return int((self.stops - self.starts).sum())

    def joined(self) -> bytes:
        gaps = np.flatnonzero(self.starts[1:] != self.stops[:-1])
        starts, stops = self.starts[np.append(0, gaps + 1)], self.stops[np.append(gaps, -1)]
        return b"".join(self.data[start:stop] for start, stop in zip(starts, stops, strict=True))

    def as_arrow(self) -> Any:
        """Each record with its line break, as an Arrow array of bytes."""
        return from_buffers(self.joined(), splits_of(self.stops - self.starts), bytes)

    def without_blanks(self, filler: bytes) -> Records:
        """Drop the records that hold nothing but bytes of `filler`."""
        may_be_blank = np.zeros(256, bool)
        may_be_blank[list(filler + b"\r\n")] = True
        suspects = np.flatnonzero(may_be_blank[np.frombuffer(self.data, np.uint8)[self.starts]])
        blank = [not record.strip(filler + b"\r") for record in self[suspects]]
        return self[np.delete(np.arange(len(self)), suspects[blank])] if any(blank) else self


def read_records(
    file: File,
    storage: FileEncoding,
    place: RecordStart,
    size: int,
    delimiter: bytes | None = None,
    *,
    quoted: bool = False,
    separator: bytes | None = None,
) -> Generator[Records]:
    """Yield the records from `place` on, in chunks of about `size` bytes.

    LF and CRLF end a line. So does a lone CR, if the file's first 64 kB have no LF (outside quotes,
    if `quoted`). If a `delimiter` is given, a line break inside a quoted cell ends no record.
    A record that a `separator` splits into more than `MAX_COLUMNS` cells ends the file in an error.

    If the file proves damaged, all whole records before the damage are yielded before the error.
    """
    (offset, line), data, ended = place, b"", False
    limit = max(size, MAX_ROW_BYTES)
    with ByteStream(file, storage) as stream:
        cr_ends_line = ends_lines_at_cr(stream, quoted=quoted)
        stream.seek(offset)
        while not ended and offset < file.stop:
            usual = min(size, file.stop - offset)
            wanted = min(max(usual, 2 * len(data), len(codecs.BOM_UTF8)), limit + 2)
            data, damage = data + stream.read(wanted - len(data)), stream.damage
            ended = len(data) < wanted and damage is None
            if offset == 0 and storage.encoding and data.startswith(codecs.BOM_UTF8):
                data, offset = data.removeprefix(codecs.BOM_UTF8), len(codecs.BOM_UTF8)

            breaks, lone = _line_ends(data, final=ended or damage is not None)
            has_inner_cr = len(lone) > 0 and not cr_ends_line
            breaks = np.union1d(breaks, lone) if len(lone) and cr_ends_line else breaks
            quotes = _quote_bounds(_without_false_starts(data) if has_inner_cr else data, delimiter)
            # A break ends a record if an even number of quotes come before it.
            ending = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
            stops, lines = np.append(0, breaks[ending]), line + np.append(0, ending + 1)
            if ended and stops[-1] < len(data) and len(quotes) % 2 == 0:
                stops, lines = np.append(stops, len(data)), np.append(lines, lines[-1])
            if (own := int(np.searchsorted(stops, file.stop - offset))) < len(stops):
                data, stops, lines = data[: stops[own]], stops[: own + 1], lines[: own + 1]
                quotes = quotes[quotes < len(data)]
            wide = None if separator is None else _first_too_wide(data, stops, separator, quoted)
            if wide is not None:
                stops, lines = stops[: wide + 1], lines[: wide + 1]
            if len(stops) > 1:
                is_sound = bool(
                    delimiter and not has_inner_cr and _end_cells(data, quotes, delimiter)
                )
                known = has_inner_cr, is_sound
                yield Records(data, offset, stops[:-1], stops[1:], lines[:-1], *known)
            data, offset, line = data[stops[-1] :], offset + int(stops[-1]), int(lines[-1])

            if wide is not None:
                problem = f"the row has more cells than the limit of {MAX_COLUMNS:,}."
                raise DataLossError(f"{file}, line {line}: {problem}")
            if damage is not None:
                damage.add_note(f"Lines from {line} on are lost.")
                raise damage
            if (ended and data) or len(data) > limit:
                raise _unfinished(f"{file}, line {line}", len(quotes) % 2 == 1, ended, limit)


def next_line_start(
    file: File, storage: FileEncoding, offset: int, *, quoted: bool = False
) -> int | None:
    """`Parser.next_start` for lines. `None` if they are decoded as they are read, or end in CR."""
    with ByteStream(file, storage) as stream:
        if stream.length is None:
            return None
        start = _start_of(stream, quoted=quoted)
        if b"\r" in start and _lacks_lf(start, quoted=quoted):
            return None
    with ByteStream(file, storage, offset - 1) as stream:
        while piece := stream.read(_FIRST_SAMPLE):
            if (found := piece.find(b"\n")) >= 0:
                return stream.position - len(piece) + found + 1
        if stream.damage is not None:
            raise stream.damage
        return stream.length


def ends_lines_at_cr(stream: ByteStream, *, quoted: bool) -> bool:
    """Whether a lone CR is a line break in this file. The stream must be at its start."""
    return _lacks_lf(_start_of(stream, quoted=quoted), quoted=quoted)


def ends_in_quotes(lines: bytes, delimiter: bytes, *, cr_ends_line: bool) -> bool:
    """Whether `read_records` finds a quoted cell still open after these whole lines."""
    lines = lines if cr_ends_line or b"\r" not in lines else _without_false_starts(lines)
    return len(_quote_bounds(lines, delimiter)) % 2 == 1


def _start_of(stream: ByteStream, *, quoted: bool) -> bytes:
    """Enough of a file's start to tell what ends its lines."""
    if not quoted and b"\n" in (start := stream.peek(_FIRST_SAMPLE)):
        return start
    return stream.peek(_LINE_BREAK_SAMPLE)


def _lacks_lf(start: bytes, *, quoted: bool) -> bool:
    # Spreadsheets that end their rows with CR still write LF within a cell.
    if quoted and b"\r" in start and start.count(b"\r") > start.count(b"\r\n"):
        start = _QUOTED_CELL.sub(b"", start.removeprefix(codecs.BOM_UTF8))
    return b"\n" not in start


def _without_false_starts(data: bytes) -> bytes:
    """Blank out each CR within a line that would make the next quote seem to open a cell."""
    return _CR_BEFORE_QUOTE.sub(lambda found: b" " * len(found[0]), data)


def _quote_bounds(data: bytes, delimiter: bytes | None) -> Array:
    """The positions of the quotes that open and close cells, in order."""
    if delimiter is None or b'"' not in data:
        return np.empty(0, np.int64)
    view = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(view == _QUOTE)
    openings = quotes[2 if quotes[0] == 0 else 0 :: 2]
    # Fast path. A doubled quote counts as closing its cell and opening it again, which is harmless.
    if _are_borders(view[openings - 1], delimiter):
        return quotes

    # Some quote is in the middle of a cell, as in `5" disk`, where it is just a character.
    bounds = []
    quoted_cell = rb'(?<![^\r\n%s])"(?:[^"]++|"")*+(")?' % re.escape(delimiter)
    for match in re.finditer(quoted_cell, data):
        bounds += [match.start(), match.start(1)] if match[1] else [match.start()]
    return np.array(bounds, np.int64)


def has_malformed_quotes(
    data: bytes, delimiter: bytes, *, padded: bool = False, cr_ends_line: bool = False
) -> bool:
    """Whether a cell goes on after its closing quote, as in `"a 12" pipe"`.

    This is the rule of the `csv` module's strict mode. Arrow has none, and drops such a quote.
    If `padded`, spaces may follow it.
    """
    data = data if cr_ends_line or b"\r" not in data else _without_false_starts(data)
    quotes = _quote_bounds(data, delimiter)
    if _end_cells(data, quotes, delimiter):
        return False
    ending = re.compile(rb'"| *+(?:[\r\n%s]|$)' % re.escape(delimiter))
    return not (padded and all(ending.match(data, at + 1) for at in quotes[1::2].tolist()))


def _end_cells(data: bytes, quotes: Array, delimiter: bytes) -> bool:
    """Whether each closing quote ends its cell, ends the data, or is doubled."""
    return _are_borders(
        np.frombuffer(data, np.uint8).take(quotes[1::2] + 1, mode="clip"), delimiter
    )


def _are_borders(neighbours: Array, delimiter: bytes) -> bool:
    """Whether all these bytes may stand on the outer side of a cell's quote."""
    return not neighbours.tobytes().translate(None, delimiter + b'\n\r"')


def record_ends(data: bytes, delimiter: bytes | None) -> Array:
    """The position after each LF, CRLF and CR that is not in a quoted cell."""
    breaks, lone = _line_ends(data, final=True)
    breaks = np.union1d(breaks, lone) if len(lone) else breaks
    ends: Array = breaks[np.searchsorted(_quote_bounds(data, delimiter), breaks) % 2 == 0]
    return ends


def split_cells(record: bytes, delimiter: bytes, *, quoted: bool) -> list[str]:
    """One record's cells, to look at a header or to describe an error."""
    has_quotes = quoted and b'"' in record
    cells = (
        _cell_pattern(delimiter).findall(delimiter + record)
        if has_quotes
        else record.split(delimiter)
    )
    texts = [cell.decode(errors="surrogateescape") for cell in cells]
    return [_unquoted(text) if '"' in text else text for text in texts] if quoted else texts


def count_cells(record: bytes, delimiter: bytes, *, quoted: bool) -> int:
    """The length of `split_cells`, in little memory. It may stop once past `MAX_COLUMNS`."""
    if not (quoted and b'"' in record):
        return record.count(delimiter) + 1
    cells = _cell_pattern(delimiter).finditer(delimiter + record)
    return sum(1 for _ in itertools.islice(cells, MAX_COLUMNS + 1))


def _first_too_wide(data: bytes, stops: Array, separator: bytes, quoted: bool) -> int | None:
    """The number of the first record with too many cells. The unfinished last one counts too."""
    if len(data) < MAX_COLUMNS:
        return None
    bounds = np.append(stops, len(data))
    for number in np.flatnonzero(np.diff(bounds) >= MAX_COLUMNS).tolist():
        record = data[bounds[number] : bounds[number + 1]]
        if count_cells(record, separator, quoted=quoted) > MAX_COLUMNS:
            return int(number)
    return None


@functools.cache
def _cell_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    mark = re.escape(delimiter)
    return re.compile(rb'%s((?:"(?:[^"]++|"")*+"?)?+[^%s]*+)' % (mark, mark))


def _unquoted(cell: str) -> str:
    match = re.fullmatch(r' *"(.*)" *', cell, re.DOTALL)
    return cell if match is None else match[1].replace('""', '"')


def _line_ends(data: bytes, *, final: bool) -> tuple[Array, Array]:
    """The positions after each LF, and after each lone CR. A trailing CR counts only if `final`."""
    view = np.frombuffer(data, np.uint8)
    is_lf, is_lone_cr = view == _LF, np.empty(0, bool)
    if b"\r" in data:
        is_lone_cr = view == _CR
        is_lone_cr[:-1] &= ~is_lf[1:]
        is_lone_cr[-1] &= final  # Otherwise it may be the first half of a CRLF.
    return np.flatnonzero(is_lf) + 1, np.flatnonzero(is_lone_cr) + 1


def _unfinished(where: str, in_quotes: bool, ended: bool, limit: int) -> DataLossError:
    quotes = f" {PLAIN_QUOTES}"
    if ended:
        return DataLossError(f"{where}: a quoted cell starts here and is never closed.{quotes}")
    return DataLossError(
        f"{where}: the record is longer than the limit of {limit} bytes. "
        f"A larger buffer_size raises the limit.{quotes if in_quotes else ''}"
    )
