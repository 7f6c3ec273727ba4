"""The datasets of text lines and of CSV rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feedline.core.arguments import integer, listed
from feedline.core.errors import InvalidArgumentError
from feedline.core.handle import node_of
from feedline.core.mode import recorded
from feedline.dataset import Dataset
from feedline.formats.csv import Csv, Table
from feedline.formats.csv_cells import CellType, default_types
from feedline.formats.csv_layout import Dialect, checked_delimiter
from feedline.formats.csv_schema import Request
from feedline.formats.streams import Storage
from feedline.formats.text_lines import TextLines
from feedline.readers.arguments import Files, reader


@reader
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
        files = Files.of(filenames, num_parallel_reads, buffer_size)
        super().__init__(TextLines(*files, storage, name=name))


@reader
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
            types = tuple(map(CellType.declared, listed("column_types", column_types) or ()))
        else:
            types = default_types("record_defaults", record_defaults)
        request = Request(
            names=listed("column_names", column_names),
            select=listed("select_cols", select_cols),
            exclude=listed("exclude_cols", exclude_cols) or (),
            types=types,
            as_tuple=as_tuple,
            decimal=decimal,
            na_value=na_value,
            header_assumed=header is None,
        )
        dialect = Dialect(
            Storage.checked(compression_type, encoding or "utf-8"),
            checked_delimiter(field_delim),
            quoted=bool(use_quote_delim),
            header=not as_tuple and column_names is None if header is None else bool(header),
            skip=integer("skip", skip, 0),
            keeps_empty_rows=as_tuple,
        )
        files = Files.of(filenames, num_parallel_reads, buffer_size)
        super().__init__(Csv(*files, Table(files.sampled, dialect, request), name=name))


@recorded("build")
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
        names=listed("column_names", column_names),
        select=listed("select_columns", select_columns),
        types=default_types("column_defaults", column_defaults),
        label=label_name,
        narrow=True,
        na_value=na_value,
    )
    dialect = Dialect(
        Storage.checked(compression_type, encoding or "utf-8"),
        checked_delimiter(field_delim),
        quoted=bool(use_quote_delim),
        header=bool(header),
        skip=0,
        keeps_empty_rows=False,
    )
    files = Files.of(file_pattern, num_parallel_reads)
    table = Table(files.sampled, dialect, request)
    if shuffle:
        files = files._replace(names=node_of("shuffle", files.shuffled(shuffle_seed)))
    rows = Dataset(Csv(*files, table))
    if ignore_errors:
        rows = rows.ignore_errors()
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, shuffle_seed)
    batches = rows.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    return batches.prefetch(prefetch_buffer_size)
