"""`decode_csv`: parses lines of CSV inside a `map`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from feedline.base.arguments import integer, listed
from feedline.base.errors import InvalidArgumentError
from feedline.base.halving import first_bad_row
from feedline.data import column
from feedline.data.arrow_strings import arrow_type, to_arrow
from feedline.data.spec import TensorSpec
from feedline.data.text import to_buffers
from feedline.formats.csv.cells import (
    CellType,
    MissingCellError,
    default_types,
    has_words_for_values,
    strings,
)
from feedline.formats.csv.layout import MALFORMED_QUOTES, checked_delimiter
from feedline.formats.csv.tokens import split_columns
from feedline.formats.text.records import has_malformed_quotes, record_ends, split_cells
from feedline.functions.operation import ColumnOperation, require_text, shaped_like, traceable
from feedline.tracing.ir.program import Type


@traceable
def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> tuple[Any, ...]:
    """The cells of a line, or of an array of lines, as a tuple with an entry for each column.

    `record_defaults` has each column's default, or its dtype if the column is required. Python's
    numbers stand for 32-bit ones. A missing value is an empty cell, or `na_value`. `select_cols`
    lists the column indices to keep, ascending, and `record_defaults` then covers only those
    columns. With `use_quote_delim=False`, double quotes are ordinary characters.

    >>> import feedline as fl
    >>> fl.io.decode_csv('7,,"a, b"', [0, 1.5, ""])
    (np.int32(7), np.float32(1.5), 'a, b')
    """
    types = default_types("record_defaults", () if record_defaults is None else record_defaults)
    columns = tuple(integer("A column", i, 0) for i in listed("select_cols", select_cols) or ())
    if select_cols is not None and (len(columns) != len(types) or sorted({*columns}) != [*columns]):
        raise InvalidArgumentError(
            f"Expected select_cols to rise, and to match the {len(types)} record_defaults, "
            f"but got {select_cols}."
        )
    delimiter = checked_delimiter(field_delim) or b","
    decode = _DecodeCsv(types, delimiter, bool(use_quote_delim), na_value, columns)
    cells: tuple[Any, ...] = decode(records)
    return cells


@dataclass(frozen=True, eq=False)
class _DecodeCsv(ColumnOperation):
    kinds: tuple[CellType, ...]
    delimiter: bytes
    quoted: bool
    na_value: str
    selected: tuple[int, ...]
    """The indices of the columns to keep. Empty means all columns."""

    takes_text = True

    def types(self, *specs: TensorSpec) -> Any:
        shape = require_text("decode_csv", specs[0])
        return tuple(Type.of(shape, kind.dtype) for kind in self.kinds)

    def columns(self, *leaves: Any) -> Any:
        require_text("decode_csv", column.spec(leaves[0]))
        lines = to_arrow(leaves[0]).view(arrow_type(bytes))
        try:
            columns = self._converted(lines)
        except ValueError:
            bad = first_bad_row(len(lines), lambda rows: self._converted(lines[rows]), ValueError)
            raise self._error_for(lines[bad[0] if bad else -1 :][:1]) from None
        return tuple(shaped_like(values, leaves[0]) for values in columns)

    def _converted(self, lines: Any) -> list[Any]:
        cells = self._cells(lines) if len(lines) else [strings([])] * len(self.kinds)
        return [kind.convert(x, self.na_value) for kind, x in zip(self.kinds, cells, strict=True)]

    @property
    def _indices(self) -> Sequence[int]:
        return self.selected or range(len(self.kinds))

    def _cells(self, lines: Any) -> list[Any]:
        # A dummy first cell keeps Arrow from skipping an empty line.
        parts = (pyarrow.scalar(x, lines.type) for x in (b"x" + self.delimiter, b"\n", b""))
        before, after, between = parts
        data, splits = to_buffers(pc.binary_join_element_wise(before, lines, after, between))
        text = data[: splits[-1]].tobytes()
        width = len(self._row(lines[0].as_py())) if self.selected else len(self.kinds)
        ends = record_ends(text, self.delimiter if self.quoted else None)
        if self._indices[-1] >= width or not np.array_equal(ends, splits[1:]):
            raise ValueError
        if self.quoted and has_malformed_quotes(text, self.delimiter):
            raise ValueError
        indices = [index + 1 for index in self._indices]
        return split_columns(self.delimiter, self.quoted, width + 1, indices, text)

    def _row(self, line: bytes) -> list[str]:
        return split_cells(line, self.delimiter, quoted=self.quoted)

    def _error_for(self, lines: Any) -> InvalidArgumentError:
        """The error that says what is wrong with a bad line, given as an array of one line."""
        row, count = self._row(line := lines[0].as_py()), self._indices[-1] + 1
        if self.quoted and has_malformed_quotes(line, self.delimiter):
            return InvalidArgumentError(f"In {line!r:.200}, {MALFORMED_QUOTES}")
        if len(row) < count or (len(row) > count and not self.selected):
            return InvalidArgumentError(
                f"Expected {count} cells, but got {len(row)}: {row!r:.200}."
            )
        try:
            cells = self._cells(lines)
        except ValueError:
            return InvalidArgumentError(
                f"Expected one line of UTF-8 with its quotes closed, but got {line!r:.200}."
            )
        is_header = has_words_for_values(row, self._indices, self.kinds, self.na_value)
        hint = "\nThis line looks like a header. Use skip(1) on each file's lines." * is_header
        for index, kind, cell in zip(self._indices, self.kinds, cells, strict=True):
            try:
                kind.convert(cell, self.na_value)
            except MissingCellError:
                return InvalidArgumentError(f"Column {index} is missing, and has no default.")
            except ValueError:
                break
        found = f"{row[index]!r:.80}"
        return InvalidArgumentError(f"Expected {kind} in column {index}, but got {found}.{hint}")
