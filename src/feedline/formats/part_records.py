"""Reads one lane's part of a file: by record numbers, by bytes, or else by sifting all records."""

import contextlib
from collections.abc import Generator

import numpy as np

from feedline.base.errors import DataLossError
from feedline.files.parts import FilePart
from feedline.formats.parser import C, Parser, RecordStart


def records_of_part(
    parser: Parser[C], part: FilePart, place: RecordStart | None, size: int
) -> Generator[C]:
    """As `Parser.records`. Whatever the shares are, each record of a file is in exactly one."""
    if parser.index_is_free and parser.has_index:
        return _by_number(parser, part, place, size)
    if (span := _span_of(parser, part)) is not None:
        return _by_bytes(parser, span, place, size)
    return _sifted(parser, part, place, size)


def _by_number(
    parser: Parser[C], part: FilePart, place: RecordStart | None, size: int
) -> Generator[C]:
    index = parser.index()
    start, stop = part.of(index.count)
    if start == stop and not part.is_last:
        return
    with contextlib.closing(parser.records(place or index.place(start), size)) as chunks:
        for records in filter(None, chunks):
            yield records[: int(np.searchsorted(records.lines, stop))]
            # The last part reads on, to meet any damage at the file's end.
            if records.lines[-1] + 1 >= stop and not part.is_last:
                return


def _span_of(parser: Parser[C], part: FilePart) -> range | None:
    """The bytes of the records that start within the part, or `None` if they can't be found."""
    whole, size = parser.file, parser.file.stamp().size
    if not size:  # It may be a pipe.
        return None
    parser.file = whole.between(0, size)  # So that little is read around each place.
    try:
        start, stop = (x if x in (0, size) else parser.next_start(x) for x in part.of(size))
        # Even a part that needed no search has to be read in the same way as the others.
        is_searched = any(x not in (0, size) for x in part.of(size))
        if start is None or stop is None or not (is_searched or parser.next_start(size)):
            return None
        return range(start, stop)
    finally:
        parser.file = whole


def _by_bytes(parser: Parser[C], span: range, place: RecordStart | None, size: int) -> Generator[C]:
    if not span:
        return
    is_last = span.stop == parser.file.stamp().size
    parser.file = parser.file.between(span.start, span.stop)
    try:
        if place is None and span.start:
            yield from parser.records_from(span.start, size)
        else:
            yield from parser.records(place, size)
    except DataLossError as error:
        if not is_last:
            error.add_note(
                f"This lane's part of the file ends at byte {span.stop}, where a record seemed to "
                "start. If the file reads well without lanes, that place is within a record that "
                "holds others. Compress the file: lanes then read it from its start."
            )
        raise


def _sifted(
    parser: Parser[C], part: FilePart, place: RecordStart | None, size: int
) -> Generator[C]:
    with contextlib.closing(parser.records(place, size)) as chunks:
        yield from (records.take(part.members(records.lines)) for records in filter(None, chunks))
