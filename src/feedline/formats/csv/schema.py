"""A CSV dataset's columns: their names, which are selected, and their types."""

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow

from feedline.base.arguments import integer
from feedline.base.errors import Error, InvalidArgumentError
from feedline.data import nest
from feedline.data.spec import Spec, TensorSpec, nested
from feedline.files.locations import File
from feedline.formats.csv.cells import Cells, CellType, has_words_for_values, strings
from feedline.formats.csv.inference import TypeGuess
from feedline.formats.csv.layout import CsvLayout, Dialect, is_number
from feedline.formats.csv.small_files import SMALL_BYTES, SmallFiles
from feedline.formats.csv.tokens import tokenize
from feedline.formats.inference import INFERENCE_BYTES, blocks_for
from feedline.formats.text.records import Records

_CHUNK_BYTES = 1 << 20
_JUDGED_BYTES = 1 << 16


@dataclass(frozen=True)
class ColumnRequest:
    """What the user asks of the columns."""

    names: tuple[str, ...] | None = None
    select: tuple[str | int, ...] | None = None
    exclude: tuple[str | int, ...] = ()
    types: Mapping[str | int, CellType] | tuple[CellType, ...] = ()
    """The types of some columns by name or index, or of all selected columns in order."""
    label: str | None = None
    as_tuple: bool = False
    narrow: bool = False
    """Whether inferred types are tf.data's."""
    decimal: str | None = None
    na_value: str = ""
    header_assumed: bool = False
    """Whether `header` was left at its default."""

    @property
    def width(self) -> int | None:
        """How many columns a file has, if that follows from the names or the list of types."""
        if self.names is not None:
            return len(self.names)
        if isinstance(self.types, tuple) and self.types and self.select is None:
            return len(self.types) + len(self.exclude)
        return None


@dataclass(frozen=True)
class CsvColumns:
    names: tuple[str, ...]
    """The names of all columns, selected or not, in the order of the first file."""
    header: list[str] | None
    """The first file's header."""
    columns: tuple[int, ...]
    """Which column each leaf comes from."""
    types: tuple[CellType, ...]
    structure: nest.Structure
    request: ColumnRequest

    @property
    def spec(self) -> Spec:
        return nested(self.structure, (TensorSpec((), kind.dtype) for kind in self.types))

    def locate(self, file: File, layout: CsvLayout) -> tuple[int, list[int]]:
        """How many columns a file has, and the index among them of each leaf's column."""
        header, ours = layout.header, self.header
        if header is None or ours is None or header == ours:
            return len(self.names), list(self.columns)
        theirs = _named(header)
        reordered = sorted(map(str.casefold, header)) == sorted(map(str.casefold, ours))
        if not reordered and (self.request.names or self.request.as_tuple):
            return len(self.names), list(self.columns)
        if not reordered and self.request.select is None:
            raise InvalidArgumentError(
                f"Expected {file} to have the first file's columns, {ours}, but it has {header}. "
                "Select those that all files have."
            )
        names = _named(ours)
        return len(header), [_find_column(names[i], theirs, file) for i in self.columns]

    def looks_like_header(self, row: Sequence[str]) -> bool:
        """Whether a row repeats the names, or has words wherever other values belong."""
        if [cell.strip().casefold() for cell in row] == [name.casefold() for name in self.names]:
            return True
        return has_words_for_values(row, self.columns, self.types, self.request.na_value)


def infer_columns(files: Sequence[File], dialect: Dialect, request: ColumnRequest) -> CsvColumns:
    """The schema, with undeclared types taken from the first `INFERENCE_BYTES` of data."""
    file, layout = _first_layout(files, dialect, request)
    names = _names(file, layout, request)
    columns = _selected(file, names, request)
    declared = _declared(file, names, columns, request)
    guesses = {
        column: TypeGuess(request.decimal, request.na_value, narrow=request.narrow)
        for column in columns
        if column not in declared
    }

    def typed(columns: list[int], *, warns: bool) -> CsvColumns:
        ordered, structure = _arranged(file, names, columns, request)
        marks = {guess.decimal for guess in guesses.values()}
        types = tuple(
            declared.get(i)
            or guesses[i].result(names[i] if warns else None, layout.delimiter, marks)
            for i in ordered
        )
        return CsvColumns(tuple(names), layout.header, tuple(ordered), types, structure, request)

    # A first row may be a header, which would make every column text. So it is judged last.
    first_rows, complete = _sample(files, dialect, typed(columns, warns=False), guesses)
    without_them = typed(columns, warns=False)
    is_header = functools.cache(without_them.looks_like_header)
    data = [row for row in first_rows if len(row) == len(names) and not is_header(tuple(row))]
    for column, guess in guesses.items() if data else ():
        guess.update(strings([row[column].encode(errors="replace").decode() for row in data]))

    # Delimiters at the ends of lines make columns with no name and nothing in them.
    if complete and layout.header and request.names is None and request.select is None:
        empty = {i for i, guess in guesses.items() if guess.is_empty and not layout.header[i]}
        columns = [i for i in columns if i not in empty] or columns
    return typed(columns, warns=True)


