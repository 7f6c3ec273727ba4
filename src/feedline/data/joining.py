"""Joins blocks end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.block import Block, Columns, Rows
from feedline.data.origins import NO_ORIGIN
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.data.unconverted import Unconverted


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks. The result is `Columns` if all are `Columns` of one layout, or else `Rows`."""
    if len(blocks) == 1:
        return blocks[0]
    if (joined := Unconverted.joined(blocks)) is not None:
        return joined
    origins = None
    if any(block.origins is not None for block in blocks):
        each = [np.full(len(b), NO_ORIGIN) if b.origins is None else b.origins for b in blocks]
        origins = np.concatenate(each)
    tables = [block for block in blocks if isinstance(block, Columns)]
    if len(tables) == len(blocks) and len({table.layout for table in tables}) > 1:
        tables = _ragged_alike(tables)
    if len(tables) < len(blocks):
        return Rows([element for block in blocks for element in block.elements()], origins)
    groups = zip(*(table.columns for table in tables), strict=True)
    columns = [None if parts[0] is None else column.join(parts) for parts in groups]
    return Columns(tables[0].structure, columns, sum(map(len, blocks)), origins)


def _ragged_alike(tables: list[Columns]) -> list[Columns]:
    """The tables in one layout, if some are dense only as their rows agree in length. Else none."""
    like = max(tables, key=lambda table: sum(isinstance(c, RaggedColumn) for c in table.columns))
    alike = [with_layout_of(table, like) for table in tables]
    return alike if all(table.layout == like.layout for table in alike) else []


def with_layout_of(table: Columns, like: Columns) -> Columns:
    """A table whose dense columns are ragged wherever those of `like` are."""

    def alike(source: Any, model: Any) -> Any:
        is_dense = isinstance(source, np.ndarray | Text) and len(source.shape) > 1
        return (
            RaggedColumn.of(source, 0) if is_dense and isinstance(model, RaggedColumn) else source
        )

    if table.structure != like.structure:
        return table
    columns = list(map(alike, table.columns, like.columns))
    return Columns(table.structure, columns, len(table), table.origins)
