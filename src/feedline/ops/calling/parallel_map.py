"""A map that works on several blocks at once, and may hand them on out of order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.data.block import Block
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import Journal
from feedline.engine.parallel import Parallel
from feedline.runtime.lookahead import RequestedLookahead, Task, TaskCursor

Runner = Callable[[Block, "range | Array"], Block]
"""Gives a map's results for the elements at some positions."""

UNORDERED = "unordered"


class DeliveredRanges(NamedTuple):
    """The input positions whose results have been handed on: all before `below`, and `spans`."""

    below: int
    spans: tuple[tuple[int, int], ...] = ()
    """Sorted `(start, stop)` pairs, with a gap before each."""

    def adding(self, start: int, stop: int) -> DeliveredRanges:
        merged = [[0, self.below]]
        for first, last in sorted([*self.spans, (start, stop)] if stop > start else self.spans):
            if first == merged[-1][1]:
                merged[-1][1] = last
            else:
                merged.append([first, last])
        return DeliveredRanges(merged[0][1], tuple((first, last) for first, last in merged[1:]))

    @classmethod
    def of(cls, position: int, state: State, stages: range) -> tuple[DeliveredRanges, State]:
        """Split a state into the delivered ranges of the maps in `stages`, and their input's."""
        if not (isinstance(state, dict) and state.get(UNORDERED) in stages):
            return cls(position), state
        return cls(state["below"], tuple(map(tuple, state["done"]))), state["input"]


class ParallelMapCursor(TaskCursor):
    def __init__(
        self,
        source: Cursor,
        run: Runner,
        context: Context,
        parallel: Parallel,
        done: DeliveredRanges,
        stage: int,
        *,
        may_omit_calls: bool,
    ):
        """`stage` numbers this map, to tell its state from one that an earlier map saved."""
        position = done.below + sum(stop - start for start, stop in done.spans)
        super().__init__(source, position=position, pure=False)
        self._input, self._run, self._map_number = source, run, stage
        self._may_omit_calls = may_omit_calls
        self._work_ahead(context, parallel)
        self._done, self._spans_to_skip = done, list(done.spans)
        self._journal: Journal[tuple[DeliveredRanges, int]] | None = None
        """For each block handed on: the ranges delivered before it, and its input position."""
        if done.spans or not parallel.in_order:
            self._journal = Journal(position, (done, done.below), context.resources.take_state)

    def state(self, position: int) -> State:
        if self._journal is None:
            return self._input.state(position)
        first, (done, start) = self._journal.before(position)
        below, spans = done.adding(start, start + position - first)
        state = self._input.state(below)
        own = {UNORDERED: self._map_number, "below": below, "done": list(map(list, spans))}
        return {**own, "input": state} if spans else state

    def cancel(self) -> None:
        self._release()
        super().cancel()

    def _handing_on(self, start: int, block: Block) -> None:
        if self._journal is not None:
            self._journal.add(self.position, (self._done, start))
            self._done = self._done.adding(start, start + len(block))

    def _next_task(self, wanted: int) -> Task[Block] | None:
        source, spans = self._input, self._spans_to_skip
        if spans and source.position == spans[0][0]:
            source.advance_to(spans.pop(0)[1])
        start = source.position
        count = min(wanted, spans[0][0] - start) if spans else wanted
        if (block := source.read_at_most(count)) is None:
            return None
        make = functools.partial(self._run, block, range(start, source.position))
        return Task(make, block.nbytes, start)

    def _skip(self, count: int) -> int:
        if self._may_omit_calls and self._journal is None and not self._lookahead.pending:
            return self._input.skip(count)
        return super()._skip(count)

    def _release(self) -> None:
        run: Any = self._run
        run.cancelled = True  # A `Caller` checks this between elements.


def in_parallel(run: Runner, context: Context, parallel: Parallel) -> Runner:
    """A runner that shares each block out among the stage's workers."""
    lookahead = RequestedLookahead(context, parallel)

    def run_all(block: Block, positions: range | Array) -> Block:
        start = 0

        def next_task(size: int) -> Task[Block] | None:
            nonlocal start
            if start >= len(block):
                return None
            rows = slice(start, start := start + min(size, -(-len(block) // lookahead.width)))
            return Task(functools.partial(run, block[rows], positions[rows]))

        return concatenate(lookahead.all_results(next_task))

    return run_all
