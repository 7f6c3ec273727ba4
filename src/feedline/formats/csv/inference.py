"""Finds the type of a CSV column: the first that holds all of its cells and changes none."""

import dataclasses
import itertools
from collections.abc import Iterator, Set

import numpy as np
import pyarrow.compute as pc

from feedline.base.errors import DataWarning, warn
from feedline.formats.csv.cells import (
    ID,
    LONG,
    REQUIRED,
    Cells,
    CellType,
    InferredType,
    ZeroFilledType,
    any_match,
    is_present,
    with_plain_signs,
)

_TEXT = CellType.declared(str)
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")

_FRACTION = r"[.,eE]"
_NUMBER = r"^\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*$"
_MAX_STRAY_WORDS = 3
_BOOLEAN = r"(?i)^(true|false)$"
_DATE_LIKE = r"^\w+[-/. ]\w+[-/., ]+\d"


class TypeGuess:
    """The types that a column may still have, narrowed by each block of its cells.

    With `narrow`, the types are tf.data's: numbers, of 32 bits where they fit, or else text.
    Missing numbers are then filled with 0.
    """

    def __init__(self, decimal: str | None, na_value: str, *, narrow: bool):
        self._decimal = decimal
        self._na_value = na_value
        self._narrow = narrow
        self._number_type = ZeroFilledType if narrow else InferredType
        self._candidates: list[CellType] | None = None
        """The types that still fit. They are all numbers, all booleans or all dates."""
        self._stray_word: str | None = None
        """One of the few words that keep an otherwise numeric column from being numbers."""
        self._has_gaps = self._has_long = self._has_fractions = False

    @property
    def is_empty(self) -> bool:
        return self._candidates is None

    @property
    def _is_numeric(self) -> bool:
        return any(kind.dtype.kind in "if" for kind in self._candidates or ())

    @property
    def decimal(self) -> str | None:
        """The decimal mark, if the cells are numbers that allow only one."""
        marks = {kind.decimal for kind in self._candidates or ()}
        return marks.pop() if self._is_numeric and len(marks) == 1 else None

    def update(self, cells: Cells) -> None:
        if self._candidates == []:
            return
        values = pc.utf8_trim_whitespace(cells.unique())
        present = with_plain_signs(
            values.filter(is_present(values, self._na_value, self._number_type.gaps))
        )
        self._has_gaps |= len(present) < len(values)
        if not len(present):
            return
        was_numeric = self._is_numeric
        for family in [self._candidates] if self._candidates else self._families(present):
            # Cells that parse as plain integers also parse as every later numeric type.
            integers = family[0].dtype.kind == "i" and not family[0].grouped
            whole = integers and _holds(family[0], present)
            self._candidates = [kind for kind in family if whole or _holds(kind, present)]
            if self._candidates:
                break
        if not self._candidates:
            self._stray_word = _stray_word(cells, present, among_numbers=was_numeric)
        elif self._is_numeric:
            self._has_fractions = self._has_fractions or any_match(present, _FRACTION)
            self._has_long |= not self._has_fractions and any_match(present, LONG)
            if any_match(present, ID):
                self._candidates = []

    def result(self, name: str | None, delimiter: bytes, marks: Set[str | None]) -> CellType:
        """The best type so far. An ambiguous column is text, with a warning if `name` is given.

        `marks` has the `decimal` of each column of the table.
        """
        best = self._best(name, delimiter, marks)
        if isinstance(best, InferredType):
            return dataclasses.replace(best, is_settled=True, is_whole=not self._has_fractions)
        return best

    def _best(self, name: str | None, delimiter: bytes, marks: Set[str | None]) -> CellType:
        if self._candidates is None:
            return _TEXT if self._narrow else InferredType.declared(np.float64)
        fitting = [k for k in self._candidates if k.default is not REQUIRED or not self._has_gaps]
        if self._stray_word is not None:
            remedy = f"na_value={self._stray_word!r} if that marks a gap, or else the column's type"
            return _undecided(name, f"it has {self._stray_word!r} among its numbers", remedy)
        if not fitting:
            return _TEXT
        best = fitting[0]
        if best.dtype.kind == "f" and self._has_long and not self._has_fractions:
            return _TEXT
        # Semicolons go with decimal commas. The other mark wins only if the data rules this out.
        has_commas = marks - {None} == {","}
        usual = "," if delimiter == b";" or has_commas else "."
        rivals = [kind for kind in fitting if kind.decimal == usual]
        if best.dtype.kind == "f" and best.decimal != usual and rivals and not best.grouped:
            # Between commas, a quoted "1,5" is as likely a list, and so proves nothing.
            if not rivals[0].grouped or (has_commas and delimiter != b","):
                return rivals[0]
            doubt = f"{best.decimal!r} in it may mark decimals or thousands"
            return _undecided(name, doubt, "decimal='.' or decimal=',', whichever marks decimals")
        if len(fitting) > 1 and "%m" in (best.date_format or ""):
            formats = " or ".join(repr(kind.date_format) for kind in fitting)
            remedy = f"the right one, as in column_types={{{name!r}: {best.date_format!r}}}"
            return _undecided(name, f"its dates may be {formats}", remedy)
        return best

    def _families(self, values: Cells) -> Iterator[list[CellType]]:
        sizes, marks = ("48" if self._narrow else "8"), self._decimal or ".,"
        gaps = {"i": 0, "f": 0} if self._narrow else {"i": REQUIRED, "f": np.nan}
        yield [
            self._number_type(np.dtype(kind + size), gaps[kind], mark, grouped)
            for grouped, kind, mark, size in itertools.product((False, True), "if", marks, sizes)
        ]
        if not self._narrow:
            yield [InferredType.declared(bool)]
            if any_match(values[:1], _DATE_LIKE):
                yield [CellType.declared(f"M8[{unit}]") for unit in ("D", "s", "us", "ns")]
                yield [CellType.declared(day + time) for time in _TIMES for day in _DAYS]


def _holds(kind: CellType, values: Cells) -> bool:
    if kind.dtype.kind == "b":
        return bool(pc.all(pc.match_substring_regex(values, _BOOLEAN)).as_py())
    try:
        kind.parse(values[:1])
        kind.parse(values)
    except ValueError:
        return False
    return True


def _stray_word(cells: Cells, distinct: Cells, *, among_numbers: bool) -> str | None:
    words = distinct.filter(pc.invert(pc.match_substring_regex(distinct, _NUMBER)))
    if not 0 < len(words) <= _MAX_STRAY_WORDS:
        return None
    mostly_numbers = 2 * pc.match_substring_regex(cells, _NUMBER).true_count > len(cells)
    return f"{words[0].as_py():.40}" if among_numbers or mostly_numbers else None


def _undecided(name: str | None, doubt: str, remedy: str) -> CellType:
    if name is not None:
        warn(f"The column {name!r} is read as text, since {doubt}. Pass {remedy}.", DataWarning)
    return _TEXT
