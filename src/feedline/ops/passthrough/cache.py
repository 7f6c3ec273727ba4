"""`cache`, in memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Iterator
from dataclasses import field
from typing import Any, NamedTuple

from feedline.base.errors import DataWarning, Failure, is_loss, warn
from feedline.base.reports import WarningCollector, record
from feedline.data.block import Block, Item, Rows
from feedline.data.elements import Array, copy_of_value
from feedline.data.joining import concatenate
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context, Lane
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import IndexedOnRequest, UnaryNode
from feedline.engine.seeds import SeedAndEpoch
from feedline.engine.traits import STORE

_MIN_ROWS = 256


class _Contents(NamedTuple):
    blocks: list[Block]
    seeds: tuple[int, ...]
    """The upstream seeds that made the blocks. A restore may bring other seeds."""
    report: str
    """What the pass warned of, such as the elements that `ignore_errors` dropped."""


class _Store:
    """Holds the blocks of a whole pass. Rewritten copies of the node share it; pickles omit it."""

    def __init__(self) -> None:
        self.contents: _Contents | None = None
        self.lock = threading.RLock()
        self.by_lane: dict[tuple[Lane, ...], _Store] = {}

    def of(self, context: Context) -> _Store:
        """This store or, in a lane, that lane's own."""
        return self.by_lane.setdefault(context.lanes, _Store()) if context.lanes else self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, ()


class Cache(UnaryNode, IndexedOnRequest):
    """Saves no state: if the cache is empty, opening at a position fills it up to there."""

    kind = "cache"
    traits = STORE
    fixes_epoch = True
    can_index = True

    store: _Store = field(default_factory=_Store, compare=False)

    def emptied(self) -> Cache:
        return dataclasses.replace(self, store=_Store())

    def gatherer(self, context: Context) -> Gatherer:
        """The first element that is asked for fills the whole cache."""
        whole = functools.cache(lambda: self._as_one_block(context))

        def gather(indices: Array) -> Block:
            with self.store.of(context).lock:
                block = whole()
            if len(block) != self.cardinality:
                # Rows were lost, so no index is sure to name the element that it stands for.
                cause = next(filter(is_loss, block.failures()), block.failures()[0])
                return Rows([cause.again() for _ in indices])
            taken = block.take(indices).borrowed()
            if not taken.failures():
                return taken
            # Raising a failure uses it up, and its index may be asked for again.
            rows = [x.again() if type(x) is Failure else x for x in taken.elements()]
            return Rows(rows, taken.origins)

        return gather

    def _as_one_block(self, context: Context) -> Block:
        before = (store := self.store.of(context)).contents
        with contextlib.closing(self.open(context)) as cursor:
            read = [] if isinstance(cursor, _ReplayCursor) else list(iter(cursor.read_ready, None))
        contents = store.contents
        if contents is None or (read and contents is before):  # An element has failed.
            return concatenate(read)
        store.contents = contents._replace(blocks=[whole := concatenate(contents.blocks)])
        return whole

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        draws = {s: SeedAndEpoch(context.draws[s].seed, 0) for s in self.input.random_sources()}
        store = self.store.of(context)
        seeds, contents = tuple(draw.seed for draw in draws.values()), store.contents
        if contents is not None and contents.seeds == seeds:
            if contents.report:
                repeat_report(self, contents.report, "build the dataset again")
            return _ReplayCursor(contents.blocks).advance_to(position)
        with (reports := WarningCollector()):
            source = self.input.open(dataclasses.replace(context, draws=draws, path=()))
        return _FillCursor(source, store, seeds, reports).advance_to(position)


def repeat_report(stage: UnaryNode, report: str, remedy: str) -> None:
    """Warn a pass that reads stored elements of those that the storing pass dropped."""
    message = (
        f"{stage} lacks what the pass that filled it left out. To fill it again, {remedy}. "
        f"That pass warned: {report}"
    )
    record(message)
    warn(message, DataWarning)


class _FillCursor(Cursor):
    """Hands on the input's blocks, and stores them if the pass ends with no failure."""

    def __init__(
        self, source: Cursor, store: _Store, seeds: tuple[int, ...], reports: WarningCollector
    ):
        super().__init__(source, position=0, pure=source.pure)
        self._input = source
        self._store = store
        self._seeds = seeds
        self._reports = reports
        self._blocks: list[Block] | None = []
        """`None` once an element has failed: the next pass should try again."""

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None or self._closed:
            yield from super().items()
            return
        copies: list[Item] = []
        with self._reports:
            items = self._input.items()
        while True:
            with self._reports:
                if (item := next(items, None)) is None:
                    self._input.close()  # Stages report what they dropped when they close.
                    break
            if type(item[0]) is Failure:
                self._blocks, copies = None, []
            if self._blocks is not None:
                copies.append((copy_of_value(item[0]), item[1]))
            yield item
        if self._blocks is not None and not self.closed:
            self._keep([*self._blocks, Rows.of(copies)] if copies else self._blocks)

    def _produce(self, wanted: int) -> Block | None:
        # If the read raises, the input may seem to have ended when it is asked again.
        blocks, self._blocks = self._blocks, None
        with self._reports:
            block = self._input.read_ready(wanted)
        if blocks is None or self.closed or (block is not None and block.failures()):
            return block
        if block is None:
            self._keep(blocks)
            return None
        blocks.append(block)
        self._blocks = blocks
        return block.borrowed()

    def _keep(self, blocks: list[Block]) -> None:
        # A pass that warned and gave nothing is not kept. It may have read a spent generator.
        if not (report := self._reports.summary()) or blocks:
            self._store.contents = _Contents(list(_merged(blocks)), self._seeds, report)

    def _release(self) -> None:
        self._blocks = None


class _ReplayCursor(Cursor):
    def __init__(self, blocks: list[Block]):
        super().__init__(position=0, pure=True)
        self._blocks = iter(blocks)

    def _produce(self, wanted: int) -> Block | None:
        block = next(self._blocks, None)
        return None if block is None else block.borrowed()


def _merged(blocks: list[Block]) -> Iterator[Block]:
    """The blocks, with runs of `Rows` joined, and made into columns where they are regular."""
    for is_rows, run in itertools.groupby(blocks, lambda block: isinstance(block, Rows)):
        if not is_rows:
            yield from run
            continue
        rows = concatenate(list(run))
        for start in range(0, len(rows), _MIN_ROWS):
            piece = rows[start : start + _MIN_ROWS]
            # Large elements gain nothing as columns, and would be held twice on the way.
            yield (piece.nbytes < 1 << 20 and piece.as_columns()) or piece
