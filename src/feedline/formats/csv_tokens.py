"""Splits rows into cells, by Arrow's CSV reader."""

import functools
from collections.abc import Sequence

import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

from feedline.formats.csv_cells import Cells
from feedline.formats.csv_layout import Dialect, Layout
from feedline.formats.records import Records
from feedline.formats.strings import owned_by_arrow


def tokenize(
    rows: Records,
    dialect: Dialect,
    layout: Layout,
    width: int,
    columns: Sequence[int],
    *,
    lenient: bool = False,
) -> list[Cells]:
    """The cells of some columns.

    A row of another width, or a cell that is not UTF-8, is a `ValueError`, unless `lenient`
    leaves such rows out.
    """
    split = functools.partial(split_columns, layout.delimiter, dialect.quoted, width, columns)
    try:
        cells = split(rows.joined())
    except pyarrow.ArrowInvalid:
        if not lenient:
            raise
        cells = split(rows.joined().decode(errors="replace").encode(), lambda row: "skip")
    return [pc.utf8_trim(column, " ") for column in cells] if layout.padded else cells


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
