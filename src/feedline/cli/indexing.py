"""Writes the indexes of a command's files beside them."""

from collections.abc import Iterator

from feedline.base.errors import InvalidArgumentError
from feedline.cli.sources import InputFiles
from feedline.engine.handle import node_of
from feedline.formats.indexing.scanning import ScanningParser
from feedline.formats.no_records import NoRecords
from feedline.formats.reader import Reader

_INDEXED = "text", "jsonl", "csv", "webdataset", "tfrecord"


def write_indexes(source: InputFiles) -> Iterator[int]:
    """Index one file after another, and yield the number of records in each."""
    if source.kind not in _INDEXED:
        raise InvalidArgumentError(f"Expected one of {_INDEXED}, but {source.kind} needs no index.")
    reader = next(x for x in node_of("index", source.records()).walk() if isinstance(x, Reader))
    for file in source.files:
        parser = reader.parser_of(file.absolute().identified())
        if isinstance(parser, NoRecords):
            continue
        if not (isinstance(parser, ScanningParser) and parser.has_index):
            raise InvalidArgumentError(
                f"{file} can only be read from its start, and so can't have an index. Expected a "
                "regular file that is not compressed, with any text in UTF-8."
            )
        yield parser.write_sidecar()