def _find_column(key: str | int, names: Sequence[str], file: File | str) -> int:
    """A column by index or by name. Letter case matters only where two names differ by it."""
    if isinstance(key, str):
        alike = [i for i, name in enumerate(names) if name.casefold() == key.strip().casefold()]
        matches = [i for i in alike if names[i] == key] or alike
    else:
        matches = [index] if (index := integer("A column's index", key, 0)) < len(names) else []
    if len(matches) != 1:
        problem = "several columns" if matches else "no column"
        raise InvalidArgumentError(f"{file} has {problem} {key!r}. Its columns are {list(names)}.")
    return matches[0]


def _first_layout(
    files: Sequence[File], dialect: Dialect, request: ColumnRequest
) -> tuple[File, CsvLayout]:
    """The first readable, non-empty file and its layout. Declared columns need no such file."""
    problem = None
    positional = request.as_tuple and request.select is None and not request.exclude
    for file in files:
        try:
            layout = dialect.inspect(file)
        except (Error, OSError) as error:
            problem = problem or error
        else:
            if layout.start is not None:
                return file, layout
    if request.names or positional:
        return File("The file"), CsvLayout(b",")
    named = " and ".join(map(str, files[:3])) or "the list of files"
    raise problem or InvalidArgumentError(f"Expected columns, but {named} is empty.")


def _named(header: Sequence[str]) -> list[str]:
    return [name or f"column_{index}" for index, name in enumerate(header)]


def _names(file: File, layout: CsvLayout, request: ColumnRequest) -> list[str]:
    if request.names is not None:
        return list(request.names)
    if request.as_tuple and request.width and request.width != len(layout.header or ()):
        return _named([""] * request.width)
    if layout.header is None:
        return _named([""] * len(layout.first_row or ()))
    if request.header_assumed and _looks_like_data(layout.header):
        raise InvalidArgumentError(
            f"{file}: the first row, {layout.header[:5]}, stands where a header is expected but "
            "looks like data. Pass header=False if it is data, or header=True if it is a header."
        )
    if layout.lone_name is not None:
        raise InvalidArgumentError(
            f"{file}: {layout.lone_name!r} may be a title above the columns {layout.header[:5]}. "
            f"Pass field_delim={layout.delimiter.decode()!r} if it is, or field_delim=',' if it "
            "names the only column."
        )
    return _named(layout.header)


def _looks_like_data(header: Sequence[str]) -> bool:
    """Whether most cells are numbers, other than consecutive years or pandas's 0, 1, 2."""
    numbers = [cell.strip() for cell in header if is_number(cell)]
    if len(numbers) > 1 and re.fullmatch(r"0|(18|19|20)\d\d", numbers[0]):
        first = int(numbers[0])
        if numbers == [str(n) for n in range(first, first + len(numbers))] != ["0", "1"]:
            return False
    return 2 * len(numbers) > len(header)


def _selected(file: File, names: list[str], request: ColumnRequest) -> list[int]:
    """The selected columns' indices, ascending. Respells `names` as the user wrote them."""
    keys = range(len(names)) if request.select is None else request.select
    found = {_find_column(key, names, file): key for key in keys}
    for column, key in found.items():
        names[column] = key if isinstance(key, str) else names[column]
    columns = sorted(found.keys() - {_find_column(key, names, file) for key in request.exclude})
    if not columns:
        raise InvalidArgumentError("Expected at least one column to be selected, but none is.")
    return columns


