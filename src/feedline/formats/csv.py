"""CSV files."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core.block import Columns, repeated
from feedline.core.column import Column
from feedline.core.errors import InvalidArgumentError
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.spec import UNKNOWN_SPEC, Spec
from feedline.formats.csv_cells import Cells, MissingCellError
from feedline.formats.csv_layout import Dialect, is_number
from feedline.formats.csv_schema import Request, Schema, infer_schema
from feedline.formats.csv_tokens import tokenize
from feedline.formats.files import Parser, Reader
from feedline.formats.records import Place, Records, split_cells
from feedline.formats.text_lines import undecodable

_HEADER_HINT = "This line looks like a header. Pass header=True, or skip=1."


@dataclass
class Table:
    """Infers a dataset's schema once, when it is first needed. Rewritten nodes share it."""

    dialect: Dialect
    request: Request
    list_paths: Callable[[], list[str]]

    @cached_property
    def schema(self) -> Schema:
        return infer_schema(self.list_paths(), self.dialect, self.request)


@dataclass(frozen=True, eq=False, repr=False)
class Csv(Reader):
    kind = "csv"

    table: Table
    leaves: frozenset[int] | None = None
    """Those that anything downstream reads. The others are not parsed, and hold zeros."""

    @property
    def spec(self) -> Spec:
        return self.table.schema.spec if self.input.pure else UNKNOWN_SPEC

    def arguments(self) -> dict[str, Any]:
        dialect = self.table.dialect
        return super().arguments() | {"header": dialect.header, "skip": dialect.skip}

    def prepared(self, options: Options) -> Node:
        self.spec  # noqa: B018 (so that inference raises and warns here, and not as an element)
        return self

    def reading(self, leaves: frozenset[int] | None) -> Node:
        return dataclasses.replace(self, input=self.input.reading(None), leaves=leaves)

    def remark(self) -> str:
        if self.leaves is None:
            return ""
        return f"parses {len(self.leaves)} of {len(self.table.schema.names)} columns"

    def parser(self, path: str) -> Parser:
        return _RowParser(path, self.table, self.leaves)


class _RowParser(Parser):
    def __init__(self, path: str, table: Table, leaves: frozenset[int] | None):
        self._path = path
        self._dialect = table.dialect
        self._schema = schema = table.schema
        self._layout = layout = table.dialect.inspect(path)
        self._width, places = schema.locate(path, layout)
        self._places = {i: place for i, place in enumerate(places) if leaves is None or i in leaves}
        self._stray_header: int | None = None
        if (
            layout.header is None
            and layout.start
            and schema.looks_like_header(layout.first_row or ())
        ):
            self._stray_header = layout.start.line

    def records(self, place: Place | None, size: int) -> Generator[Records]:
        layout = self._layout
        if place is None and layout.header is not None:
            yield from self._dialect.rows_after_first(self._path, layout, size)
        elif start := place or layout.start:
            yield from self._dialect.rows(self._path, layout.delimiter, start, size)

    def parse(self, records: Records) -> Columns:
        try:
            places = list(self._places.values())
            cells = tokenize(records, self._dialect, self._layout, self._width, places)
        except ValueError:
            raise self._malformed(records) from None
        by_leaf = dict(zip(self._places, cells, strict=True))
        columns = [self._column(records, i, by_leaf.get(i)) for i in range(len(self._schema.types))]
        if records.lines[0] == self._stray_header:
            raise InvalidArgumentError(f"{self._where(records)}: {_HEADER_HINT}")
        return Columns(self._schema.structure, columns, len(records))

    def _column(self, records: Records, leaf: int, cells: Cells | None) -> Column | None:
        kind = self._schema.types[leaf]
        if cells is None:
            return repeated("" if kind.dtype is str else np.zeros((), kind.dtype), len(records))
        try:
            return kind.convert(cells, self._schema.request.na_value)
        except ValueError as error:
            name, cell = self._schema.names[self._schema.columns[leaf]], cells[0].as_py()
            missing = isinstance(error, MissingCellError)
            problem = f"expected {kind}, but " + (
                "it is missing" if missing else f"got {cell!r:.80}"
            )
            hint = (
                _HEADER_HINT
                if records.lines[0] == self._stray_header
                else self._remedy(name, cell, missing)
            )
            raise InvalidArgumentError(
                f'{self._where(records)}, column "{name}": {problem}.\n{hint}'
            ) from None

    def _remedy(self, name: str, cell: str, missing: bool) -> str:
        request = self._schema.request
        if request.decimal is None and re.fullmatch(r"\s*-?\d*,\d+\s*", cell):
            return "If the comma marks decimals, pass decimal=','."
        if request.as_tuple or request.narrow:
            return (
                "Give the column a default."
                if missing
                else "Give the column a default of a type that holds it."
            )
        kind = "float" if missing or is_number(cell) else "str"
        return f"To read it, pass column_types={{{name!r}: {kind}}}."

    def _malformed(self, records: Records) -> InvalidArgumentError:
        row = split_cells(next(iter(records)), self._layout.delimiter, quoted=self._dialect.quoted)
        if len(row) == self._width:
            return undecodable(self._path, int(records.lines[0]), self._dialect.storage)
        return InvalidArgumentError(
            f"{self._where(records)}: expected {self._width} cells separated by "
            f"{self._layout.delimiter.decode()!r}, but got {len(row)}: {row!r:.200}.\n"
            "If the delimiter is another, pass field_delim. If the table starts further down, "
            "pass skip. To pass over such rows, use ignore_errors()."
        )

    def _where(self, records: Records) -> str:
        return f"{self._path}, line {records.lines[0]}"
