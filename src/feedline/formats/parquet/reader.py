"""Reads Parquet files, a row group at a time."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pyarrow
import pyarrow.ipc
from pyarrow import types

from feedline.base.errors import InvalidArgumentError
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.files.spill import Spill, Spilled
from feedline.files.versions import changed
from feedline.formats.arrow.columns import Path, plain_type, size_of_array, viewed_numbers
from feedline.formats.arrow.reader import ArrowParser, ArrowReader
from feedline.formats.arrow.unify import MismatchError, conformed
from feedline.formats.group_cache import GroupCache
from feedline.formats.parquet import hive, int96
from feedline.formats.parquet.decoding import ParallelDecoder, is_worth_threads
from feedline.formats.parquet.file import ParquetFile, as_data_loss, has_dictionary, opened
from feedline.formats.parquet.schema import ParquetConversion, ParquetSchema, require_same_table
from feedline.formats.parser import Chunk, Index, Parser, RecordStart

_PIECE_BYTES = 16 << 20

_Opened = tuple[ParquetFile, list[str]]
"""A file, and those of the columns to read that it has."""


class Parquet(ArrowReader):
    kind = "parquet"
    cuts_finely = False

    schema: ParquetSchema

    @property
    def gathers_from_groups(self) -> bool:
        return self.random_access

    def parser(self, file: File) -> Parser[Any]:
        return _RowGroupParser(file, self.schema, self.needed)


class _RowGroupParser(ArrowParser[Chunk]):
    unit = "row"
    index_is_free = True

    def __init__(self, file: File, schema: ParquetSchema, names: Sequence[str]):
        super().__init__(file, schema, names)
        self._schema, self._found = schema, cast("ParquetConversion", schema.inferred)
        self._decoder: ParallelDecoder | None = None

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        first = 0 if place is None else place.line
        with self.opened() as (parquet, names), contextlib.ExitStack() as stack:
            splits = parquet.splits
            groups = np.flatnonzero(splits[1:] > np.maximum(first, splits[:-1])).tolist()
            batches: Callable[..., Iterator[Any]] = functools.partial(
                parquet.batches, names=names, size=size
            )
            if self.context is not None and is_worth_threads(self.file, parquet, names, size):
                decoder = ParallelDecoder(self.file, parquet, groups, names, size, self.context)
                self._decoder = stack.enter_context(contextlib.closing(decoder))
                batches = decoder.batches
            for group in groups:
                row = max(first, int(splits[group]))
                with as_data_loss(lambda: self.where(RecordStart(0, row))):  # noqa: B023 (the latest)
                    for batch in batches(group, skip=row - int(splits[group])):
                        yield _chunk(batch, row + np.arange(len(batch)))
                        row += len(batch)
                if row != splits[group + 1]:
                    raise self.too_few_rows(row)

    def landmarks(self, records: Chunk) -> dict[int, RecordStart]:
        first, seams = int(records.lines[0]), self._decoder.seams if self._decoder else ()
        rows = [first, *(row for row in seams if first < row < first + len(records))]
        return {row - first: RecordStart(0, row) for row in rows}

    def too_few_rows(self, row: int) -> Exception:
        return self.cut_short(RecordStart(0, row), None, "its row group has too few rows.")

    def table(self, records: Chunk) -> Any:
        return self._table(records, _by_name(records.items), self.columns)

    def _read(self, records: Chunk) -> dict[Path, Column]:
        """Numbers that need no conversion are only viewed, which is most of a wide table."""
        stored, others = _by_name(records.items), []
        read: dict[Path, Column] = {}
        for field, name, kind, dtype in self._fields:
            array = stored.get(name)
            if dtype is None or array is None or array.null_count or array.type != kind:
                others.append(field)
            else:
                read[name,] = viewed_numbers(array, dtype)
        if others:
            read |= self._columns_of(self._table(records, stored, pyarrow.schema(others)), records)
        return read

    @cached_property
    def _fields(self) -> list[tuple[Any, str, Any, Any]]:
        """Each field to read with its name and type, and its dtype if that is the stored one."""
        return [(x, x.name, x.type, self._found.stored_dtype(x)) for x in self.columns]

    def _table(self, records: Chunk, stored: dict[str, Any], schema: Any) -> Any:
        try:
            columns = [self._column(x, stored.get(x.name), len(records)) for x in schema]
        except MismatchError as error:
            raise self._refusal(self.where(records.place()), error) from None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.where(records.place())}: {error}") from None
        return pyarrow.record_batch(columns, schema=schema)

    def bytes_without_gil(self, records: Chunk) -> int:
        """Text has to be validated, whereas numbers are only wrapped."""
        texts = self._texts and self._texts.intersection(records.items.schema.names)
        return sum(size_of_array(records.items.column(name)) for name in texts)

    @cached_property
    def _texts(self) -> set[str]:
        return {path[0] for path, spec in self._found.leaves.items() if spec.dtype is str}

    @property
    def has_index(self) -> bool:
        return True

    def index(self) -> Index:
        with self.opened() as (parquet, names):
            splits, nbytes = parquet.splits, parquet.decoded_bytes(names)
        return _RowGroupIndex(int(splits[-1]), nbytes, None, self, splits)

    @contextlib.contextmanager
    def opened(self) -> Iterator[_Opened]:
        with opened(self.file) as parquet:
            if self._schema.selected is None:
                self._require_known_columns(parquet)
            names = [name for name in self.columns.names if name in parquet.types]
            parquet.require_distinct(names)
            yield parquet, names

    def _require_known_columns(self, parquet: ParquetFile) -> None:
        known = self._found.spec.keys()
        if known - self._found.partition_keys != parquet.types.keys():
            require_same_table(self.file, parquet.types, known - self._found.partition_keys)
        keys = hive.nearest_keys(self.file).difference(self._schema.spelled_keys or ())
        for name in sorted((parquet.types.keys() | keys) - known):
            kind = parquet.types.get(name, pyarrow.string())
            if not types.is_null(kind):
                raise self._refusal(str(self.file), MismatchError((name,), None, kind))

    def _column(self, field: Any, stored: Any, rows: int) -> Any:
        path = (field.name,)
        if stored is None:
            return self._from_folder(field).take(np.zeros(rows, np.int32))
        if int96.is_paired(stored):
            stored = int96.exact(stored, path)
        column = conformed(stored, field.type, path, self._schema.declared)
        try:
            column.validate(full=True)
        except pyarrow.ArrowException as error:
            raise InvalidArgumentError(
                f"the column {field.name!r} is no valid {field.type} ({error}). If its text is not "
                f"UTF-8, pass column_types={{{field.name!r}: bytes}}."
            ) from None
        return column

    def _from_folder(self, field: Any) -> Any:
        """An array of the one value of a column that the file itself lacks."""
        text = self._partition.get(field.name) if field.name in self._found.partition_keys else None
        if text is None:
            return pyarrow.nulls(1, field.type)
        value, path, kind = pyarrow.array([text]), (field.name,), plain_type(field.type)[0]
        is_text = types.is_string(kind) or types.is_large_string(kind)
        if field.name in self._schema.declared or is_text:
            with contextlib.suppress(pyarrow.ArrowException):
                return conformed(value.cast(kind), field.type, path)
        return conformed(value.cast(hive.type_of([text])), field.type, path)

    @cached_property
    def _partition(self) -> dict[str, str | None]:
        return hive.partition_of(self.file)

    def _refusal(self, where: str, error: MismatchError) -> InvalidArgumentError:
        problem = (
            f"the files that the columns were inferred from lack it, and here it is {error.theirs}"
            if error.ours is None
            else f"expected {error.ours}, but got {error.theirs} that it can't hold"
        )
        return InvalidArgumentError(f"{where}, column {error.name!r}: {problem}. {error.cure}")


class _Piece(NamedTuple):
    """A batch in memory, or one that lies in `spilled`."""

    batch: Any
    spilled: Spilled | None

    @classmethod
    def of(cls, batch: Any, spill: Spill | None) -> Self:
        if spill is None:
            return cls(batch, None)
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        spilled = spill.append(memoryview(sink.getvalue()))
        return cls(pyarrow.ipc.open_stream(spilled.view).read_next_batch(), spilled)


class _Group(NamedTuple):
    """A decoded row group. It stays in pieces, since joining them would take twice the room."""

    pieces: list[_Piece]
    splits: Array
    decoded: Callable[[Any], Any]
    nbytes: int

    def take(self, numbers: Array) -> Iterator[Any]:
        for piece, own in _by_part(numbers, self.splits):
            batch, spilled = self.pieces[piece]
            yield self.decoded(batch.take(own))
            if spilled is not None:
                spilled.unload()


@dataclass(frozen=True)
class _RowGroupIndex(Index):
    parser: _RowGroupParser
    splits: Array

    def place(self, number: int) -> RecordStart:
        return RecordStart(0, number)

    def take(self, numbers: Array, cache: GroupCache) -> Chunk:
        parts: list[Any] = []
        file = self.parser.file
        with contextlib.ExitStack() as stack:
            # At most once, since each opening parses the footer of all row groups.
            source = functools.cache(lambda: stack.enter_context(self._opened()))
            for group, own in _by_part(numbers, self.splits):
                rows = int(self.splits[group + 1] - self.splits[group])
                # `ds[i]` is a pass of its own, and only memory keeps a group for the next look-up.
                size = self.nbytes * rows // self.count if len(numbers) > 1 else 0
                read = functools.partial(self._read, source, group)
                parts += cache.get((file, file.version, group), read, size).take(own)
        return _chunk(_concatenated(parts), numbers)

    def read_together(self, numbers: Array) -> list[Array]:
        return [run for run in np.split(numbers, np.searchsorted(numbers, self.splits)) if len(run)]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[_Opened]:
        with self.parser.opened() as (parquet, names):
            if not np.array_equal(parquet.splits, self.splits):
                raise changed(self.parser.file.name)
            yield parquet, names

    def _read(self, source: Callable[[], _Opened], group: int, spill: Spill | None) -> _Group:
        start, stop = self.splits[group : group + 2].tolist()
        parquet, names = source()
        with as_data_loss(lambda: self.parser.where(RecordStart(0, start))):
            batches = _joined(parquet.compact_batches(group, names, _PIECE_BYTES))
            pieces = [_Piece.of(batch, spill) for batch in batches]
        splits = splits_of([len(piece.batch) for piece in pieces])
        if splits[-1] != stop - start:
            raise self.parser.too_few_rows(start + int(splits[-1]))
        nbytes = sum(size_of_array(piece.batch) for piece in pieces)
        return _Group(pieces, splits, parquet.decoder(names), nbytes)


def _by_name(batch: Any) -> dict[str, Any]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _joined(batches: Iterator[Any]) -> Iterator[Any]:
    """Join the small batches of narrow rows, since a gather pays for each piece that it touches."""
    run: list[Any] = []
    size = 0
    for batch in batches:
        own = size_of_array(batch)
        if run and (size + own > _PIECE_BYTES or any(map(has_dictionary, batch.schema.types))):
            yield _concatenated(run)
            run, size = [], 0
        run.append(batch)
        size += own
    if run:
        yield _concatenated(run)


def _concatenated(batches: list[Any]) -> Any:
    return batches[0] if len(batches) == 1 else pyarrow.concat_batches(batches)


def _by_part(numbers: Array, splits: Array) -> Iterator[tuple[int, Array]]:
    """Each part that has some of the ascending numbers, and their positions within it."""
    cuts = np.searchsorted(numbers, splits)
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        yield part, numbers[cuts[part] : cuts[part + 1]] - splits[part]


def _chunk(batch: Any, numbers: Array) -> Chunk:
    return Chunk(batch, np.broadcast_to(0, len(batch)), numbers)
