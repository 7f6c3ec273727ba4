"""The node and the parser of `CsvDataset`."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from feedline.base.errors import DataWarning, InvalidArgumentError, warn
from feedline.data.block import Columns, zeros
from feedline.data.column import Column
from feedline.data.spec import UNKNOWN_SPEC, Spec, TensorSpec
from feedline.files.locations import File
from feedline.formats.csv.cells import Cells, ChangedCellError, MissingCellError
from feedline.formats.csv.layout import (
    MALFORMED_QUOTES,
    MIXED_LINE_BREAKS,
    Dialect,
    is_number,
)
from feedline.formats.csv.row_starts import proven_row_start
from feedline.formats.csv.schema import ColumnRequest, CsvColumns, infer_columns
from feedline.formats.csv.tokens import has_sound_quotes, tokenize
from feedline.formats.indexing.scanning import RecordRules
from feedline.formats.inference import InferringReader, LazySchema
from feedline.formats.parser import Parser, RecordStart
from feedline.formats.text.index import IndexedLines
from feedline.formats.text.reader import undecodable
from feedline.formats.text.records import Records, next_line_start, split_cells

_HEADER_HINT = "This line looks like a header. Pass header=True, or skip=1."
_TEXT_COPIES, _BYTES_A_CELL = 4, 32
"""What parsing takes, as measured. A cell has its bounds, its offset and its value."""


@dataclass
class CsvSchema(LazySchema[CsvColumns]):
    """The user's description of the files, from which their columns are inferred."""

    dialect: Dialect
    request: ColumnRequest
    reports_empty_rows: bool = field(default=False, compare=False)

    def infer(self, files: list[File]) -> CsvColumns:
        return infer_columns(files, self.dialect, self.request)


class Csv(InferringReader):
    kind = "csv"

    schema: CsvSchema

    @property
    def spec(self) -> Spec:
        request = self.schema.request
        if (spec := super().spec) is UNKNOWN_SPEC and request.as_tuple and request.types:
            kinds: Any = request.types
            return tuple(TensorSpec((), kind.dtype) for kind in kinds)
        return spec

    def known_spec(self) -> Spec:
        return self.schema.inferred.spec

    def arguments(self) -> dict[str, Any]:
        dialect = self.schema.dialect
        return super().arguments() | {"header": dialect.header, "skip": dialect.skip}

    def remark(self) -> str:
        if self.leaves is None:
            return ""
        return f"parses {len(self.leaves)} of {len(self.schema.inferred.names)} columns"

    def parser(self, file: File) -> Parser[Records]:
        return _RowParser(file, self.schema, self.leaves)