def _declared(
    file: File, names: Sequence[str], columns: Sequence[int], request: ColumnRequest
) -> dict[int, CellType]:
    pairs: Iterable[tuple[int, CellType]]
    if isinstance(request.types, Mapping):
        pairs = ((_find_column(key, names, file), kind) for key, kind in request.types.items())
    elif len(request.types) in (0, len(columns)):
        pairs = zip(columns, request.types, strict=False)
    else:
        raise InvalidArgumentError(
            f"Expected a type or default for each of the {len(columns)} columns "
            f"{[names[i] for i in columns]}, but got {len(request.types)}."
        )
    if request.decimal is None:
        return dict(pairs)
    with_decimal = functools.partial(dataclasses.replace, decimal=request.decimal, grouped=True)
    return {i: with_decimal(kind) for i, kind in pairs}


def _arranged(
    file: File, names: Sequence[str], columns: list[int], request: ColumnRequest
) -> tuple[list[int], nest.Structure]:
    """The columns in the order of the element's leaves, and the element's structure."""
    if request.as_tuple:
        return columns, nest.structure_of(tuple(columns))
    for name, count in collections.Counter(names[i] for i in columns).items():
        if count > 1:
            raise InvalidArgumentError(
                f"{file} has {count} columns named {name!r}. Give each a name of its own with "
                "column_names and header=True, or select one by its index."
            )
    element: Any = {names[i]: i for i in columns}
    if request.label is not None:
        label = _find_column(request.label, list(element), f"The selection of {file}")
        element = (element, element.pop(list(element)[label]))
    return nest.flatten(element)


def _sample(
    files: Sequence[File], dialect: Dialect, schema: CsvColumns, guesses: Mapping[int, TypeGuess]
) -> tuple[list[list[str]], bool]:
    """Update the guesses with the data, except the first row of each file that has no header.

    Returns those first rows, and whether all the data fitted in `INFERENCE_BYTES`.
    """
    first_rows: list[list[str]] = []
    held: dict[int, list[Cells]] = collections.defaultdict(list)
    size = judged = 0

    def judge() -> None:
        for column, pieces in held.items():
            guesses[column].update(pieces[0] if len(pieces) == 1 else pyarrow.concat_arrays(pieces))
        held.clear()

    with contextlib.closing(_cells_of(files, dialect, schema, guesses, first_rows)) as chunks:
        for cells, length in chunks:
            for column, piece in cells.items():
                held[column].append(piece)
            if (size := size + length) >= INFERENCE_BYTES:
                break
            # An update costs much the same for one cell as for thousands, so small files share one.
            if size - judged >= _JUDGED_BYTES:
                judge()
                judged = size
    judge()
    return first_rows, size < INFERENCE_BYTES


def _cells_of(
    files: Sequence[File],
    dialect: Dialect,
    schema: CsvColumns,
    columns: Collection[int],
    first_rows: list[list[str]],
) -> Generator[tuple[dict[int, Cells], int]]:
    """Each chunk's cells by column, and its size. Adds to `first_rows` as it goes."""
    small: SmallFiles | None = None

    def cells_in(rows: Records, size: int) -> tuple[dict[int, Cells], int]:
        cells = tokenize(rows, dialect, layout, width, list(wanted), lenient=True)
        return dict(zip(wanted.values(), cells, strict=True)), size

    for file in files if columns else ():
        with contextlib.suppress(Error, OSError):  # Reading will report the error.
            if small is not None:
                is_pooled = small.add(file, first_rows)
                if not is_pooled or small.size >= _JUDGED_BYTES:
                    yield cells_in(*small.take())
                if is_pooled:
                    continue
            small, size = None, 0
            layout = dialect.inspect(file)
            if layout.start is None:
                continue
            if layout.header is None and layout.first_row is not None:
                first_rows.append(layout.first_row)
            width, places = schema.locate(file, layout)
            located = zip(schema.columns, places, strict=True)
            wanted = {place: i for i, place in located if i in columns}
            for rows in dialect.rows_after_first(
                file, layout, _CHUNK_BYTES * blocks_for(len(wanted))
            ):
                size += len(rows.data)
                yield cells_in(rows, len(rows.data))
            if size < SMALL_BYTES and file is not files[-1]:
                small = SmallFiles(file, dialect, layout)
    if small is not None:
        yield cells_in(*small.take())
