"""How a rank takes its slices: from finished batches or, better, before their rows are mapped."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError, first_failure, is_loss
from feedline.data.block import Block, Rows, concatenate
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, passed_over, places_of_losses
from feedline.ops.batching.batch import ENDED, Batch
from feedline.ranks.deferred import Bundle, Call, resolved
from feedline.ranks.for_rank import DROPPED, ForRank, size_of, unshareable
from feedline.runtime.lookahead import Task, Workers


def _own_batches(
    node: ForRank,
    batch: Batch,
    block: Block,
    size: int,
    first: int,
    rows: range,
    maps: Sequence[Call] = (),
) -> Block:
    """From the postponed rows of some global batches, of which `first` is the first's position."""
    count = len(block) // size
    if block.failures() and count > 1:
        parts = enumerate((block[x : x + size] for x in range(0, len(block), size)), first)
        return concatenate([_own_batches(node, batch, x, size, i, rows) for i, x in parts])
    if (failure := first_failure(block.failures())) is not None:
        return Rows([failure])
    # A rank that gets no row still needs one, for the form of its batch.
    needed = np.array(rows or [0])
    own = block.take((np.arange(count)[:, None] * size + needed).reshape(-1))
    batches = batch.assemble(resolved(own), len(needed), first)
    for run, position in maps:
        batches = run(batches, range(position, position + 1))
    if rows and node.remainder != "pad":
        return batches
    cut = functools.partial(node.cut, rows=range(len(rows)), size=size)
    return Rows([x if type(x) is Failure else cut(x) for x in batches.elements()])


def _rows_of(node: ForRank, block: Block, size: int) -> range | None:
    """A batch that has failed already is not dropped, so that its error is seen."""
    return (
        range(0)
        if size % node.world_size and len(block) == size and block.failures()
        else node.rows_of(size)
    )


class SlicingCursor(Cursor):
    def __init__(self, node: ForRank, source: Cursor, context: Context, position: int):
        super().__init__(source, position=position, pure=source.pure and node.pure)
        self._workers: Workers[Block] = Workers(context)
        self._position_ahead, self._first_size = position, 0
        self._node, self._input = node, source
        self._dropped_before = source.position - position
        self._drops: list[int] = []
        """For each batch that it has dropped, the position of the next that it did not."""
        self._loss: Failure | None = None
        """The latest task's batch, if that is a failure that truncates the data."""

    def state(self, position: int) -> State:
        dropped = self._dropped_before + bisect.bisect_left(self._drops, position)
        state = self._input.state(position + dropped)
        return {DROPPED: dropped, "input": state} if dropped else state

    def _produce(self, wanted: int) -> Block | None:
        return self._workers.next_result(self._next_task)

    def _skip(self, count: int) -> int:
        if self._position_ahead != self.position:
            return super()._skip(count)
        if self._node.drops_only_the_last:
            skipped = self._input.skip(count)
            self._position_ahead += skipped
            return skipped
        if (task := self._next_task()) is not None and self._loss is not None:
            passed_over(self._loss)
        return int(task is not None)

    def _next_task(self) -> Task[Block] | None:
        while (block := self._input.pull(1)) is not None:
            if (task := self._task_for(*block.elements())) is not None:
                self._position_ahead += 1
                return task
            self._drops.append(self._position_ahead)
        return None

    def _task_for(self, batch: Element) -> Task[Block] | None:
        node, self._loss = self._node, batch if is_loss(batch) else None
        if isinstance(batch, Bundle):
            if (rows := _rows_of(node, batch.rows, size := len(batch.rows))) is None:
                return None
            where = batch.batch, batch.rows, size, batch.position, rows, batch.maps
            return Task(functools.partial(_own_batches, node, *where), len(rows) * (node.work or 0))
        try:
            is_whole = type(batch) is Failure or node.is_whole
            own = batch if is_whole else self._sliced(batch)
        except InvalidArgumentError as error:
            own = Failure(error, f"In {node}, which takes batches.")
        return None if own is None else Task(lambda: Rows([own]), 0)

    def _sliced(self, batch: Element) -> Element:
        node, size = self._node, size_of(batch)
        if size == self._first_size and not self._position_ahead:  # So it is the full size.
            raise unshareable([size], node.world_size)
        self._first_size = self._first_size or size
        return None if (rows := node.rows_of(size)) is None else node.cut(batch, rows, size)

    def _release(self) -> None:
        self._workers.close()


class EarlyCursor(Cursor):
    """Takes its rows before they are mapped and stacked. Only the last batch can be dropped."""

    def __init__(self, node: ForRank, batch: Batch, rows: Cursor, context: Context, position: int):
        super().__init__(rows, position=position, pure=node.pure)
        self._node, self._batch, self._input, self._context = node, batch, rows, context
        self._row_bytes = (node.work or 0) * self.pure
        self._workers: Workers[Block] = Workers(context)

    def state(self, position: int) -> State:
        consumed = position * self._batch.size
        return ENDED if consumed > self._input.position else self._input.state(consumed)

    def _produce(self, wanted: int) -> Block | None:
        return self._workers.next_result(lambda: self._task_for(self._next_rows(wanted)))

    def _next_rows(self, wanted: int) -> Block | None:
        """The rows of one or more global batches."""
        size, source = self._batch.size, self._input
        count = source.peek(size) // size if source.pure else 0
        share = self._row_bytes * size // self._node.world_size
        most = self._context.block_rows(share) if self.pure else wanted
        return source.collect(size * max(1, min(count, most)))

    def _task_for(self, block: Block | None) -> Task[Block] | None:
        if block is None:
            return None
        node, size = self._node, self._batch.size
        first = (self._input.position - len(block)) // size
        if len(block) < size and self._batch.drop_remainder:
            last: Any = self._batch.dropped(resolved(block))
            return None if last is None else Task(lambda: last, 0)
        size = min(size, len(block))
        if (rows := _rows_of(node, block, size)) is None:
            return None
        make = functools.partial(_own_batches, node, self._batch, block, size, first, rows)
        return Task(make, len(block) // node.world_size * self._row_bytes)

    def _skip(self, count: int) -> int:
        size, source = self._batch.size, self._input
        if self.pure or source.position != self.position * size:
            return super()._skip(count)
        block = self._next_rows(count)
        if block is None or (task := self._task_for(block)) is None:
            return 0
        if places_of_losses(block):
            self._pending, self._taken = task.run(), 0
            return self._skip_pending(count)
        return -(-source.position // size) - self.position

    def _release(self) -> None:
        self._workers.close()
