"""A map that works on several blocks at once, and may hand them on as they are ready."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline.data.block import Block, concatenate
from feedline.data.elements import Array
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import Journal
from feedline.engine.parallel import Parallel
from feedline.runtime.lookahead import RequestedLookahead, Task, TaskCursor

Runner = Callable[[Block, "range | Array"], Block]
"""Gives a map's results for the elements at some positions."""

UNORDERED = "unordered"


class Delivered(NamedTuple):
    """The elements of the input whose results have been handed on."""

    below: int
    spans: tuple[tuple[int, int], ...] = ()
    """And these, in order and with gaps before each."""

    def adding(self, start: int, stop: int) -> Delivered:
        merged = [[0, self.below]]
        for first, last in sorted([*self.spans, (start, stop)] if stop > start else self.spans):
            if first == merged[-1][1]:
                merged[-1][1] = last
            else:
                merged.append([first, last])
        return Delivered(merged[0][1], tuple((first, last) for first, last in merged[1:]))

    @classmethod
    def of(cls, position: int, state: State, stages: range) -> tuple[Delivered, State]:
        """What a state says if it is that of one of these maps, and the state of the input."""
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
        done: Delivered,
        stage: int,
        *,
        may_omit_calls: bool,
    ):
        """`stage` counts the maps up to this one. Those downstream hand its state on as theirs."""
        position = done.below + sum(stop - start for start, stop in done.spans)
        super().__init__(source, position=position, pure=False)
        self._input, self._run, self._stage = source, run, stage
        self._may_omit_calls = may_omit_calls
        self._work_ahead(context, parallel)
        self._done, self._passed_over = done, list(done.spans)
        self._journal: Journal[tuple[Delivered, int]] | None = None
        """For each block that was handed on: what was done before it, and where it came from."""
        if done.spans or not parallel.in_order:
            self._journal = Journal(position, (done, done.below), context.resources.take_state)

    def state(self, position: int) -> State:
        if self._journal is None:
            return self._input.state(position)
        first, (done, start) = self._journal.before(position)
        below, spans = done.adding(start, start + position - first)
        state = self._input.state(below)
        own = {UNORDERED: self._stage, "below": below, "done": list(map(list, spans))}
        return {**own, "input": state} if spans else state

    def cancel(self) -> None:
        self._stop()
        super().cancel()

    def _handing_on(self, start: int, block: Block) -> None:
        if self._journal is not None:
            self._journal.add(self.position, (self._done, start))
            self._done = self._done.adding(start, start + len(block))

    def _next_task(self, wanted: int) -> Task[Block] | None:
        source, spans = self._input, self._passed_over
        if spans and source.position == spans[0][0]:
            source.advance_to(spans.pop(0)[1])
        start = source.position
        if (
            block := source.read_at_most(min(wanted, spans[0][0] - start) if spans else wanted)
        ) is None:
            return None
        make = functools.partial(self._run, block, range(start, source.position))
        return Task(make, block.nbytes, start)

    def _skip(self, count: int) -> int:
        if self._may_omit_calls and self._journal is None and not self._lookahead:
            return self._input.skip(count)
        return super()._skip(count)

    def _release(self) -> None:
        self._stop()

    def _stop(self) -> None:
        run: Any = self._run
        run.cancelled = True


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
