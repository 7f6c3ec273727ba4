"""The datasets that read files.

Each takes a path, a pattern, a list of them or a dataset of paths. Compression is recognised.
`buffer_size` is the number of bytes parsed at once, and `num_parallel_reads=n` takes a record from
each of n files in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feedline.core.arguments import AUTOTUNE, integer, tunable
from feedline.core.errors import InvalidArgumentError, InvalidTypeError
from feedline.core.handle import node_of
from feedline.core.node import Node
from feedline.core.spec import UNKNOWN_CARDINALITY
from feedline.dataset import Dataset
from feedline.formats.csv import Csv, Table
from feedline.formats.csv_cells import CellType
from feedline.formats.csv_layout import Dialect
from feedline.formats.csv_schema import Request
from feedline.formats.files import FileList, as_path, find_files
from feedline.formats.streams import Storage
from feedline.formats.text_lines import TextLines
from feedline.ops.interleave import AUTOTUNED_CYCLE
from feedline.rewrite.sampling import sample

_MAX_SAMPLED_NAMES = 10_000


class TextLineDataset(Dataset):
    """The lines of text files, without their line breaks: `str`, or `bytes` if `encoding=None`."""

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        encoding: str | None = "utf-8",
    ):
        storage = Storage.checked(compression_type, encoding)
        cycle, size = _cycle_length(num_parallel_reads), _buffer_size(buffer_size)
        super().__init__(TextLines(_names(filenames), cycle, 1, size, storage, name=name))


class CsvDataset(Dataset):
    """The rows of CSV files: dicts, with names and types from the files.

    With `record_defaults` they are tuples, as in tf.data. Each entry is then a column's default,
    or its dtype if it may have no gaps, and Python's numbers stand for 32-bit ones.

    Args:
        header: Whether the first row holds names. True unless `record_defaults` or
            `column_names` is given.
        field_delim: Recognised among comma, semicolon, tab and bar, unless given.
        na_value: A further spelling of a missing value.
        select_cols, exclude_cols: Names or indices. Columns keep the file's order.
        column_types: Dtypes or date formats, in a list or by name. Others are inferred.
        skip: The number of lines to pass over at the top of each file.
        decimal: The decimal mark; the other may set thousands apart. Inferred unless given.
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any] | None = None,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool | None = None,
        field_delim: str | None = None,
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Iterable[str | int] | None = None,
        exclude_cols: Iterable[str | int] | None = None,
        *,
        column_names: Iterable[str] | None = None,
        column_types: Mapping[str | int, Any] | Sequence[Any] | None = None,
        skip: int = 0,
        encoding: str = "utf-8",
        decimal: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ):
        if select_cols is not None and exclude_cols is not None:
            raise InvalidArgumentError("Pass select_cols or exclude_cols, not both.")
        if record_defaults is not None and column_types is not None:
            raise InvalidArgumentError("Pass record_defaults or column_types, not both.")
        if decimal not in (None, ".", ","):
            raise InvalidArgumentError(f"decimal must be '.' or ',', but is {decimal!r}.")

        as_tuple = record_defaults is not None
        types: Mapping[str | int, CellType] | tuple[CellType, ...]
        if isinstance(column_types, Mapping):
            types = {key: CellType.declared(kind) for key, kind in column_types.items()}
        elif column_types is not None:
            types = tuple(map(CellType.declared, _listed("column_types", column_types) or ()))
        else:
            types = _defaults("record_defaults", record_defaults)
        request = Request(
            names=_listed("column_names", column_names),
            select=_listed("select_cols", select_cols),
            exclude=_listed("exclude_cols", exclude_cols) or (),
            types=types,
            as_tuple=as_tuple,
            decimal=decimal,
            na_value=na_value,
            header_assumed=header is None,
        )
        dialect = Dialect(
            Storage.checked(compression_type, encoding or "utf-8"),
            _delimiter(field_delim),
            quoted=bool(use_quote_delim),
            header=not as_tuple and column_names is None if header is None else bool(header),
            skip=integer("skip", skip, 0),
            keeps_empty_rows=as_tuple,
        )
        names = _names(filenames)
        table = Table(dialect, request, functools.partial(_paths, names))
        cycle, size = _cycle_length(num_parallel_reads), _buffer_size(buffer_size)
        super().__init__(Csv(names, cycle, 1, size, table, name=name))


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Iterable[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Iterable[str | int] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10_000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> Dataset:
    """Shuffled batches from CSV files: dicts, or `(features, label)` given a `label_name`.

    As in tf.data, it repeats for ever unless given `num_epochs`, numbers have 32 bits where those
    do, and a gap is 0. Types come from the first 64 MB whatever `num_rows_for_inference` says,
    and the order is fixed whatever `sloppy` says.
    """
    if column_names is None and not header:
        raise InvalidArgumentError("Without a header, the columns need column_names.")
    request = Request(
        names=_listed("column_names", column_names),
        select=_listed("select_columns", select_columns),
        types=_defaults("column_defaults", column_defaults),
        label=label_name,
        narrow=True,
        na_value=na_value,
    )
    dialect = Dialect(
        Storage.checked(compression_type, encoding or "utf-8"),
        _delimiter(field_delim),
        quoted=bool(use_quote_delim),
        header=bool(header),
        skip=0,
        keeps_empty_rows=False,
    )
    names = _names(file_pattern)
    table = Table(dialect, request, functools.partial(_paths, names))
    if shuffle:
        names = node_of("shuffle", Dataset(names).shuffle(UNKNOWN_CARDINALITY, shuffle_seed))

    rows = Dataset(Csv(names, _cycle_length(num_parallel_reads), 1, None, table))
    if ignore_errors:
        rows = rows.ignore_errors()
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, shuffle_seed)
    batches = rows.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    return batches.prefetch(prefetch_buffer_size)


def _names(filenames: Any) -> Node:
    if isinstance(filenames, Dataset):
        return node_of("A reader", filenames)
    return FileList.of_paths(find_files(filenames))


def _paths(names: Node) -> list[str]:
    """The files to infer types from. Sorted if they come from a dataset, which may shuffle."""
    if isinstance(names, FileList):
        return names.paths
    return sorted(set(map(as_path, sample(names, _MAX_SAMPLED_NAMES if names.pure else 1))))


def _cycle_length(num_parallel_reads: int | None) -> int:
    if num_parallel_reads is None:
        return 1
    count = tunable("num_parallel_reads", num_parallel_reads)
    return AUTOTUNED_CYCLE if count == AUTOTUNE else count


def _buffer_size(buffer_size: int | None) -> int | None:
    size = tunable("buffer_size", buffer_size, 0)
    return size if size > 0 else None


def _delimiter(field_delim: str | None) -> bytes | None:
    if field_delim is None:
        return None
    if (
        not (isinstance(field_delim, str) and len(field_delim.encode()) == 1)
        or field_delim in '"\r\n'
    ):
        raise InvalidArgumentError(
            f"field_delim must be one ASCII character other than a quote, but is {field_delim!r}."
        )
    return field_delim.encode()


def _listed(name: str, values: Iterable[Any] | None) -> tuple[Any, ...] | None:
    if values is not None and (
        isinstance(values, str | Mapping) or not isinstance(values, Iterable)
    ):
        raise InvalidTypeError(f"{name} must be a list, but is {values!r}.")
    return None if values is None else tuple(values)


def _defaults(name: str, entries: Sequence[Any] | None) -> tuple[CellType, ...]:
    listed = _listed(name, entries)
    if listed == ():
        raise InvalidArgumentError(f"{name} must have an entry for each column, but is empty.")
    return tuple(map(CellType.of_default, listed or ()))
