"""The type of a CSV column, and the conversion of its cells from text to that type."""

import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow
import pyarrow.compute as pc

from feedline.base.arguments import listed
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array, standard_dtype
from feedline.data.signature import declared_cast
from feedline.data.spec import TensorSpec
from feedline.data.text import Text, convert_distinct, to_buffers

Cells = Any
"""An Arrow array of strings."""

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaT")
"""The spellings of a missing value. They don't apply to text, where "NA" may be Namibia."""

REQUIRED: Any = None
"""The default of a column that may have no missing values."""

# Leading zeros and hexadecimal mark an id. So do whole numbers that a float would round.
ID = r"^-?(0\d+|0[xX].*)$"
LONG = r"^-?\d{16,}$"


class ChangedCellError(ValueError):
    """A cell parses, but would have made its column text had it been in the sample."""


class MissingCellError(ValueError):
    """A column has a missing value, and no default to fill it with."""


@dataclass(frozen=True)
class CellType:
    dtype: Any
    """A NumPy dtype, or `str`."""
    default: Any = REQUIRED
    decimal: str = "."
    grouped: bool = False
    """Whether thousands may be separated, by spaces or by the mark that is not `decimal`."""
    date_format: str | None = None
    """For `strptime`. Without one, dates are ISO 8601."""
    gaps: ClassVar[tuple[str, ...]] = MISSING

    @classmethod
    def declared(cls, declaration: Any) -> Self:
        """From an entry of `column_types`: a dtype, or a format of dates."""
        if isinstance(declaration, str) and "%" in declaration:
            has_time = any(f"%{code}" in declaration for code in "HIXc")
            unit = "us" if "%f" in declaration else "s" if has_time else "D"
            return cls(np.dtype(f"M8[{unit}]"), "NaT", date_format=declaration)
        dtype = _checked_dtype(declaration)
        default = "" if dtype is str else {"f": np.nan, "M": "NaT"}.get(dtype.kind, REQUIRED)
        return cls(dtype, default)

    @classmethod
    def of_default(cls, entry: Any) -> Self:
        """From an entry of `record_defaults`: a default, or else a dtype or an empty list."""
        if isinstance(entry, type | np.dtype):
            return cls(_checked_dtype({int: np.int32, float: np.float32}.get(entry, entry)))  # type: ignore[arg-type]
        values = np.ravel(entry)
        if values.size > 1:
            raise InvalidTypeError(f"Expected one default for a column, but got {entry!r}.")
        if not isinstance(entry, np.ndarray | np.generic) and values.dtype.kind in "if":
            first = next(iter(entry), None) if isinstance(entry, list | tuple) else entry
            if not isinstance(first, np.generic):
                values = declared_cast(values, np.dtype(f"{values.dtype.kind}4"))
        values = values.astype(str) if values.dtype.kind == "S" else values
        return cls(_checked_dtype(values.dtype), values.tolist()[0] if values.size else REQUIRED)

    def convert(self, cells: Cells, na_value: str = "") -> Array | Text:
        """Convert cells to a column, filling missing values. A bad cell raises `ValueError`."""
        if self.dtype is str:
            return Text(self._filled_text(cells, na_value), str)
        if self.default is REQUIRED and self.dtype.kind in "iu":
            return self._filled(cells, na_value)  # As fast as deduplicating the cells first.
        return convert_distinct(lambda distinct: self._filled(distinct, na_value), cells)

    def _filled(self, cells: Cells, na_value: str) -> Array:
        if not na_value:
            try:
                self.parse(cells[:1])  # A cast takes far longer to fail on many cells.
                return self.parse(cells)
            except ValueError:
                pass

        cells = pc.utf8_trim_whitespace(cells)
        present = is_present(cells, na_value, self.gaps)
        values = self.parse(with_plain_signs(cells.filter(present)))
        if len(values) == len(cells):
            return values
        if self.default is REQUIRED:
            raise MissingCellError
        column = np.full(len(cells), self.default, self.dtype)
        column[present.to_numpy(zero_copy_only=False)] = values
        return column

    def parse(self, cells: Cells) -> Array:
        """Parse cells that are neither padded nor missing. A bad cell raises `ValueError`."""
        if self.date_format is not None:
            return self._parse_dates(cells, self.date_format)
        if self.dtype.kind == "M":
            return self._parse_iso_dates(cells)
        if self.grouped and self.dtype.kind != "b":
            cells = _ungrouped(cells, self.decimal)
        if self.dtype.kind != "f":
            return _cast(cells, pyarrow.from_numpy_dtype(self.dtype))
        if self.decimal != ".":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                raise ValueError
            cells = pc.replace_substring(cells, self.decimal, ".")
        values = _cast(cells, pyarrow.float64())
        return values if self.dtype == np.float64 else declared_cast(values, self.dtype)

    def __str__(self) -> str:
        if self.dtype is str:
            return "text"
        if self.dtype.kind == "M":
            return f"a date of the form {self.date_format or f'ISO 8601, as {self.dtype}'}"
        return f"{'an' if self.dtype.kind == 'i' else 'a'} {self.dtype}"

    def _filled_text(self, cells: Cells, na_value: str) -> Cells:
        if self.default == "" and not na_value:
            return cells
        missing = pc.is_in(cells, strings(["", na_value]))
        if not missing.true_count:
            return cells
        if self.default is REQUIRED:
            raise MissingCellError
        return pc.if_else(missing, strings([self.default])[0], cells)

    def _parse_iso_dates(self, cells: Cells) -> Array:
        unit = np.datetime_data(self.dtype)[0]
        if unit == "D":
            return _cast(cells, pyarrow.date32())
        first = cells[0].as_py() if len(cells) else ""
        zoned = first.endswith("Z") or any(sign in first[10:] for sign in "+-")
        return _cast(cells, pyarrow.timestamp(unit, "UTC" if zoned else None))

    def _parse_dates(self, cells: Cells, date_format: str) -> Array:
        # Not by Arrow's `strptime`, which takes the 30th of February for a day in March.
        encoded = cells.dictionary_encode()
        dates = [datetime.datetime.strptime(x, date_format) for x in encoded.dictionary.to_pylist()]
        naive = [x.replace(tzinfo=None) - (x.utcoffset() or datetime.timedelta()) for x in dates]
        column: Array = np.array(naive, self.dtype)[encoded.indices.to_numpy()]
        return column


