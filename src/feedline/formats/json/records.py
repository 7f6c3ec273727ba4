"""The records of a JSON file, whether they are lines or not, and why one can't be parsed."""

import contextlib
import json
from collections.abc import Generator

from feedline.base.errors import InvalidArgumentError
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.json.arrays import read_values
from feedline.formats.parser import RecordStart
from feedline.formats.text.reader import undecodable
from feedline.formats.text.records import Records, read_records

_WHITESPACE = b" \t"


def json_records(
    file: File, storage: FileEncoding, depth: int | None, place: RecordStart | None, size: int
) -> Generator[Records]:
    """`depth` is the file's `depth_of_records`."""
    if depth is not None:
        yield from read_values(file, storage, depth, place, size)
        return
    with contextlib.closing(read_records(file, storage, place or RecordStart(), size)) as chunks:
        yield from (records.without_blanks(_WHITESPACE) for records in chunks)


def not_an_object(
    file: File, storage: FileEncoding, depth: int | None, records: Records
) -> InvalidArgumentError:
    """The error for the first of these records, in which Python finds no object."""
    text, (offset, number) = next(iter(records)).strip(), records.place()
    where = f"{file}, " + (
        f"line {number}" if depth is None else f"record {number} at offset {offset}"
    )
    try:
        json.loads(text.decode("utf-8-sig"))
    except UnicodeError:
        return undecodable(file, number, storage)
    except RecursionError:
        return InvalidArgumentError(f"{where}: this JSON object is nested too deeply for Python.")
    except ValueError as problem:
        if b"\0" in text:
            return undecodable(file, number, storage)
        expected = "one JSON object or value on each line" if depth is None else "a JSON object"
        return InvalidArgumentError(
            f"{where}: expected {expected}, but got {text.decode()!r:.60} ({problem}). "
            "ignore_errors() passes over such records."
        )
    cure = (
        "For lines of any values, use TextLineDataset(path).map(json.loads)."
        if depth is None
        else "For an array of any values, use Dataset.from_sequence(json.load(file))."
    )
    return InvalidArgumentError(
        f"{where}: expected a JSON object, but got {text.decode():.60}. {cure}"
    )
