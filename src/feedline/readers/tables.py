"""The datasets of Parquet rows, of JSON objects and of a query's rows."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline.base.arguments import listed
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.spec import TensorSpec
from feedline.dataset import Dataset
from feedline.engine.mode import builds_datasets
from feedline.files.locations import File, of_format
from feedline.files.streams import FileEncoding
from feedline.formats.arrow.reader import declared_types
from feedline.formats.json.by_python import ANY
from feedline.formats.json.reader import JsonLines
from feedline.formats.json.schema import JsonSchema
from feedline.formats.parquet.hive import spelled_keys
from feedline.formats.parquet.reader import Parquet
from feedline.formats.parquet.schema import ParquetSchema
from feedline.formats.sql import Sql, SqliteFile
from feedline.readers.arguments import ReaderArguments, reader


@reader
class ParquetDataset(Dataset):
    """The rows of Parquet files, as dicts. Lists become arrays, and structs become dicts.

    A list of structs stays a list of dicts, with `None` for nulls. Folders such as `year=2024` give
    columns too. Where files differ, a column has the type that holds the values of all.

    `columns` lists those to give, in that order; otherwise they are all that the files have.
    `column_types` has dtypes to convert to, by name, with `"a.b"` for a struct's field. A gap is
    NaN, NaT or empty, so integers and booleans that have gaps become float64.

    The other arguments are as for `TextLineDataset`, but `compression_type` has no effect: a
    Parquet file says how it is compressed.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        columns: Iterable[str] | None = None,
        column_types: Mapping[str, Any] | None = None,
    ):
        files = ReaderArguments.of(of_format(filenames, "parquet"), num_parallel_reads, buffer_size)
        types, spelled = declared_types(column_types), spelled_keys(filenames)
        schema = ParquetSchema(files.sampled, _selected(columns), types, spelled)
        super().__init__(Parquet(*files, schema, name=name, seeks=True))


@reader
class JsonLinesDataset(Dataset):
    r"""The objects of JSON Lines files, as dicts with the keys and types of the first 64 MB.

    `columns`, `column_types` and gaps are as for `ParquetDataset`, and a key that a line lacks is a
    gap. A list of objects is as `json.loads` gives it, and so is a column that has no one type or
    is declared as `object`. A file may also be one array. Where the records are numbers, strings or
    lists, those are the elements, and `column_types` calls them "value". The other arguments are as
    for `TextLineDataset`.

    >>> import feedline as fl
    >>> _ = (folder / "posts.jsonl").write_text('{"title": "Hi", "votes": [3, 1]}\n{"votes": [2]}')
    >>> list(fl.JsonLinesDataset(folder / "posts.jsonl"))
    [{'title': 'Hi', 'votes': array([3, 1])}, {'title': '', 'votes': array([2])}]
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        columns: Iterable[str] | None = None,
        column_types: Mapping[str, Any] | None = None,
        encoding: str = "utf-8",
    ):
        files = ReaderArguments.of(of_format(filenames, "jsonl"), num_parallel_reads, buffer_size)
        storage = FileEncoding.checked(compression_type, encoding or "utf-8")
        types = declared_types(column_types, ANY)
        schema = JsonSchema(files.sampled, _selected(columns), types, storage)
        super().__init__(JsonLines(*files, schema, name=name))


@builds_datasets
class SqlDataset(Dataset):
    """The rows of a query, in the structure of `output_types`: a dtype for each column.

    `driver_name` is `"sqlite"`, with the database's path as `data_source_name`, or a function that
    returns a DB-API connection. That is called for each pass, with `data_source_name` unless it is
    `None`. Resuming runs the query again, so give it an `ORDER BY`.

    >>> import sqlite3
    >>> import feedline as fl
    >>> list(fl.SqlDataset(sqlite3.connect, ":memory:", "SELECT 7, 'days'", (int, str)))
    [(np.int64(7), 'days')]
    """

    def __init__(
        self,
        driver_name: str | Callable[..., Any],
        data_source_name: Any,
        query: str,
        output_types: Any,
        *,
        name: str | None = None,
    ):
        if not isinstance(query, str):
            raise InvalidTypeError(f"query must be a str, but is {query!r}.")
        types = tuple(output_types) if isinstance(output_types, list) else output_types
        spec = nest.map_leaves(_column_spec, types)
        super().__init__(Sql(_connector(driver_name, data_source_name), query, spec, name=name))


def _selected(columns: Iterable[str] | None) -> tuple[str, ...] | None:
    names = listed("columns", columns)
    if names is not None and (not names or len(set(names)) < len(names)):
        raise InvalidArgumentError(f"Expected some columns, each once, but got {list(names)}.")
    return names


def _column_spec(dtype: Any) -> TensorSpec:
    spec = TensorSpec((), dtype)
    if not spec.is_text and np.dtype(spec.dtype).kind not in "biufmM":
        raise InvalidTypeError(f"A column holds numbers, dates, str or bytes, not {dtype!r}.")
    return spec


def _connector(driver: str | Callable[..., Any], source: Any) -> Callable[[], Any]:
    if callable(driver):
        return driver if source is None else functools.partial(driver, source)
    if driver != "sqlite":
        raise InvalidArgumentError(
            f"driver_name must be 'sqlite' or a function that connects, but is {driver!r}."
        )
    (file := File.of(source)).stamp()
    if file.is_remote:
        raise InvalidArgumentError(f"SQLite reads local files only, not {file}.")
    return SqliteFile(file.absolute())
