"""Reads Parquet files, a row group at a time."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from feedline.base.errors import DataLossError, Error, InvalidArgumentError
from feedline.base.lru_cache import LruCache
from feedline.data import nest
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.files.versions import changed
from feedline.formats.arrow import Conversion, Path, leaves_with_nulls
from feedline.formats.arrow_files import ArrowParser, ArrowReader, ArrowSchema
from feedline.formats.inference import INFERENCE_BYTES
from feedline.formats.parser import Chunk, Index, Parser, RecordStart

_MAX_ROWS = 1 << 16
_READ_BYTES = 1 << 20


@dataclass
class ParquetSchema(ArrowSchema):
    """Takes the types from the first file, and looks for nulls in the files of the first 64 MB."""

    def infer(self, files: list[File]) -> Conversion:
        kind, problem, budget = None, None, INFERENCE_BYTES
        gappy: set[Path] = set()
        for file in files:
            try:
                with _opened(file) as parquet:
                    kind = kind or self.chosen(pyarrow.struct(parquet.schema_arrow), file)
                    gappy.update(_leaves_to_widen(file, parquet, Conversion(kind, gappy)))
                budget -= file.stamp().size
            except (DataLossError, OSError) as error:
                problem = problem or error  # Reading will report the error.
            if budget <= 0:
                break
        if kind is None:
            raise problem or InvalidArgumentError("Expected at least one file, but got none.")
        return Conversion(kind, frozenset(gappy))


class Parquet(ArrowReader):
    kind = "parquet"
    cuts_finely = False

    def parser(self, file: File) -> Parser[Any]:
        return _RowGroupParser(file, self.schema, self.needed)


class _RowGroupParser(ArrowParser[Chunk]):
    unit = "row"
    index_is_free = True

    def __init__(self, file: File, schema: ArrowSchema, names: Sequence[str]):
        super().__init__(file, schema, names)
        self._expected = [field.name for field in schema.inferred.kind]
        self._others_allowed = schema.selected is not None

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        first = 0 if place is None else place.line
        with self.opened() as parquet:
            splits = _splits(parquet)
            for group in np.flatnonzero(splits[1:] > np.maximum(first, splits[:-1])).tolist():
                row, count = int(splits[group]), int(splits[group + 1] - splits[group])
                stored = parquet.metadata.row_group(group).total_byte_size
                rows = min(max(1, size * count // max(stored, 1)), _MAX_ROWS)
                with _as_data_loss(lambda: self.where(RecordStart(0, row))):  # noqa: B023 (the latest)
                    for batch in parquet.iter_batches(rows, [group], self.columns.names, False):
                        yield _chunk(batch, row + np.arange(len(batch)))[max(0, first - row) :]
                        row += len(batch)
                if row != splits[group + 1]:
                    problem = "its row group has too few rows."
                    raise self.cut_short(RecordStart(0, row), None, problem)

    def table(self, records: Chunk) -> Any:
        columns = []
        for field in self.columns:
            column = records.items.column(field.name)
            try:
                columns.append(column if column.type == field.type else _cast(column, field.type))
                columns[-1].validate(full=True)
            except (ValueError, pyarrow.ArrowException) as error:
                raise InvalidArgumentError(
                    f"{self.where(records.place())}, column {field.name!r}: expected {field.type}, "
                    f"but got {column.type} that it can't hold ({error}). Pass column_types."
                ) from None
        return pyarrow.record_batch(columns, self.columns.names)

    @property
    def has_index(self) -> bool:
        return True

    def index(self) -> Index:
        with self.opened() as parquet:
            splits, groups = _splits(parquet), range(parquet.num_row_groups)
            nbytes = sum(parquet.metadata.row_group(group).total_byte_size for group in groups)
        return _RowGroupIndex(int(splits[-1]), nbytes, None, self, splits)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        with _opened(self.file) as parquet:
            ours, theirs = set(self._expected), parquet.schema_arrow.names
            if not (ours <= set(theirs) if self._others_allowed else ours == set(theirs)):
                raise InvalidArgumentError(
                    f"Expected {self.file} to have the columns {self._expected}, but it has "
                    f"{theirs}. Pass those that all files have as columns=."
                )
            yield parquet


@dataclass(frozen=True)
class _RowGroupIndex(Index):
    parser: _RowGroupParser
    splits: Array

    def place(self, number: int) -> RecordStart:
        return RecordStart(0, number)

    def take(self, numbers: Array, cache: LruCache) -> Chunk:
        cuts, parts, file = np.searchsorted(numbers, self.splits), [], self.parser.file
        for group in np.flatnonzero(np.diff(cuts)).tolist():
            table = cache.get((file, file.version, group), lambda group=group: self._read(group))  # type: ignore[misc]
            parts.append(table.take(numbers[cuts[group] : cuts[group + 1]] - self.splits[group]))
        (batch,) = pyarrow.concat_tables(parts).combine_chunks().to_batches()
        return _chunk(batch, numbers)

    def read_together(self, numbers: Array) -> list[Array]:
        return [run for run in np.split(numbers, np.searchsorted(numbers, self.splits)) if len(run)]

    def _read(self, group: int) -> Any:
        where = self.parser.where(RecordStart(0, int(self.splits[group])))
        with self.parser.opened() as parquet, _as_data_loss(lambda: where):
            if not np.array_equal(_splits(parquet), self.splits):
                raise changed(self.parser.file.name)
            return parquet.read_row_group(group, self.parser.columns.names, False).combine_chunks()


@contextlib.contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open() as source:
        with _as_data_loss(lambda: str(file)):
            # Without a buffer's size, Arrow reads each column of a row group whole.
            parquet = pyarrow.parquet.ParquetFile(
                source, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        with parquet:
            yield parquet


@contextlib.contextmanager
def _as_data_loss(where: Callable[[], str]) -> Iterator[None]:
    """Turn Arrow's errors into a `DataLossError`. `where` is called only when one occurs."""
    try:
        yield
    except Error:
        raise
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise DataLossError(f"{where()} can't be read as Parquet: {error}") from None


