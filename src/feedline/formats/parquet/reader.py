"""Reads Parquet files, a row group at a time."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow
from pyarrow import types

from feedline.base.errors import InvalidArgumentError
from feedline.base.lru_cache import LruCache
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.files.versions import changed
from feedline.formats.arrow.columns import plain_type, size_of_array
from feedline.formats.arrow.reader import ArrowParser, ArrowReader
from feedline.formats.arrow.unify import MismatchError, conformed
from feedline.formats.parquet import hive, int96
from feedline.formats.parquet.file import ParquetFile, as_data_loss, opened
from feedline.formats.parquet.schema import ParquetConversion, ParquetSchema, require_same_table
from feedline.formats.parser import Chunk, Index, Parser, RecordStart

_PIECE_BYTES = 16 << 20


class Parquet(ArrowReader):
    kind = "parquet"
    cuts_finely = False

    schema: ParquetSchema

    def parser(self, file: File) -> Parser[Any]:
        return _RowGroupParser(file, self.schema, self.needed)


class _RowGroupParser(ArrowParser[Chunk]):
    unit = "row"
    index_is_free = True

    def __init__(self, file: File, schema: ParquetSchema, names: Sequence[str]):
        super().__init__(file, schema, names)
        self._schema, self._found = schema, cast("ParquetConversion", schema.inferred)

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        first = 0 if place is None else place.line
        with self.opened() as (parquet, names):
            splits = parquet.splits
            for group in np.flatnonzero(splits[1:] > np.maximum(first, splits[:-1])).tolist():
                row = max(first, int(splits[group]))
                with as_data_loss(lambda: self.where(RecordStart(0, row))):  # noqa: B023 (the latest)
                    for batch in parquet.batches(group, names, size, row - int(splits[group])):
                        yield _chunk(batch, row + np.arange(len(batch)))
                        row += len(batch)
                if row != splits[group + 1]:
                    raise self.too_few_rows(row)

    def too_few_rows(self, row: int) -> Exception:
        return self.cut_short(RecordStart(0, row), None, "its row group has too few rows.")

    def table(self, records: Chunk) -> Any:
        stored = dict(zip(records.items.schema.names, records.items.columns, strict=True))
        try:
            columns = [self._column(x, stored.get(x.name), len(records)) for x in self.columns]
        except MismatchError as error:
            raise self._refusal(self.where(records.place()), error) from None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.where(records.place())}: {error}") from None
        return pyarrow.record_batch(columns, schema=self.columns)

    @property
    def has_index(self) -> bool:
        return True

    def index(self) -> Index:
        with self.opened() as (parquet, names):
            splits, nbytes = parquet.splits, parquet.decoded_bytes(names)
        return _RowGroupIndex(int(splits[-1]), nbytes, None, self, splits)

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[ParquetFile, list[str]]]:
        """The file, and those of the columns to read that it has."""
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


class _Group(NamedTuple):
    """A row group in memory. It stays in pieces, since joining them would take twice the room."""

    pieces: list[Any]
    splits: Array
    decoded: Callable[[Any], Any]
    nbytes: int

    def take(self, numbers: Array) -> Iterator[Any]:
        for piece, own in _by_part(numbers, self.splits):
            yield self.decoded(self.pieces[piece].take(own))


@dataclass(frozen=True)
class _RowGroupIndex(Index):
    parser: _RowGroupParser
    splits: Array

    def place(self, number: int) -> RecordStart:
        return RecordStart(0, number)

    def take(self, numbers: Array, cache: LruCache) -> Chunk:
        parts, file = [], self.parser.file
        for group, own in _by_part(numbers, self.splits):
            held = cache.get((file, file.version, group), lambda group=group: self._read(group))  # type: ignore[misc]
            parts += held.take(own)
        return _chunk(pyarrow.concat_batches(parts), numbers)

    def read_together(self, numbers: Array) -> list[Array]:
        return [run for run in np.split(numbers, np.searchsorted(numbers, self.splits)) if len(run)]

    def _read(self, group: int) -> _Group:
        start, stop = self.splits[group : group + 2].tolist()
        where = self.parser.where(RecordStart(0, start))
        with self.parser.opened() as (parquet, names), as_data_loss(lambda: where):
            if not np.array_equal(parquet.splits, self.splits):
                raise changed(self.parser.file.name)
            pieces = list(parquet.compact_batches(group, names, _PIECE_BYTES))
        splits = splits_of(list(map(len, pieces)))
        if splits[-1] != stop - start:
            raise self.parser.too_few_rows(start + int(splits[-1]))
        return _Group(pieces, splits, parquet.decoder(names), sum(map(size_of_array, pieces)))


def _by_part(numbers: Array, splits: Array) -> Iterator[tuple[int, Array]]:
    """Each part that has some of the ascending numbers, and their positions within it."""
    cuts = np.searchsorted(numbers, splits)
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        yield part, numbers[cuts[part] : cuts[part + 1]] - splits[part]


def _chunk(batch: Any, numbers: Array) -> Chunk:
    return Chunk(batch, np.broadcast_to(0, len(batch)), numbers)
