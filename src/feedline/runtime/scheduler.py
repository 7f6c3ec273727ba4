"""Keeps a stage's threads, processes or Ray workers supplied with blocks."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

from feedline.base.arguments import AUTOTUNE
from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.engine.parallel import Parallel
from feedline.runtime.threads import Lane
from feedline.runtime.tuning import Climber, Sizer


class Piece(NamedTuple):
    """Some consecutive elements that are still to be made."""

    start: int
    make: Callable[[], Block | None]
    input_bytes: int = 0


def width_of(context: Context, parallel: Parallel, if_threads: int) -> int:
    if parallel.count != AUTOTUNE:
        return parallel.count
    if not parallel.is_remote:
        return if_threads
    from feedline.runtime.worker_pool import crew_of  # Pickling and processes are slow to import.

    return max(1, crew_of(context, parallel).cores // parallel.share)


class Scheduler:
    def __init__(self, context: Context, parallel: Parallel):
        self._context, self._parallel = context, parallel
        self._sizer = Sizer(context, parallel.executor)
        self._climber = None
        if parallel.count == AUTOTUNE and not parallel.is_remote:
            self._climber = Climber(context, parallel.home.threads)
        width = width_of(context, parallel, self._climber.width if self._climber else 1)
        self._lane: Lane[tuple[Piece, Block | None, float]] = Lane(context, width)

    @property
    def is_idle(self) -> bool:
        return not self._lane

    @property
    def width(self) -> int:
        return self._lane.width

    def next_result(self, next_piece: Callable[[int], Piece | None]) -> tuple[int, Block] | None:
        """A piece's start and elements. `next_piece` is told how many elements would suit."""
        lane = self._lane
        while True:
            while len(lane) < self._depth() and (piece := next_piece(self._sizer.size)):
                lane.submit(functools.partial(_timed, piece))
            if not lane:
                return None
            start = time.perf_counter()
            piece, block, seconds = lane.result(in_order=self._parallel.in_order)
            if block is not None:
                self._sizer.observe(block, seconds, piece.input_bytes)
                self._tune(len(block), time.perf_counter() - start)
                return piece.start, block

    def cancel(self) -> None:
        self._lane.cancel()

    def _depth(self) -> int:
        """With as many waiting as running, no worker is idle while the consumer is away."""
        sizer, width = self._sizer, self._lane.width
        least = 1 if self._parallel.count == AUTOTUNE else width
        if not sizer.row_bytes:
            return min(width, self._context.max_threads) if self._climber else width
        return max(least, min(2 * width, self._context.ram_budget // sizer.size // sizer.row_bytes))

    def _tune(self, count: int, waited: float) -> None:
        if (climber := self._climber) is not None:
            climber.observe(count, waited)
            self._lane.width, self._parallel.home.threads = climber.width, climber.settled


def _timed(piece: Piece) -> tuple[Piece, Block | None, float]:
    start = time.perf_counter()
    return piece, piece.make(), time.perf_counter() - start
