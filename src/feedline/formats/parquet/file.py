"""An open Parquet file, read in batches of a bounded size however well it is compressed."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pyarrow.parquet
from pyarrow import types

from feedline.base.errors import DataLossError, Error
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.formats.arrow.columns import (
    is_list,
    plain_array,
    require_distinct_names,
    size_of_array,
    types_within,
    without_views,
)
from feedline.formats.arrow.unify import conformed
from feedline.formats.parquet import int96

_MAX_ROWS, _FIRST_ROWS = 1 << 16, 16
_READ_BYTES = 1 << 20
_HARMLESS_BYTES = 16 << 20
"""Text that can't decode to more than this needs no precautions."""
_MAX_DICTIONARY_BYTES = 8 << 20
"""Arrow copies a column's dictionary into each batch."""
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


@contextlib.contextmanager
def opened(file: File) -> Iterator["ParquetFile"]:
    with file.open() as source:
        with as_data_loss(lambda: str(file)):
            parquet = ParquetFile(source)
        yield parquet


@contextlib.contextmanager
def as_data_loss(where: Callable[[], str]) -> Iterator[None]:
    """Turn Arrow's errors into a `DataLossError`. `where` is called only when one occurs."""
    try:
        yield
    except Error:
        raise
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        raise DataLossError(f"{where()} can't be read as Parquet: {error}") from None


class StoredColumn(NamedTuple):
    """What the footer tells of one column in one row group."""

    name: str
    nbytes: int
    """Its decoded size, at least."""
    repeating: tuple[str, ...] = ()
    """The paths of its text that is best left as a dictionary."""
    is_watched: bool = False
    """Whether it has other text, which may decode to far more than `nbytes`."""


