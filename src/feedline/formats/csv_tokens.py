"""Splits rows into cells, by Arrow's CSV reader."""

from collections.abc import Sequence

import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

from feedline.formats.csv_cells import Cells
from feedline.formats.csv_layout import Dialect, Layout
from feedline.formats.records import Records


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
    try:
        return _tokenize(rows.joined(), dialect, layout, width, columns)
    except pyarrow.ArrowInvalid:
        if not lenient:
            raise
    text = rows.joined().decode(errors="replace").encode()
    return _tokenize(text, dialect, layout, width, columns, lambda row: "skip")


def _tokenize(
    text: bytes,
    dialect: Dialect,
    layout: Layout,
    width: int,
    columns: Sequence[int],
    on_invalid_row: object = None,
) -> list[Cells]:
    # Arrow lets go of its input on a thread of its own, which must not need Python as that exits.
    # The empty first line keeps it from taking a cell's first character for a byte-order mark.
    buffer = pyarrow.allocate_buffer(len(text) + 1)
    view = memoryview(buffer).cast("B")
    view[0], view[1:] = ord("\n"), text

    names = list(map(str, range(width)))
    wanted = [names[column] for column in columns]
    table = pyarrow.csv.read_csv(
        buffer,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 2, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter.decode(),
            quote_char='"' if dialect.quoted else False,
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
    cells = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in chunked]
    return [pc.utf8_trim(column, " ") for column in cells] if layout.padded else cells