@dataclass(frozen=True)
class InferredType(CellType):
    """A type that was inferred, and so has to refuse any cell whose meaning it would change."""

    is_settled: bool = False
    """Whether inference has ended. Until then `TypeGuess` checks for ids, and `parse` does not."""
    is_whole: bool = False
    """Whether the sample had no fraction, so that only gaps can have made the column floats."""

    def parse(self, cells: Cells) -> Array:
        values = super().parse(cells)
        if self.is_settled and len(values) and self._has_changed(cells, values):
            raise ChangedCellError
        return values

    def _has_changed(self, cells: Cells, values: Array) -> bool:
        if self.dtype.kind == "b":
            return any_match(cells, "^[01]$")
        if self.dtype.kind == "f" and self.is_whole:
            large = np.flatnonzero(np.abs(values) >= 2**53)
            if len(large) and any_match(cells.take(large), LONG):
                return True
        # A regular expression on every cell would take longer than parsing them.
        letters, splits = to_buffers(cells)
        firsts = splits[:-1]
        leading = letters.take(firsts)
        if (is_negative := leading == ord("-")).any():
            leading = letters.take(firsts := firsts + is_negative)
        if not len(zeros := np.flatnonzero(leading == ord("0"))):
            return False
        zeros = zeros[firsts[zeros] + 1 < splits[zeros + 1]]
        suspects = zeros[letters.take(firsts[zeros] + 1) != ord(self.decimal)]
        return len(suspects) > 0 and any_match(cells.take(suspects), ID)


class ZeroFilledType(InferredType):
    """An inferred type that fills gaps with 0. Only an empty cell is a gap, and "n/a" is not."""

    gaps = ("",)


def default_types(name: str, entries: Sequence[Any] | None) -> tuple[CellType, ...]:
    if (given := listed(name, entries)) == ():
        raise InvalidArgumentError(f"{name} must have an entry for each column, but is empty.")
    return tuple(map(CellType.of_default, given or ()))


def has_words_for_values(
    row: Sequence[str], columns: Iterable[int], types: Iterable[CellType], na_value: str
) -> bool:
    """Whether a row has a word wherever something other than text belongs, as a header does."""

    def is_word(cell: str, kind: CellType) -> bool:
        try:
            dataclasses.replace(kind, default=0).convert(strings([cell]), na_value)
        except ValueError:
            return any(map(str.isalpha, cell)) and not cell.lstrip()[:1].isdigit()
        return False

    pairs = zip(columns, types, strict=True)
    typed = [(row[i], kind) for i, kind in pairs if kind.dtype is not str and i < len(row)]
    return bool(typed) and all(is_word(cell, kind) for cell, kind in typed)


def strings(values: list[str]) -> Cells:
    return pyarrow.array(values, pyarrow.large_string())


def any_match(cells: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def is_present(cells: Cells, na_value: str, gaps: Sequence[str]) -> Any:
    return pc.invert(pc.is_in(cells, strings([*gaps, na_value])))


def with_plain_signs(cells: Cells) -> Cells:
    """Drop leading plus signs, and replace typographic minus signs with hyphens."""
    if any_match(cells, r"^[+\x{2212}]"):
        cells = pc.replace_substring_regex(cells, r"^\+(\d)", r"\1")
        return pc.replace_substring_regex(cells, r"^\x{2212}", "-")
    return cells


def _ungrouped(cells: Cells, decimal: str) -> Cells:
    separator = r"[%s '\x{a0}\x{202f}]" % ("," if decimal == "." else ".")
    pattern = rf"^-?[1-9]\d?\d?({separator}\d\d\d)+([{decimal}]\d*)?$"
    grouped = pc.match_substring_regex(cells, pattern)
    if not grouped.true_count:
        return cells
    return pc.if_else(grouped, pc.replace_substring_regex(cells, separator, ""), cells)


def _cast(cells: Cells, kind: Any) -> Array:
    values: Array = cells.cast(kind).to_numpy(zero_copy_only=False)
    return values


def _checked_dtype(declaration: Any) -> Any:
    try:
        dtype = TensorSpec((), declaration).dtype
    except TypeError:
        dtype = np.dtype(object)
    if dtype is str:
        return str
    if dtype is not bytes:
        units = ("D", "s", "ms", "us", "ns")
        if dtype.kind in "biuf" or (dtype.kind == "M" and np.datetime_data(dtype)[0] in units):
            return standard_dtype(dtype)
    raise InvalidTypeError(
        "A column holds str, bool, integers, floats, or dates as 'datetime64[D]', "
        f"'datetime64[s]' or a format such as '%d/%m/%Y', but {declaration!r} is none of them."
    )
