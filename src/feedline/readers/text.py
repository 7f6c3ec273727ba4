"""The datasets of text lines and of CSV rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from feedline.base.arguments import integer, listed
from feedline.base.errors import InvalidArgumentError
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.engine.mode import recorded
from feedline.files.streams import FileEncoding
from feedline.formats.csv.cells import CellType, default_types
from feedline.formats.csv.layout import Dialect, checked_delimiter
from feedline.formats.csv.reader import Csv, CsvSchema
from feedline.formats.csv.schema import ColumnRequest
from feedline.formats.text.reader import TextLines
from feedline.readers.arguments import ReaderArguments, reader


@reader
class TextLineDataset(Dataset):
    r"""The lines of text files, without their line breaks: `str`, or `bytes` if `encoding=None`.

    Every reader of files takes these arguments:

    - `filenames` is a path, a URL, a pattern, a folder, a list of those, or a dataset of paths. The
      files of a pattern or a folder are sorted, and it is an error if there are none. Hidden files
      and markers such as `_SUCCESS` are passed over, as are a folder's README and metadata.
    - `compression_type` is `"GZIP"`, `"ZLIB"`, `"BZIP2"`, `"XZ"`, `"ZIP"`, `"ZSTD"`, `"LZ4"`, or
      `""` for none. Unless it is given, each file's first bytes decide.
    - `buffer_size` is about how many bytes are parsed at once. A line may have 64 MiB, or that many
      if it is more.
    - `num_parallel_reads=n` takes a record from each of n files in turn. `AUTOTUNE` stands for 16.

    >>> import feedline as fl
    >>> _ = (folder / "poem.txt").write_text("so much depends\nupon\n")
    >>> list(fl.TextLineDataset(folder / "*.txt"))
    ['so much depends', 'upon']

    The rules below hold for every reader of files.

    **Patterns.** A folder includes its subfolders, and may be a URL. A path that exists is never
    taken for a pattern, and a file that matches twice comes once. In `shard-{00..15}.tar` or
    `{train,test}/*.csv`, each alternative is read in turn and has to be there. `*.{csv,tsv}` gives
    the matches of either, sorted. Folders are passed over among a pattern's matches, and among the
    names that `list_files` gives to a reader.

    **Folders.** A README or licence, checksums, `.idx`, `.tmp` and `.bak` files, and metadata such
    as `dataset_info.json` are passed over. If some files have the format's own extension, so are
    all the others, except by `TextLineDataset`. A Delta Lake or Hudi table is refused, since its
    folder also holds deleted rows.

    **Text.** It is UTF-8, with or without a byte-order mark, unless `encoding` says otherwise.
    Lines end with LF or CRLF. A lone CR ends a line only in a file that has no LF in its first 64
    kB, not counting those in quoted CSV cells. Elsewhere it stays in its line or cell. In errors,
    lines count from 1 and records from 0.

    **Threads.** Blocks of CSV and JSON Lines are parsed on all cores, and keep their order. So are
    Parquet's columns and row groups, unless the file is remote or its row groups are under half a
    block. JSON that Python has to parse, such as a column of objects, takes one core. With
    `num_parallel_reads`, or within `interleave`, each open file takes one.

    **URLs.** In a URL, `?` starts the options and is never a wildcard. Files are fetched in ranges.
    If a server lacks `Range` or `Content-Length`, the file is fetched whole into memory each time
    it is opened, which `simplecache::` avoids.

    - A broken connection, a short answer, or HTTP 408, 425, 429 or 5xx is tried four times, with
      growing pauses or the server's `Retry-After`. The error then gives the cause.
    - Any other HTTP 4xx is an error at once. So is a folder that can't be listed: its files are
      never left out.
    - A file that is replaced while it is read is a `DataLossError`.
    - If a server stalls, closing the iterator ends the wait. A request of Arrow's can't be
      interrupted, so its thread stays until it times out.
    """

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
        storage = FileEncoding.checked(compression_type, encoding)
        files = ReaderArguments.of(filenames, "text", num_parallel_reads, buffer_size)
        super().__init__(TextLines(*files, storage, name=name))


@reader
class CsvDataset(Dataset):
    r"""The rows of CSV files: dicts, with names from the header and types from the first 64 MB.

    With `record_defaults` they are tuples, as in tf.data. Each entry is then a column's default,
    or its dtype if it may have no gaps, and Python's numbers stand for 32-bit ones.

    - `header` says whether the first row holds names. It does, unless `record_defaults` or
      `column_names` is given.
    - `field_delim` is recognised among comma, semicolon, tab and bar, unless it is given.
    - `use_quote_delim=False` makes double quotes ordinary characters.
    - `na_value` is a further spelling of a missing value.
    - `select_cols` or `exclude_cols` lists names or indices. Columns keep the file's order.
    - `column_names` names all the columns of the file, selected or not.
    - `column_types` has dtypes, or date formats such as `"%d/%m/%Y"`: a list with one for each
      selected column, or a dict by name or index, which leaves the others to be inferred.
    - `skip` is the number of lines to pass over at the top of each file.
    - `decimal` is the decimal mark, `"."` or `","`; the other may set thousands apart. It is
      inferred unless it is given.
    - `keep_empty_rows` says whether a row of delimiters alone is a row of gaps. It is with
      `record_defaults`. Otherwise such rows are passed over with a warning, unless this is given.

    The other arguments are as for `TextLineDataset`.

    >>> import feedline as fl
    >>> _ = (folder / "towns.csv").write_text("town,people\nBodø,53000\n", "utf-8")
    >>> list(fl.CsvDataset(folder / "towns.csv"))
    [{'town': 'Bodø', 'people': np.int64(53000)}]
    >>> list(fl.CsvDataset(folder / "towns.csv", ["", 0], header=True))
    [('Bodø', np.int32(53000))]

    **The delimiter** is settled for each file by the first of these that decides: the extension
    `.tsv`, `.tab` or `.psv`; commas that give as many columns as there are `record_defaults` or
    `column_names`; the header; Python's `csv.Sniffer`. If every delimiter of the header is followed
    by a space, cells are trimmed. Numbers and dates always are.

    **The header.** Up to ten mostly empty rows above it are passed over as a title. It is an error
    if the title might be the name of a single column. It is also an error if a header is found
    where none is expected, or if the expected header is mostly numbers, unless those are years in a
    row or count from 0. Columns without a name are called `column_0` and so on, and are left out if
    they are empty throughout a dataset of under 64 MB. The columns of further files are matched by
    name, in any order or letter case.

    **Rows.** Blank lines are passed over. A quote in an unquoted cell is an ordinary character, but
    text after a closing quote, as in `"a 12" pipe"`, is an error. A row of more than 1,000,000
    cells is a `DataLossError`, which ends the file.

    **Missing values** are empty cells, `na_value` and, outside text columns, `NA`, `N/A`, `n/a`,
    `#N/A`, `<NA>`, `NULL`, `null`, `None` and `NaT`. They become NaN, NaT or `""`. With
    `record_defaults` they take the column's default.

    **Numbers and dates.** A number may have a decimal point or comma, and its thousands may be set
    apart. Unless commas are the delimiter, a column with values such as `20,25` settles that
    `1.500` in another column is 1500. Dates are in ISO 8601, or spelled like `31/01/2024`,
    `31.01.2024` or `Jan 31, 2024`. `true` and `false` may be in any letter case.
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
        keep_empty_rows: bool | None = None,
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
        request = ColumnRequest(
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
            FileEncoding.checked(compression_type, encoding or "utf-8"),
            checked_delimiter(field_delim),
            quoted=bool(use_quote_delim),
            header=not as_tuple and column_names is None if header is None else bool(header),
            skip=integer("skip", skip, 0),
            keeps_empty_rows=as_tuple if keep_empty_rows is None else bool(keep_empty_rows),
            width=request.width,
        )
        files = ReaderArguments.of(filenames, "csv", num_parallel_reads, buffer_size)
        schema = CsvSchema(files.sampled, dialect, request, keep_empty_rows is None)
        super().__init__(Csv(*files, schema, name=name))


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
    r"""Shuffled batches from CSV files: dicts, or `(features, label)` given a `label_name`.

    As in tf.data, it repeats for ever unless given `num_epochs`, and every batch is then full.
    Numbers have 32 bits where that holds them, and dates stay text. Only an empty cell or
    `na_value` is a gap, which is 0 among numbers.

    `column_defaults` and `select_columns` are `CsvDataset`'s `record_defaults` and `select_cols`,
    and the arguments that both have mean the same. `shuffle` applies to the order of the files and
    to that of the rows. `ignore_errors` passes over rows that can't be read.

    Two arguments have no effect: types come from the first 64 MB whatever `num_rows_for_inference`
    says, and the order is fixed whatever `sloppy` says.

    >>> import feedline as fl
    >>> _ = (folder / "points.csv").write_text("x,y\n0.5,1\n2,0\n")
    >>> list(fl.make_csv_dataset(folder / "*.csv", 2, label_name="y", num_epochs=1, shuffle=False))
    [({'x': array([0.5, 2. ], dtype=float32)}, array([1, 0], dtype=int32))]
    """
    if column_names is None and not header:
        raise InvalidArgumentError("Without a header, the columns need column_names.")
    request = ColumnRequest(
        names=listed("column_names", column_names),
        select=listed("select_columns", select_columns),
        types=default_types("column_defaults", column_defaults),
        label=label_name,
        narrow=True,
        na_value=na_value,
    )
    dialect = Dialect(
        FileEncoding.checked(compression_type, encoding or "utf-8"),
        checked_delimiter(field_delim),
        quoted=bool(use_quote_delim),
        header=bool(header),
        skip=0,
        keeps_empty_rows=True,
        width=request.width,
    )
    files = ReaderArguments.of(file_pattern, "csv", num_parallel_reads)
    table = CsvSchema(files.sampled, dialect, request)
    if shuffle:
        files = files._replace(names=node_of("shuffle", files.shuffled(shuffle_seed)))
    rows = Dataset(Csv(*files, table))
    if ignore_errors:
        rows = rows.ignore_errors()
    if shuffle:
        rows = rows.shuffle(shuffle_buffer_size, shuffle_seed)
    batches = rows.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    return batches.prefetch(prefetch_buffer_size)
