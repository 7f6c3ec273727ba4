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
from feedline.files.locations import File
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

    `columns` lists those to give, in that order; otherwise they are all that the files have.
    `column_types` has dtypes to convert to, by name, with `"a.b"` for a struct's field. A gap is
    NaN, NaT or empty, so integers and booleans that have gaps become float64.

    The other arguments are as for `TextLineDataset`, but `compression_type` has no effect: a
    Parquet file says how it is compressed.

    **Types.** These rules hold for `Dataset.from_arrow` too.

    - A list is a 1-D array that is marked as ragged. Fixed-size lists and tensors keep their shape.
    - A list of structs is what Arrow's `to_pylist` gives: each dict has all fields, nulls are
      `None`, dates are `datetime`'s, and a map within it is a list of pairs.
    - Any other map is a dict of two lists, `"key"` and `"value"`.
    - Strings and binary are `str` and `bytes`. Dates and timestamps are `datetime64`, in UTC if
      they have a zone. Durations and times of day are `timedelta64`.
    - A decimal is the nearest `float64`. Past 2⁵³, as in long ids, rounding is an error: declare
      the column as `int`, `str` or `float`.
    - It is an error too if gaps make a column of integers `float64`, and that would round a value.

    **The sample.** Names and types come from the first 64 MB, or the first 1,024 files if those are
    less, and from four later files that include the last. A name in `columns` or `column_types`
    that the sample lacks is looked for in the other files. INT96 timestamps, as Spark writes them,
    are in nanoseconds, or in microseconds if the sample has a date outside the years 1677 to 2262.

    **Files that differ.** A column that a file lacks is a gap there.

    - Numbers get the type that holds them all, and it is an error if that would round a value.
    - Times get the finest unit, also where some files have dates. Structs get all the fields.
    - A column of only nulls, NaN or empty lists gets the type that it has in the other files.
    - Text with numbers, booleans with numbers, text with bytes, and times with and without a zone
      are errors that name both types and both files. `column_types` settles them.
    - Files with no column in common, or with names that differ only in case, are an error unless
      `columns` names those to read.

    **Hive partitions.** Folders such as `year=2024` become columns, after those that the files
    hold.

    - A partition is an integer, a float, a boolean, a date or a time if all its values are spelled
      as one, and otherwise text. `01` and `007` are text, unless `column_types` says `int`.
      `__HIVE_DEFAULT_PARTITION__` is a gap.
    - Given one path or pattern, the folders that it spells out only say where the table is, as in
      pandas and Polars. Name one in `columns` to read it too, as in a function that opens one file
      at a time.
    - A column that a file holds wins over a folder of the same name.

    **Memory.** A pass holds a few blocks for each core, within `ram_budget`, however well the file
    is compressed. `dataset[i]` and `global_shuffle` decode whole row groups, and keep as many as
    fit in `ram_budget`. `dataset[i]` keeps at least one.

    Each block of a `global_shuffle` has rows of nearly every row group, so the first block decodes
    them all. Those past `ram_budget` stay in a file in `$TMPDIR` until the pass ends, which takes
    their decoded size. None is decoded more than twice in a pass. Every rank does all of that for
    itself.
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
        files = ReaderArguments.of(filenames, "parquet", num_parallel_reads, buffer_size)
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

    Any object that `json.loads` reads is a row, even with `NaN`, repeated keys or halves of
    surrogate pairs. Text that looks like a date stays text. At most 1,024 files are sampled for
    types.

    - A declared type converts: `1984` becomes `"1984"` for `str`, and `"-0.25"` a number for
      `float`.
    - A column also holds Python's objects, with `None` for gaps, if an array would change its
      integers.
    - The objects in a list may differ in keys and types. A line may have any value in the list's
      place, and one that lacks the key has `None`. With a `column_types` entry inside the list,
      such as `"boxes.area"`, it is read as Parquet's lists of structs are.
    - Among objects, a record that is a number, a string or a list is an error.
    - One array, or objects that are indented over several lines, are streamed, resumed and indexed
      as lines are.
    - Objects with more than 2,000 keys between them, of which each has under a sixteenth, stay
      Python's dicts within a column. As rows they are an error, unless `columns` names the keys to
      read.

    A map that is called per element may hand on a column of objects under its key. A batch of that
    column is then an object array where its values differ, and arrays where they happen to be
    alike. For one form throughout, declare the map's `output_signature`, or batch before it. A
    function that ignores lists of dicts, or only passes them on, still traces if the element has at
    most three of them.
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
        files = ReaderArguments.of(filenames, "jsonl", num_parallel_reads, buffer_size)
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

    SQLite databases are opened read-only. A connection's rows may be sequences or dicts, and a cell
    that is a dict or a list becomes JSON text. If you resume or split a query, it is an error for
    the server to start with other rows.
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
