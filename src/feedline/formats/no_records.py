"""The parser for a marker or a folder among a reader's files. It reads as an empty file does."""

from collections.abc import Generator

from feedline.data.block import Columns
from feedline.data.elements import Array
from feedline.formats.group_cache import GroupCache
from feedline.formats.parser import Chunk, Index, Parser, RecordStart


class NoRecords(Parser[Chunk]):
    index_is_free = True

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        yield from ()

    def parse(self, records: Chunk) -> Columns:
        raise AssertionError("There are no records to parse.")

    @property
    def has_index(self) -> bool:
        return True

    def index(self) -> Index:
        return _EmptyIndex(0, 0, None)


class _EmptyIndex(Index):
    def place(self, number: int) -> RecordStart:
        return RecordStart()

    def take(self, numbers: Array, cache: GroupCache) -> Chunk:
        return Chunk([], numbers, numbers)