class _RowParser(IndexedLines):
    def __init__(self, file: File, source: CsvSchema, leaves: frozenset[int] | None):
        super().__init__(file)
        self._dialect = source.dialect
        self._reports_empty_rows = source.reports_empty_rows
        self._schema = schema = source.inferred
        self._layout = layout = source.dialect.inspect(file)
        self._width, places = schema.locate(file, layout)
        self._places = {i: place for i, place in enumerate(places) if leaves is None or i in leaves}
        is_header = layout.header is None and schema.looks_like_header(layout.first_row or ())
        self._stray_header = layout.start if is_header else None
        """Where a first row starts that is read as data, but looks like a header."""

    def records(self, place: RecordStart | None, size: int) -> Generator[Records]:
        layout = self._layout
        empty = [layout.empty_rows_above if place is None else 0]
        if place is None and layout.header is not None:
            yield from self._dialect.rows_after_first(self.file, layout, size, empty)
        elif start := place or layout.start:
            yield from self._dialect.rows(self.file, layout.delimiter, start, size, empty)
        if (count := sum(empty)) and self._reports_empty_rows:
            warn(
                f"{self.file}: passed over {count} {'row' if count == 1 else 'rows'} of delimiters "
                "alone. Pass keep_empty_rows=True to read such rows as gaps, or False to pass "
                "over them in silence.",
                DataWarning,
            )

    @property
    def rules(self) -> RecordRules:
        """Keyed by the layout that was found, so that arguments which agree share an index."""
        dialect, layout = self._dialect, self._layout
        top = layout.start and layout.start.offset, layout.header is not None
        cutting = layout.delimiter.decode(), dialect.quoted, dialect.keeps_empty_rows
        return RecordRules(dialect.storage, f"csv {top} {cutting}")

    def next_start(self, offset: int) -> int | None:
        if self._layout.start is None:
            return None
        offset = max(offset, self._layout.start.offset + 1)  # The header is the first part's.
        return next_line_start(
            self.file, self._dialect.storage, offset, quoted=self._dialect.quoted
        )

    def proven_start(self, offset: int, known: int, size: int) -> int:
        dialect, layout = self._dialect, self._layout
        if not dialect.quoted or layout.start is None:
            return offset
        # Quotes in the lines that are skipped above the table open no cell.
        unknown = range(max(known, layout.start.offset), offset)
        return proven_row_start(self.file, dialect.storage, layout.delimiter, unknown, size)

    def parse(self, records: Records) -> Columns:
        try:
            places = list(self._places.values())
            cells = tokenize(records, self._dialect, self._layout, self._width, places)
        except ValueError:
            raise self._malformed(records) from None
        by_leaf = dict(zip(self._places, cells, strict=True))
        columns = [self._column(records, i, by_leaf.get(i)) for i in range(len(self._schema.types))]
        if records.place() == self._stray_header:
            raise InvalidArgumentError(f"{self.where(records.place())}: {_HEADER_HINT}")
        return Columns(self._schema.structure, columns, len(records))

    def bytes_without_gil(self, records: Records) -> int:
        return records.nbytes

    def scratch_bytes(self, records: Records) -> int:
        return _TEXT_COPIES * records.nbytes + _BYTES_A_CELL * len(records) * len(self._places)

    def _column(self, records: Records, leaf: int, cells: Cells | None) -> Column | None:
        kind = self._schema.types[leaf]
        if cells is None:
            return zeros(TensorSpec((), kind.dtype), len(records))
        try:
            return kind.convert(cells, self._schema.request.na_value)
        except ValueError as error:
            name, cell = self._schema.names[self._schema.columns[leaf]], cells[0].as_py()
            missing = isinstance(error, MissingCellError)
            found = "it is missing" if missing else f"got {cell!r:.80}"
            is_header = records.place() == self._stray_header
            hint = _HEADER_HINT if is_header else self._remedy(name, cell, error)
            where = f'{self.where(records.place())}, column "{name}"'
            raise InvalidArgumentError(f"{where}: expected {kind}, but {found}.\n{hint}") from None

    def _remedy(self, name: str, cell: str, error: ValueError) -> str:
        request, missing = self._schema.request, isinstance(error, MissingCellError)
        if request.decimal is None and re.fullmatch(r"\s*-?\d*,\d+\s*", cell):
            return "If the comma marks decimals, pass decimal=','."
        if request.as_tuple or request.narrow:
            return f"Give the column a default{'' if missing else ' of a type that holds it'}."
        is_float = missing or (is_number(cell) and not isinstance(error, ChangedCellError))
        kind = "float" if is_float else "str"
        return f"To read it, pass column_types={{{name!r}: {kind}}}."

    def _malformed(self, records: Records) -> InvalidArgumentError:
        if not has_sound_quotes(records[:1], self._dialect, self._layout):
            return InvalidArgumentError(f"{self.where(records.place())}: {MALFORMED_QUOTES}")
        row = split_cells(next(iter(records)), self._layout.delimiter, quoted=self._dialect.quoted)
        if len(row) == self._width:
            return undecodable(self.file, int(records.lines[0]), self._dialect.storage)
        if len(row) > self._width and "\r" in "".join(row).strip("\r"):
            return InvalidArgumentError(f"{self.where(records.place())}: {MIXED_LINE_BREAKS}")
        return InvalidArgumentError(
            f"{self.where(records.place())}: expected {self._width} cells separated by "
            f"{self._layout.delimiter.decode()!r}, but got {len(row)}: {row!r:.200}.\n"
            "If the delimiter is another, pass field_delim. If the table starts further down, "
            "pass skip. To pass over such rows, use ignore_errors()."
        )
