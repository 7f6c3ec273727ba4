"""Interleaves datasets whose lengths a traced function gives, without opening any of them.

Time counts turns: time t is the turn of slot t % cycle_length. A dataset takes the first slot to
come free, and keeps it for one turn more than it has full turns of elements. So the time of every
element follows from the lengths, and the elements of many turns are gathered at once.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import Failure
from feedline.base.halving import halving
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array, Element
from feedline.data.joining import concatenate
from feedline.data.ragged import ranges, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, ended_early, fields_of
from feedline.engine.index_maps import ENDLESS
from feedline.engine.node import Node
from feedline.engine.replay import Replaying
from feedline.ops.combining.interleave import START, Interleaving
from feedline.tracing.analysis import Analysis
from feedline.tracing.ir.program import UntraceableError
from feedline.tracing.primitives.evaluator import Evaluator

MAX_BLOCK_LENGTH = 4096
"""The longest turn that this code path takes, since a block holds at least one whole turn."""


class _Piece(NamedTuple):
    """The datasets made of consecutive elements of the input, from position `first` on."""

    first: int
    lengths: Array
    gather: Callable[[Array, Array], Block]
    row_bytes: int


class _Schedule(NamedTuple):
    """The datasets that hold a slot at `time`, with the time at which each started."""

    time: int
    consumed: int
    sources: Array
    """The position in the input of each dataset that has a slot, in order."""
    starts: Array
    lengths: Array


class TracedInterleaveCursor(Replaying[_Schedule], Cursor):
    def __init__(
        self,
        node: Interleaving,
        analysis: Analysis,
        call: Callable[[Context, Element], tuple[Node, Context] | Failure],
        context: Context,
        state: State,
    ):
        state = fields_of(state) or START
        slots = sorted((slot["source"], i) for i, slot in enumerate(state["slots"]) if slot)
        oldest = slots[0][0] if slots else state["consumed"]
        self._input = node.input.open(context, oldest, state["input"])
        super().__init__(self._input, position=state["start"], pure=True)
        self._node = node
        self._analysis = analysis
        self._call = call
        self._context = context
        self._cycle = node.cycle_length
        self._run = node.block_length if self._cycle > 1 else 1
        self._upcoming: Iterator[_Piece] = iter(())
        self._pieces: deque[_Piece] = deque()
        self._ready: Iterator[Block] = iter(())
        try:
            self._now = self._restored(state, slots)
        except BaseException:
            self.close()
            raise
        self._start_marking(self.position, self._now)

    def _state_from(self, start: int, now: _Schedule, position: int) -> State:
        slots: list[State] = [None] * self._cycle
        arrays = now.sources, now.starts, self._given(now, now.time)
        for source, time, count in zip(*(array.tolist() for array in arrays), strict=True):
            slots[time % self._cycle] = {"source": source, "position": count}
        input_state = self._input.state(int(now.sources.min(initial=now.consumed)))
        own = {"turn": now.time % self._cycle, "consumed": now.consumed, "input": input_state}
        return START | {"start": start, "slots": slots} | own

    def _restored(self, state: dict[str, Any], slots: list[tuple[int, int]]) -> _Schedule:
        """The schedule at the start of the turn in which the state was saved."""
        time, taken = state["turn"], state["taken"] if self._cycle > 1 else 0
        self.position -= taken
        starts, lengths = [], []
        for source, slot in slots:
            self._input.advance_to(max(source, self._input.position))
            if (piece := self._piece_of(source)) is None:
                raise ended_early(source + 1, source)
            given = state["slots"][slot]["position"] - taken * (slot == time)
            starts.append(time + (slot - time) % self._cycle - given // self._run * self._cycle)
            lengths.append(piece.lengths[source - piece.first])
        self._input.advance_to(max(state["consumed"], self._input.position))
        arrays = ([source for source, _ in slots], starts, lengths)
        return _Schedule(time, state["consumed"], *(np.array(x, np.int64) for x in arrays))

    def _produce(self, wanted: int) -> Block | None:
        while (block := next(self._ready, None)) is None:
            self._check_cancelled()
            self.mark(self.position, self._now)
            piece = self._piece_of(self._now.consumed)
            if piece is None and not len(self._now.sources):
                return None
            self._ready = self._advance(piece, wanted)
        return block

    def _advance(self, piece: _Piece | None, wanted: int) -> Iterator[Block]:
        """Move on by a block's worth of turns, or until the piece has no dataset left to start."""
        row_bytes = max(each.row_bytes for each in self._pieces)
        stop = self._now.time + max(1, self._context.block_rows(row_bytes, wanted) // self._run)
        now, stop = (self._now, stop) if piece is None else self._admit(piece, stop)

        before = self._given(now, now.time)
        counts = self._given(now, stop) - before
        owners, indices = np.repeat(np.arange(len(counts)), counts), ranges(before, counts)
        sources = now.sources[owners]
        cuts = np.searchsorted(sources, [each.first for each in self._pieces][1:]).tolist()
        spans = itertools.pairwise([0, *cuts, len(sources)])
        parts = [
            each.gather(sources[a:b] - each.first, indices[a:b])
            for each, (a, b) in zip(self._pieces, spans, strict=True)
            if a < b
        ]

        going = self._free_at(now.starts, now.lengths) - self._cycle >= stop
        self._now = _Schedule(stop, now.consumed, *(array[going] for array in now[2:]))
        needed = np.append(self._now.sources, now.consumed)
        self._pieces = deque(
            p for p in self._pieces if (p.first <= needed[needed < p.first + len(p.lengths)]).any()
        )
        if self._cycle > 1 and parts:
            times = now.starts[owners] + indices // self._run * self._cycle
            parts = [concatenate(parts).take(np.argsort(times, kind="stable"))]
        return itertools.chain.from_iterable(map(self._regular_runs, parts))

    def _admit(self, piece: _Piece, stop: int) -> tuple[_Schedule, int]:
        """Give slots to the datasets that start before `stop`.

        Returns the new schedule and `stop`, which is brought forward if the piece runs out first.
        """
        now, cycle = self._now, self._cycle
        waiting = piece.lengths[now.consumed - piece.first :][: stop - now.time]
        free = now.time + (np.arange(cycle) - now.time) % cycle
        free[now.starts % cycle] = self._free_at(now.starts, now.lengths)
        stays = np.minimum(self._free_at(0, waiting), stop - now.time)
        if cycle == 1:
            times = free[0] + splits_of(stays)
        else:
            heap = sorted(free.tolist())
            starts = [heapq.heapreplace(heap, heap[0] + n) for n in stays.tolist()]
            times = np.array([*starts, heap[0]])
        count = int(np.searchsorted(times[:-1], stop))
        new = np.arange(count) + now.consumed, times[:count], waiting[:count]
        arrays = map(np.concatenate, zip(now[2:], new, strict=True))
        return _Schedule(now.time, now.consumed + count, *arrays), min(stop, int(times[count]))

    def _free_at(self, starts: Array | int, lengths: Array) -> Array:
        turns = np.minimum(lengths // self._run, (1 << 61) // self._cycle) + 1
        times: Array = starts + turns * self._cycle
        return times

    def _given(self, now: _Schedule, time: int) -> Array:
        """How many elements each dataset has given before a time."""
        turns = np.maximum(0, -((now.starts - time) // self._cycle))
        counts: Array = np.minimum(now.lengths, turns * self._run)
        return counts

    def _piece_of(self, source: int) -> _Piece | None:
        while not self._pieces or source >= self._pieces[-1].first + len(self._pieces[-1].lengths):
            if (piece := next(self._upcoming, None)) is not None:
                self._pieces.append(piece)
                continue
            assert self._analysis.evaluator is not None
            rows = self._context.block_rows(self._analysis.evaluator.row_bytes)
            if (block := self._input.read_at_most(min(rows, self._input.peek()))) is None:
                return None
            self._upcoming = self._pieces_of(block, self._input.position - len(block))
        return self._pieces[-1]

    def _pieces_of(self, block: Block, first: int) -> Iterator[_Piece]:
        """Halving isolates the elements that the program fails on. They go to the function."""
        return halving(
            len(block),
            lambda rows: self._traced(block[rows], first + rows.start),
            Exception,
            lambda row, _: self._called(block[row : row + 1], first + row),
        )

    def _traced(self, block: Block, first: int) -> _Piece:
        columns, count = block.as_columns(), len(block)
        is_current = self._analysis.may_use_program(count)
        evaluator = columns and is_current and self._analysis.outcome_for(columns)
        if not (columns and isinstance(evaluator, Evaluator)):
            raise UntraceableError("its elements have no program")
        results: Any = evaluator(columns)
        datasets = results.structure.build(results.columns)
        lengths = np.minimum(datasets.lengths(count), ENDLESS)
        longest = lengths.argmax(keepdims=True)
        size = datasets.gather(count, longest, longest * 0).nbytes if lengths.any() else 0
        return _Piece(first, lengths, lambda *pairs: datasets.gather(count, *pairs), size)

    def _called(self, block: Block, first: int) -> _Piece:
        (element,) = block.elements()
        if type(element) is Failure:
            lost = Rows([element.as_loss()])
            return _Piece(first, np.ones(1, np.int64), lambda *_: lost, 0)
        if isinstance(inner := self._call(self._context.within(first), element), Failure):
            return self._called(Rows([inner]), first)
        plan, context = inner
        cursor: Cursor = plan.open(context)

        def gather(_: Array, indices: Array) -> Block:
            found = cursor.advance_to(int(indices[0])).read_exactly(len(indices))
            assert found is not None
            return found

        length = plan.cardinality if 0 <= plan.cardinality < ENDLESS else ENDLESS
        return _Piece(first, np.array([length]), gather, block.nbytes)

    def _regular_runs(self, block: Block) -> Iterator[Block]:
        """Split a block into plain arrays, where a leaf is ragged only as a short batch is."""
        specs = nest.flatten(self._node.spec)[0]
        uneven = {
            index: source.lengths
            for index, source in enumerate(block.columns if isinstance(block, Columns) else ())
            if isinstance(source, RaggedColumn) and specs[index].ragged_rank is None
        }
        if not uneven or not isinstance(block, Columns):
            yield block
            return
        changes = np.flatnonzero(np.diff(list(uneven.values())).any(axis=0)) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), len(block)]):
            run = block[start:stop]
            columns = [
                column.grouped(c.values, len(run), int(uneven[i][start]))
                if isinstance(c, RaggedColumn) and i in uneven
                else c
                for i, c in enumerate(run.columns)
            ]
            yield Columns(run.structure, columns, len(run), run.origins)

    def _release(self) -> None:
        self._upcoming, self._ready = iter(()), iter(())
        self._pieces.clear()
