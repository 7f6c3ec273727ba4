"""Reads one lane's part of a file: by record numbers, by bytes, or else by sifting all records."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Hashable

import numpy as np

from feedline.files.parts import FilePart
from feedline.formats.indexing.scanning import ScanningParser
from feedline.formats.parser import C, Parser, RecordStart


def records_of_part(
    parser: Parser[C], part: FilePart, place: RecordStart | None, size: int
) -> Generator[C]:
    """As `Parser.records`. Whatever the shares are, each record of a file is in exactly one."""
    if parser.index_is_free and parser.has_index:
        return _by_number(parser, part, place, size)
    if isinstance(parser, ScanningParser) and (span := _span_of(parser, part)) is not None:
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
    """The bytes within which the part's records start, or `None` if they can't be found."""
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


def _by_bytes(
    parser: ScanningParser[C], span: range, place: RecordStart | None, size: int
) -> Generator[C]:
    """Read the records that start within `span`.

    Only the first start has to be proven. Reading on from there shows where the last record ends.
    """
    if not span:
        return
    whole, start = parser.file, 0
    version = whole.version and dataclasses.replace(whole.version, head=b"")
    starts = _known_starts((whole.absolute().name, version or whole.stamp(), parser.rules.key))
    if span.start:
        parser.file = whole.between(0, whole.stamp().size)  # So that little is read.
        known = max(x for x in starts.copy() if x <= span.start)
        starts.add(start := parser.proven_start(span.start, known, size))
    if start >= span.stop:
        return
    parser.file, last = whole.between(start, span.stop), start
    from_start = place is None and start > 0
    chunks = parser.records_from(start, size) if from_start else parser.records(place, size)
    with contextlib.closing(chunks):
        for records in filter(None, chunks):
            last = records[len(records) - 1 :].place().offset
            yield records
    starts.add(last)  # The lane's part in the next epoch starts just after it.


@functools.lru_cache(maxsize=1 << 10)
def _known_starts(key: Hashable) -> set[int]:
    """The record starts that this process has found in a file. Each shortens later searches."""
    return {0}


def _sifted(
    parser: Parser[C], part: FilePart, place: RecordStart | None, size: int
) -> Generator[C]:
    with contextlib.closing(parser.records(place, size)) as chunks:
        yield from (records.take(part.members(records.lines)) for records in filter(None, chunks))
