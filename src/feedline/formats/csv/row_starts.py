"""Finds where a row starts in the middle of a CSV file, whose quoted cells may hold line breaks.

A cell may look just like rows, so only the quotes before a line tell whether it starts one. The
search goes backwards, until it comes to one of these:

- lines that end the same whether or not they start within a cell, as most with a quoted cell do;
- a row whose start is known, such as the header;
- a stretch without a closing quote that is longer than a row may be.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from feedline.base.cancellation import check_cancelled
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.parser import RecordStart
from feedline.formats.text.records import (
    MAX_ROW_BYTES,
    ends_in_quotes,
    ends_lines_at_cr,
    read_records,
)

_FIRST_READ, _MAX_READ = 1 << 12, 1 << 21


def proven_row_start(
    file: File, storage: FileEncoding, delimiter: bytes, unknown: range, size: int
) -> int:
    """`Parser.proven_start` for rows. `unknown` goes from a row's start to a line's start."""
    with ByteStream(file, storage) as stream:
        cr_ends_line = ends_lines_at_cr(stream, quoted=True)
    limit, last_quote, unquoted = max(size, MAX_ROW_BYTES), -1, 0
    is_inside = False  # Where `unknown` ends, if the lines seen so far start outside any cell.
    for offset, lines in _backwards(file, unknown, limit):
        if (found := lines.rfind(b'"')) >= 0:
            last_quote = max(last_quote, offset + found)
        if found < 0 or b'"' not in lines.replace(b'""', b""):
            if (unquoted := unquoted + len(lines)) > limit:
                break
            continue
        from_outside, from_inside = (
            ends_in_quotes(before + lines, delimiter, cr_ends_line=cr_ends_line)
            for before in (b"", b'"\n')
        )
        # Lines that end within a cell flip the answer, as the later lines all keep or flip it.
        is_inside, unquoted = is_inside != from_outside, 0
        if from_outside == from_inside:
            break
    if not is_inside:
        return unknown.stop
    # The line is within a cell. Read as if the last quote had opened it, to the end of its row.
    rest = file.between(last_quote, unknown.stop)
    chunks = read_records(rest, storage, RecordStart(last_quote), size, delimiter, quoted=True)
    with contextlib.closing(chunks):
        row = next(chunks)
    return row.offset + int(row.stops[0])


def _backwards(file: File, span: range, limit: int) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines and their offsets, from the end of the span to its start.

    A line that is longer than `limit` comes in pieces, so that it can't fill the memory.
    """
    start, size, rest = span.stop, _FIRST_READ, b""
    while start > span.start:
        check_cancelled()
        start, stop = max(span.start, start - max(size, len(rest))), start
        data = file.read_ranges(np.array([start]), np.array([stop])) + rest
        first = 0 if start == span.start or len(rest) > limit else data.find(b"\n") + 1
        yield start + first, data[first:]
        rest, size = data[:first], min(2 * size, _MAX_READ)