class ParquetFile:
    def __init__(self, source: Any, metadata: Any = None):
        """`metadata` is the file's footer, if that has been parsed already."""
        self._source = source
        self.metadata = metadata
        self._main = self._reader()
        self.metadata = self._main.metadata
        self.schema = self._main.schema_arrow
        stored = dict(zip(self.schema.names, self.schema.types, strict=True))
        self.types = {name: without_views(kind) for name, kind in stored.items()}
        self._with_views = {name for name, kind in stored.items() if self.types[name] is not kind}
        self.leaves: dict[str, list[int]] = {}
        """The numbers of the stored columns that make up each of Arrow's."""
        for number, path in enumerate(self._main.reader.column_paths):
            self.leaves.setdefault(path[0], []).append(number)
        self._with_dictionaries: tuple[list[str], Any] = [], self._main
        self.text_bytes: int | None = None
        """The decoded size of a row's text in the latest batch."""

    def require_distinct(self, names: Collection[str]) -> None:
        if len(self.types) < len(self.schema):
            require_distinct_names(x for x in self.schema if x.name in names)

    @cached_property
    def splits(self) -> Array:
        groups = range(self.metadata.num_row_groups)
        return splits_of([self.metadata.row_group(group).num_rows for group in groups])

    def has_int96(self, name: str) -> bool:
        return name in self._int96

    def batches(self, group: int, names: list[str], size: int, skip: int = 0) -> Iterator[Any]:
        """A row group's batches after `skip` rows, each of about `size` bytes.

        A column with INT96 timestamps is a struct of two readings, for `int96.exact`.
        """
        return self.expanded(self.compact_batches(group, names, size), names, size, skip)

    def expanded(
        self, compact: Iterator[Any], names: list[str], size: int, skip: int
    ) -> Iterator[Any]:
        """As `batches`, from the group's compact batches."""
        decoded, encoded = self.decoder(names), None
        for batch in compact:
            if encoded is None:
                encoded = [x for x, kind in enumerate(batch.schema.types) if has_dictionary(kind)]
            rest, skip = batch[skip:], max(0, skip - len(batch))
            if len(rest):
                yield from map(decoded, _cut(rest, encoded, size)) if encoded else [rest]

    def compact_batches(self, group: int, names: list[str], size: int) -> Iterator[Any]:
        """As `batches`, but text that repeats is left as a dictionary, and counts as indices."""
        if names:
            columns = self.stored_columns(group, names)
            most = self.rows_in(size, group, columns)
            yield from self.decode(group, columns, size, lambda: most)
            return
        count = self.metadata.row_group(group).num_rows
        for start in range(0, count, _MAX_ROWS):
            yield pyarrow.record_batch([pyarrow.nulls(min(_MAX_ROWS, count - start))], ["\0"])

    def stored_columns(self, group: int, names: list[str]) -> list[StoredColumn]:
        metadata, columns = self.metadata.row_group(group), []
        for name in names:
            chunks = list(map(metadata.column, self.leaves[name]))
            column = StoredColumn(name, sum(map(self._least_bytes, chunks)))
            if texts := list(filter(_may_swell, chunks)):
                paths = tuple(x.path_in_schema for x in texts if _repeats(x))
                kinds = list(types_within(self.types[name]))
                if paths and not any(isinstance(x, pyarrow.BaseExtensionType) for x in kinds):
                    column = column._replace(repeating=paths)
                elif not any(map(types.is_dictionary, kinds)):
                    column = column._replace(is_watched=True)
            columns.append(column)
        return columns

    def rows_in(self, size: int, group: int, columns: list[StoredColumn]) -> int:
        """How many of a group's rows make a batch of `size` bytes, if no text swells."""
        count, stored = self.metadata.row_group(group).num_rows, sum(x.nbytes for x in columns)
        return int(min(max(1, size * count // max(stored, 1)), _MAX_ROWS))

    def decode(
        self, group: int, columns: list[StoredColumn], size: int, most: Callable[[], int]
    ) -> Iterator[Any]:
        """Compact batches of up to `most()` rows, and of about `size` bytes of watched text."""
        names = [column.name for column in columns]
        watched = [column.name for column in columns if column.is_watched]
        repeating = [path for column in columns for path in column.repeating]
        if repeating != self._with_dictionaries[0]:
            self._with_dictionaries = repeating, self._reader(read_dictionary=repeating)
        readers = [(self._with_dictionaries[1], names)]
        if times := list(filter(self.has_int96, names)):
            readers.append((self._in_microseconds, times))
        rows = self.next_rows(most(), watched, size)
        streams = [reader.iter_batches(rows, [group], own, False) for reader, own in readers]
        for batch, *coarse in zip(*streams, strict=True):
            self.watch(batch, watched)
            plain = self._without_views(batch)
            yield self._paired(plain, coarse[0], times) if times else plain
            for reader, _ in readers:
                reader.reader.set_batch_size(self.next_rows(most(), watched, size))

    def next_rows(self, most: int, watched: list[str], size: int) -> int:
        """No footer says how large text is once decoded, so each batch is sized by the last."""
        if not watched:
            return most
        return min(
            most, _FIRST_ROWS if self.text_bytes is None else max(1, size // self.text_bytes)
        )

    def watch(self, batch: Any, watched: list[str]) -> None:
        if watched:
            total = sum(size_of_array(batch.column(name)) for name in watched)
            self.text_bytes = total // max(len(batch), 1) + 1

    def decoder(self, names: list[str]) -> Callable[[Any], Any]:
        """A function that gives rows of a compact batch the file's own types. It holds no file."""
        return functools.partial(
            _decoded, {x: self.types[x] for x in names if not self.has_int96(x)}
        )

    def decoded_bytes(self, names: list[str]) -> int:
        """An estimate for the whole file. It reads a batch if the text may be much larger."""
        groups = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))
        total: int = sum(group.total_byte_size for group in groups)
        if not (groups and groups[0].num_rows):
            return total
        chunks = {name: map(groups[0].column, self.leaves[name]) for name in names}
        if names := [
            name for name in names if any(_may_swell(x) and _repeats(x) for x in chunks[name])
        ]:
            # Reading will report the error.
            with contextlib.suppress(OSError, pyarrow.ArrowException):
                for batch in self.compact_batches(0, names, _READ_BYTES):
                    sizes = _dictionary_bytes(batch.to_struct_array())
                    return total + int(sizes.mean() * self.splits[-1])
        return total

    def _without_views(self, batch: Any) -> Any:
        if not self._with_views:
            return batch
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in self._with_views.intersection(columns):
            columns[name] = conformed(columns[name], without_views(columns[name].type), (name,))
        return pyarrow.record_batch(columns)

    def _paired(self, batch: Any, coarse: Any, names: list[str]) -> Any:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in names:
            fine = conformed(columns[name], self.types[name], (name,))
            columns[name] = int96.paired(fine, coarse.column(name))
        return pyarrow.record_batch(columns)

    def _least_bytes(self, chunk: Any) -> int:
        """A chunk's decoded size is at least this, though runs of one value take no room."""
        width = _WIDTHS.get(chunk.physical_type, 8)
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            width = self._lengths[chunk.path_in_schema]
        return int(max(chunk.total_uncompressed_size, chunk.num_values * width))

    @cached_property
    def _int96(self) -> set[str]:
        stored = [column.physical_type for column in self.metadata.schema]
        return {name for name, own in self.leaves.items() if any(stored[x] == "INT96" for x in own)}

    @cached_property
    def _lengths(self) -> dict[str, int]:
        return {column.path: column.length for column in self.metadata.schema}

    @cached_property
    def _in_microseconds(self) -> Any:
        return self._reader(coerce_int96_timestamp_unit="us")

    def _reader(self, **options: Any) -> Any:
        # Without a buffer's size, Arrow reads each column of a row group whole.
        return pyarrow.parquet.ParquetFile(
            self._source,
            metadata=self.metadata,
            buffer_size=_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )


def _decoded(kinds: dict[str, Any], batch: Any) -> Any:
    if not any(map(has_dictionary, batch.schema.types)):
        return batch
    pairs = zip(batch.schema.names, batch.columns, strict=True)
    return pyarrow.record_batch(
        {name: conformed(x, kinds.get(name, x.type), (name,)) for name, x in pairs}
    )


def _may_swell(chunk: Any) -> bool:
    """Whether a chunk has text that would be large if each value were as long as all together."""
    is_text = chunk.physical_type == "BYTE_ARRAY"
    return bool(is_text and chunk.num_values * chunk.total_uncompressed_size > _HARMLESS_BYTES)


def _repeats(chunk: Any) -> bool:
    """Whether a chunk is a dictionary, and indices too short to tell all of its values apart."""
    count = chunk.num_values
    if (
        not chunk.has_dictionary_page
        or chunk.total_uncompressed_size > _MAX_DICTIONARY_BYTES + 4 * count
    ):
        return False
    indices = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    return bool(8 * indices < count * (math.log2(count) - 1))


def has_dictionary(kind: Any) -> bool:
    if not kind.num_fields:
        return bool(types.is_dictionary(kind))
    return any(map(types.is_dictionary, types_within(kind)))


def _cut(batch: Any, encoded: list[int], size: int) -> Iterator[Any]:
    """Slices of a batch whose `encoded` columns decode to about `size` bytes each."""
    sizes, cuts = _dictionary_bytes(batch.select(encoded).to_struct_array()), []
    if sizes.sum() > size:
        cuts = (np.flatnonzero(np.diff(splits_of(sizes)[:-1] // size)) + 1).tolist()
    return (batch[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(batch)], strict=True))


def _dictionary_bytes(array: Any) -> Array:
    """For each row, the length of the text that it takes from dictionaries."""
    sizes: Array = np.zeros(len(array), np.int64)
    if types.is_dictionary(array.type):
        with contextlib.suppress(pyarrow.ArrowNotImplementedError):  # Its values are no text.
            sizes += pc.binary_length(array.dictionary).take(array.indices).fill_null(0).to_numpy()
    elif has_dictionary(array.type) and is_list((array := plain_array(array)).type):
        ends = splits_of(pc.list_value_length(array).fill_null(0).to_numpy())
        sizes += np.diff(splits_of(_dictionary_bytes(array.flatten()))[ends])
    elif has_dictionary(array.type):
        sizes += sum(map(_dictionary_bytes, array.flatten()))
    return sizes
