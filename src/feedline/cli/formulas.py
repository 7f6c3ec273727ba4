"""Detects text that a spreadsheet would run as a formula on opening a CSV file.

`=1+1` and `@SUM(A1)` are formulas. Numbers, telephone numbers, `@name` and `- item` are not.
"""

from typing import Any

import pyarrow.compute as pc

from feedline.base.errors import InvalidArgumentError

# Spreadsheets also start a formula at +, - and @, but so do numbers, lists and user names. After
# one of those it takes a call, as in `@SUM(A1)`, a link to a program, as in `-cmd|'x'!A1`, or
# arithmetic, as in `+1+1`. Hyphens and slashes do not count as that, for telephone numbers' sake.
_SIGN = r"[-+@\x{ff0b}\x{ff0d}\x{ff20}]"
_OPERANDS = r"""(?:"[^"]*"|[^\s"\pL]|[\pL][^\s"]*\s*[-+*/^&=<>,;]|\s)*"""
_CALL = r"[A-Za-z_][\w.]*\("
_LINK = r"[^\s|]+\s*\|\s*(?:'.*'|\S*)!\s*['$\w]"
_CELL = r"\$?[A-Z]{1,3}\$?\d+"
_TERM = rf"\s*(?:[\d.]+|{_CELL})\s*"
_ARITHMETIC = rf"[-+](?:{_CELL}|{_TERM}(?:[-/]{_TERM})*[+*^&]{_TERM}(?:[-+*/^&]{_TERM})*)$"
_FORMULA = rf"(?s)^\s*(?:[=\x{{ff1d}}].*[^=\s]|{_SIGN}{_OPERANDS}(?:{_CALL}|{_LINK})|{_ARITHMETIC})"


def without_formulas(
    cells: Any, policy: str | None, column: str | None = None, first_row: int = 0
) -> Any:
    """Keep, escape or refuse the formulas in Arrow text. A header's cells have no `column`."""
    if policy == "keep" or not (found := pc.match_substring_regex(cells, _FORMULA)).true_count:
        return cells
    if policy == "escape":
        return pc.if_else(found, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    index = pc.index(found, True).as_py()
    where = "The header" if column is None else f"Row {first_row + index + 1}, column {column!r}"
    raise InvalidArgumentError(
        f"{where}: a spreadsheet would run {cells[index].as_py()!r:.80} as a formula. Pass "
        "--formulas keep to write it as it is, or --formulas escape to put an apostrophe before it."
    )
