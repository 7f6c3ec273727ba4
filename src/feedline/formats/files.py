"""What every reader shares: finding files, taking turns among them, and a place in each."""

from __future__ import annotations

import glob
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from feedline.core import nest
from feedline.core.block import Block, Columns, Rows
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.elements import Element, object_array
from feedline.core.errors import (
    Error,
    Failure,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
)
from feedline.core.landmarks import Landmarks
from feedline.core.origins import origin_of_file
from feedline.formats.records import Place, Records
from feedline.ops.interleave import Interleaving
from feedline.ops.sources import Slices


def find_files(filenames: Any) -> list[str]:
    """The files that paths or patterns name. A path that exists is no pattern."""
    single = isinstance(filenames, str | bytes) or not isinstance(filenames, Iterable)
    paths: list[str] = []
    for name in map(as_path, [filenames] if single else filenames):
        if os.path.isdir(name):
            raise InvalidArgumentError(
                f"{name} is a folder. Pass a pattern, such as {os.path.join(name, '*')!r}."
            )
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not (files := [match for match in matches if not os.path.isdir(match)]):
            within = "" if os.path.isabs(name) else f" in {os.getcwd()}"
            raise NotFoundError(f"No file is named, or matches, {name!r}{within}.")
        paths += map(os.path.abspath, files)
    if not paths:
        raise InvalidArgumentError("Expected at least one file, but got none.")
    return paths


def as_path(name: Any) -> str:
    if not isinstance(name, str | bytes | os.PathLike):
        raise InvalidTypeError(f"Expected the name of a file, but got {name!r:.80}.")
    return os.path.expanduser(os.fsdecode(name))


@dataclass(frozen=True, eq=False, repr=False)
class FileList(Slices):
    kind = "files"

    @classmethod
    def of_paths(cls, paths: list[str]) -> FileList:
        return cls(nest.LEAF, (object_array(paths),))

    @property
    def paths(self) -> list[str]:
        assert self.arrays[0] is not None
        return list(self.arrays[0])

    def arguments(self) -> dict[str, Any]:
        """Base names and sizes, so that a state outlives a move but not an edit."""
        sizes = [os.path.getsize(path) if os.path.exists(path) else 0 for path in self.paths]
        listing = "\n".join(map("{} {}".format, map(os.path.basename, self.paths), sizes))
        digest = zlib.crc32(listing.encode(errors="surrogateescape"))
        return {"count": len(sizes), "bytes": sum(sizes), "digest": f"{digest:08x}"}

    def title(self) -> str:
        first, *others = self.paths
        return f"files({os.path.basename(first)}{f' and {len(others)} more' if others else ''})"


class Parser(ABC):
    """Reads one file."""

    @abstractmethod
    def records(self, place: Place | None, size: int) -> Generator[Records]:
        """A record for each element, from `place` or else from the first."""

    @abstractmethod
    def parse(self, records: Records) -> Columns:
        """The elements. An `InvalidArgumentError` need only make sense for a single record."""


@dataclass(frozen=True, eq=False, repr=False)
class Reader(Interleaving):
    """Reads the files whose names its input gives."""

    reads_files = True

    buffer_size: int | None

    @abstractmethod
    def parser(self, path: str) -> Parser: ...

    def title(self) -> str:
        return f"{self.kind}({'' if self.cycle_length == 1 else f'{self.cycle_length} at a time'})"

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        return _FileCursor(self, context, element, state).advance_to(position)


class _FileCursor(Cursor):
    def __init__(self, node: Reader, context: Context, name: Element, state: State):
        super().__init__(position=0 if state is None else state["start"], pure=True)
        place = None if state is None else Place(state["offset"], state["line"])
        self._landmarks = Landmarks(self.position, place)
        self._chunks = self._read(node, context, name, place)
        self._pieces: Iterator[Block] = iter(())
        self._parsed_until = self.position
        self._unparsed: Records | Failure | None = None
        self._note = f"In {node}."

    def state(self, position: int) -> State:
        start, place = self._landmarks.before(position)
        return None if place is None else {"start": start, **place._asdict()}

    def _produce(self, wanted: int) -> Block | None:
        if (block := next(self._pieces, None)) is not None:
            return block
        records, self._unparsed = self._unparsed or next(self._chunks, None), None
        if not isinstance(records, Records):
            return None if records is None else Rows([records])
        self._pieces, self._parsed_until = self._parse(records), self.position + len(records)
        return next(self._pieces)

    def _skip(self, count: int) -> int:
        if self.position >= self._parsed_until:
            records = self._unparsed = self._unparsed or next(self._chunks, None)
            if isinstance(records, Records):
                self._unparsed = records[count:] or None
                return min(count, len(records))
        return super()._skip(count)

    def _read(
        self, node: Reader, context: Context, name: Element, place: Place | None
    ) -> Generator[Records | Failure]:
        try:
            path = as_path(name)
            self._parser, self._origin = node.parser(path), origin_of_file(path)
            for records in self._parser.records(place, node.buffer_size or context.block_bytes):
                if len(records):
                    self._landmarks.add(self.position, records.place())
                    yield records
        except (Error, OSError) as error:
            yield Failure(error, self._note, truncates=True)

    def _parse(self, records: Records) -> Iterator[Block]:
        """The elements, in pieces. Halving isolates the records that are bad."""
        block: Block | None
        try:
            block = self._parser.parse(records)
        except InvalidArgumentError as error:
            block = Rows([Failure(error, self._note)]) if len(records) == 1 else None
        if block is None:
            yield from self._parse(records[: len(records) // 2])
            yield from self._parse(records[len(records) // 2 :])
        else:
            block.origins = records.lines + self._origin
            yield block

    def _release(self) -> None:
        self._pieces, self._unparsed = iter(()), None
        self._chunks.close()