def _splits(parquet: Any) -> Array:
    groups = range(parquet.num_row_groups)
    return splits_of([parquet.metadata.row_group(group).num_rows for group in groups])


def _chunk(batch: Any, numbers: Array) -> Chunk:
    return Chunk(batch, np.broadcast_to(0, len(batch)), numbers)


def _cast(column: Any, kind: Any) -> Any:
    """Cast to the schema's type. Raises `ValueError` if casting back shows a changed value."""
    cast = column.cast(kind)
    nested = pyarrow.types.is_nested(kind) or pyarrow.types.is_dictionary(kind)
    if not (nested or pyarrow.types.is_floating(kind) or column.null_count == len(column)):
        back = cast.cast(getattr(column.type, "value_type", column.type))
        if not back.equals(column.cast(back.type)):
            raise ValueError("a value would change")
    return cast


def _leaves_to_widen(file: File, parquet: Any, conversion: Conversion) -> Iterator[Path]:
    """The integer and boolean leaves that have nulls, found from statistics or else by reading."""
    candidates = {
        name
        for name, spec in conversion.spec.items()
        if any(not x.is_text and x.dtype.kind in "iub" for x in nest.flatten(spec)[0])
    } & set(parquet.schema_arrow.names)
    budget = INFERENCE_BYTES
    for index in range(parquet.num_row_groups):
        group, suspects = parquet.metadata.row_group(index), set()
        for part in map(group.column, range(group.num_columns)):
            path, statistics = part.path_in_schema, part.statistics
            nulls = statistics.null_count if statistics and statistics.has_null_count else None
            if nulls and path in candidates:
                yield (path,)
            elif nulls != 0:  # Statistics may be absent, or count an empty list as a null.
                suspects |= {name for name in candidates if f"{path}.".startswith(f"{name}.")}
        if suspects:
            with _as_data_loss(lambda: str(file)):
                for batch in parquet.iter_batches(_MAX_ROWS, [index], sorted(suspects), False):
                    if budget <= 0:
                        break
                    budget -= batch.nbytes
                    yield from leaves_with_nulls(batch.to_struct_array())
