"""Splits rows into cells, by Arrow's CSV reader or, in a long job, by a kernel if it can.

Rows without quotes go to the kernel, which is twice as fast. A short job would not repay loading
Numba.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

from feedline.base.warmup import count_and_check
from feedline.data.arrow_strings import from_buffers, owned_by_arrow
from feedline.formats.csv.cells import Cells, strings
from feedline.formats.csv.layout import CsvLayout, Dialect
from feedline.formats.text.records import Records, has_malformed_quotes

_STEPS_PER_BYTE = 2
"""The kernel's saving per byte, in `warmup`'s units. A 100 MB pass does not repay loading it."""


def tokenize(
    rows: Records,
    dialect: Dialect,
    layout: CsvLayout,
    width: int,
    columns: Sequence[int],
    *,
    lenient: bool = False,
) -> list[Cells]:
    """Split the rows, and return an array of cells for each of `columns`.

    A row of the wrong width, malformed quotes or a cell that is not UTF-8 raise `ValueError`. If
    `lenient`, such rows are dropped, such quotes pass and such bytes are replaced.
    """
    if not rows:
        return [strings([])] * len(columns)
    if not (lenient or has_sound_quotes(rows, dialect, layout)):
        raise ValueError
    split = functools.partial(split_columns, layout.delimiter, dialect.quoted, width, columns)
    mask = _absent_from(rows.data) if rows.has_inner_cr else b""
    try:
        if mask or (cells := _compiled_cells(rows, dialect, layout, width, columns)) is None:
            cells = split(_joined(rows, mask))
    except pyarrow.ArrowInvalid:
        if not lenient:
            raise
        cells = split(_joined(rows, mask).decode(errors="replace").encode(), lambda row: "skip")
    if mask:
        cells = [pc.replace_substring(column, mask, "\r") for column in cells]
    return [pc.utf8_trim(column, " ") for column in cells] if layout.padded else cells


def has_sound_quotes(rows: Records, dialect: Dialect, layout: CsvLayout) -> bool:
    if rows.has_sound_quotes or not dialect.quoted:
        return True
    return not has_malformed_quotes(
        rows.joined(), layout.delimiter, padded=layout.padded, cr_ends_line=not rows.has_inner_cr
    )


def _joined(rows: Records, mask: bytes) -> bytes:
    """The rows' text. A `mask` stands in for each CR within a row, where Arrow would end it.

    A CR at either end of a row belongs to a line break such as CR CR LF, which Python's `csv`
    writes on Windows unless the file is opened with `newline=""`.
    """
    if not mask:
        return rows.joined()
    return b"".join(row.strip(b"\r").replace(b"\r", mask) + b"\n" for row in rows)


def _absent_from(data: bytes) -> bytes:
    """A marker that is not in `data`. Unicode's noncharacters hold no delimiter or quote."""
    candidates = (("\ufdd0" + "\ufdd1" * n + "\ufdd2").encode() for n in itertools.count())
    return next(candidate for candidate in candidates if candidate not in data)


def _compiled_cells(
    rows: Records, dialect: Dialect, layout: CsvLayout, width: int, columns: Sequence[int]
) -> list[Cells] | None:
    """Split by the kernel. `None` if the job is short, or a row has a quote or the wrong width."""
    start, stop = int(rows.starts[0]), int(rows.stops[-1])
    has_quotes = dialect.quoted and rows.data.find(b'"', start, stop) >= 0
    if has_quotes or not count_and_check(tokenize, _STEPS_PER_BYTE * (stop - start)):
        return None
    from feedline.kernels.cells import WORD, find_cells, pack_cells  # It loads Numba.

    if not (find_cells.is_ready() and pack_cells.is_ready()):
        return None
    data, wanted = np.frombuffer(rows.data, np.uint8), np.array(columns, np.int64)
    cuts, bounds = np.empty(width + 1, np.int64), np.empty((len(columns), len(rows), 2), np.int64)
    if not find_cells(data, rows.starts, rows.stops, layout.delimiter[0], wanted, cuts, bounds):
        return None
    letters, cells = np.empty(stop - start + WORD, np.uint8), []
    for column in bounds:
        pack_cells(data, column, letters, splits := np.empty(len(rows) + 1, np.int64))
        cells.append(from_buffers(letters[: splits[-1]].tobytes(), splits, str))
    return cells


def split_columns(
    delimiter: bytes,
    quoted: bool,
    width: int,
    columns: Sequence[int],
    text: bytes,
    on_invalid_row: object = None,
) -> list[Cells]:
    names = list(map(str, range(width)))
    wanted = [names[column] for column in columns]
    table = pyarrow.csv.read_csv(
        owned_by_arrow(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 2, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter.decode(),
            quote_char='"' if quoted else False,
            newlines_in_values=True,
            invalid_row_handler=on_invalid_row,
        ),
        pyarrow.csv.ConvertOptions(
            # With no column at all, Arrow would convert every one.
            include_columns=wanted or names[:1],
            column_types={"0": pyarrow.binary()} | dict.fromkeys(wanted, pyarrow.large_string()),
        ),
    )
    chunked = (table[name] for name in wanted)
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in chunked]
