"""`cache`, in memory."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.core.block import Block, Rows, concatenate
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.node import UnaryNode
from feedline.core.seeds import Draw
from feedline.core.traits import STORE

_MIN_ROWS = 256


class _Store:
    """The blocks of a whole pass. Rewritten copies of the node share it, and pickles leave it."""

    def __init__(self) -> None:
        self.contents: tuple[tuple[int, ...], list[Block]] | None = None
        """With the seeds that made them, since a restore may bring others."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, ()


@dataclass(frozen=True, eq=False, repr=False)
class Cache(UnaryNode):
    """It has no state: where the cache is empty, opening at a position fills it up to there."""

    kind = "cache"
    traits = STORE
    fixes_epoch = True

    store: _Store = field(default_factory=_Store, compare=False)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        draws = {s: Draw(context.draws[s].seed, 0) for s in self.input.random_sources()}
        seeds, contents = tuple(draw.seed for draw in draws.values()), self.store.contents
        if contents is not None and contents[0] == seeds:
            return _ReplayCursor(contents[1]).advance_to(position)
        source = self.input.open(dataclasses.replace(context, draws=draws, path=()))
        return _FillCursor(source, self.store, seeds).advance_to(position)


class _FillCursor(Cursor):
    def __init__(self, source: Cursor, store: _Store, seeds: tuple[int, ...]):
        super().__init__(source, position=0, pure=source.pure)
        self._input = source
        self._store = store
        self._seeds = seeds
        self._blocks: list[Block] | None = []
        """`None` once an element has failed: the next pass should try again."""

    def _produce(self, wanted: int) -> Block | None:
        block = self._input.read(wanted)
        if self._blocks is None or (block is not None and block.failures()):
            self._blocks = None
            return block
        if block is None:
            self._store.contents = self._seeds, list(_merged(self._blocks))
            return None
        self._blocks.append(block)
        return block.lent()

    def _release(self) -> None:
        self._blocks = None


class _ReplayCursor(Cursor):
    def __init__(self, blocks: list[Block]):
        super().__init__(position=0, pure=True)
        self._blocks = iter(blocks)

    def _produce(self, wanted: int) -> Block | None:
        block = next(self._blocks, None)
        return None if block is None else block.lent()


def _merged(blocks: list[Block]) -> Iterator[Block]:
    """Rows that came one by one, as columns where they are regular."""
    for is_rows, run in itertools.groupby(blocks, lambda block: isinstance(block, Rows)):
        if not is_rows:
            yield from run
            continue
        rows = concatenate(list(run))
        for start in range(0, len(rows), _MIN_ROWS):
            piece = rows[start : start + _MIN_ROWS]
            # Large elements gain nothing as columns, and would be held twice on the way.
            yield (piece.nbytes < 1 << 20 and piece.as_columns()) or piece
