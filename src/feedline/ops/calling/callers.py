"""Runs a user's function on a block: by its traced program, or by calls where those are faster."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from feedline.base.errors import Failure
from feedline.base.halving import halving
from feedline.compiling.fusion import FusingEvaluator
from feedline.data.block import Block, Columns, Item, Rows, Selected, is_plain_data
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.engine.context import Context
from feedline.engine.draws import DrawPositions
from feedline.kernels.forks import fork_safe_lock
from feedline.ops.calling.plain_calls import PlainCalls
from feedline.ops.calling.user_function import FunctionNode
from feedline.tracing.composition import composed
from feedline.tracing.costs import WHOLE_BLOCK, Shape, costs_of, shape_of_block
from feedline.tracing.inspection.findings import Effect, Finding
from feedline.tracing.primitives.evaluator import Evaluator

IRREGULAR = Finding(Effect.UNKNOWN, "its elements hold objects, or differ in type")

_FEW_ROWS, _USUAL_ROWS = 8, 1024
_BLOCKS_BETWEEN_CHOICES = 63
"""Once calls have proved faster, this many blocks of that size get calls with no new estimate."""
_FEW_BAD_ROWS, _ROWS_PER_BAD_ROW = 4, 100
"""Beyond this many bad rows, and this rate of them, plain calls are cheaper than halving."""

_ONE_AT_A_TIME, _UNGUARDED = fork_safe_lock(), contextlib.nullcontext()
"""Lanes run on threads, where only the batch form of a tokenizer is sure to be safe."""


class _TryHalvesError(Exception):
    """The program can't take a block, but may take parts of it."""


class Caller:
    """Chooses, for each block, between a node's program and `PlainCalls`."""

    def __init__(self, node: FunctionNode, context: Context):
        self._node = node
        self.context = context
        self._analysis = node.analysis
        first, self._step = node.dealt or (0, 1)
        if first is None:
            first, context = context.lanes[-1].number, context.outside_lane()
        self._first = first
        self._stream = context.draw_keys(node.randomness)
        self._calls = PlainCalls(node, context)
        self.evaluator = _fusing(node.analysis.evaluator, context)
        self.has_traced = node.analysis.evaluator is not None
        """Whether the function has a program for elements like those of the last block."""
        self.has_batch_form = bool(self.evaluator and costs_of(self.evaluator).has_batch_form)
        """Whether that program calls something, such as a tokenizer, on many rows at once."""
        self._blocks_to_call = [0] * 64
        """How many more blocks go straight to plain calls, by the bit length of their size."""
        self._largest_block = 0
        self._may_give_up = False
        """Whether calls may stand in for the program that last raised."""

    @property
    def cancelled(self) -> bool:
        """Set from any thread, to stop between two calls."""
        return self._calls.cancelled

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._calls.cancelled = value

    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        """Lazily yield each element's outcome, which may be `DROPPED`."""
        if self._analysis.finding is None and not self.has_traced:
            items = itertools.chain.from_iterable(self._traced_on_first(iter(items)))
        if self._step > 1:
            positions = (self._first + self._step * position for position in positions)
        return self._calls.on_items(items, positions)

    def __call__(self, block: Block, positions: range | Array) -> Block:
        """A map's results for a block, as one block."""
        return concatenate(list(self.on_block(block, positions)))

    def on_block(self, block: Block, positions: range | Array) -> Iterable[Block]:
        """The outcomes for a block, in pieces."""
        if self._step > 1:
            positions = self._first + self._step * np.asarray(positions)
        return self._outcomes(block, positions)

    def _outcomes(self, block: Block, positions: range | Array) -> Iterable[Block]:
        """Run a block. If its program raises, halve it until the bad rows stand alone."""
        size = len(block).bit_length()
        if self._analysis.finding or self._blocks_to_call[size] > 0:
            self._blocks_to_call[size] -= 1
            return self._called(block, positions)
        if (pieces := self._attempt(block, positions)) is not None:
            return pieces
        whole = block.again() if type(block) is Selected else block
        bad_rows = 0

        def attempt(rows: slice) -> Iterable[Block]:
            if self._may_give_up and bad_rows >= max(_FEW_BAD_ROWS, rows.start / _ROWS_PER_BAD_ROW):
                if not self._node.pure:
                    self._blocks_to_call[size] = _BLOCKS_BETWEEN_CHOICES
                return self._called(whole[rows], positions[rows])
            is_part = rows.stop - rows.start < len(whole)
            if is_part and (pieces := self._attempt(whole[rows], positions[rows])) is not None:
                return pieces
            raise _TryHalvesError

        def call_alone(row: int, _: Exception) -> Iterable[Block]:
            nonlocal bad_rows
            bad_rows += 1
            return self._called(whole[row : row + 1], positions[row : row + 1])

        return itertools.chain.from_iterable(
            halving(len(whole), attempt, _TryHalvesError, call_alone)
        )

    def _attempt(self, block: Block, positions: range | Array) -> Iterable[Block] | None:
        """The outcomes, or `None` if the block should be tried in halves."""
        if self._sample_favours_calls(block):
            return self._called(block, positions)
        columns, evaluator = self._plan(block, len(block))
        if columns is None or evaluator is None:
            # If the elements are regular, a block that is not columns has failures to isolate.
            has_failures = columns is None and self._needs_program(block)
            return None if has_failures else self._called(block, positions)
        # Well over a block of intermediate values would fall out of the cache.
        if len(block) > 2 * self.context.block_rows(evaluator.scratch_bytes):
            return None
        in_place = self._node.replaces_elements and type(block) is Selected
        try:
            results = evaluator(columns, DrawPositions(self._stream, positions), in_place=in_place)
            outcomes = self._node.outcomes(columns, results)
        except Exception:
            is_needed = self._analysis.must_use_program(len(block))
            self._may_give_up = costs_of(evaluator).is_exact and not is_needed
            return None
        return () if outcomes is None else (outcomes,)

    def is_self_contained_on(self, block: Block) -> bool:
        """Whether calls on such elements have no effects. An object's methods could have any."""
        return self._analysis.conduct is not None and is_plain_data(block)

    def _called(self, block: Block, positions: range | Array) -> Iterable[Block]:
        with _ONE_AT_A_TIME if self.has_batch_form and self.context.lanes else _UNGUARDED:
            outcomes = self._calls.on_block(block, positions)
        if outcomes is None:
            return ()
        if self.evaluator is not None and self._node.pure:
            # The next blocks are cut to suit these results, as they would be after the program.
            self.evaluator.sizes.latest.grown_bytes = outcomes.nbytes // len(outcomes)
        return (outcomes,)

    def _needs_program(self, block: Block) -> bool:
        """Whether the rows of an irregular block have to be told apart, to run the program."""
        analysis, evaluator = self._analysis, self.evaluator
        if evaluator is None:
            return False
        if analysis.regular or analysis.must_use_program(len(block)):
            return True
        # How a row is rounded must not depend on its neighbours.
        is_exact = costs_of(evaluator).is_exact
        return not (is_exact or why_calling_is_faster(self._node, evaluator, WHOLE_BLOCK, False))

    def _sample_favours_calls(self, block: Block) -> bool:
        """Whether calls are faster, judged on a few rows, since making columns of all is slow.

        After a stage that works on demand, only exact programs run, so either choice is right.
        """
        if self._analysis.last_choice == "" or isinstance(block, Columns) or self._node.input.pure:
            return False
        if len(block) < 4 * _FEW_ROWS:
            return False
        columns, evaluator = self._plan(block[:_FEW_ROWS], len(block))
        return columns is not None and evaluator is None

    def _plan(self, block: Block, rows: int) -> tuple[Columns | None, Evaluator | None]:
        """The block as columns, and the program for so many `rows` like them.

        Each is `None` if it is not worth having.
        """
        analysis = self._analysis
        columns = block.as_columns()
        outcome = None if columns is None else analysis.outcome_for(columns)
        if columns is None or not isinstance(outcome, Evaluator):
            self.has_traced = analysis.evaluator is not None
            if not self.has_traced and not block.failures():
                analysis.last_finding = outcome if isinstance(outcome, Finding) else IRREGULAR
                self._blocks_to_call[rows.bit_length()] = _BLOCKS_BETWEEN_CHOICES
            return columns, None
        self.has_traced, analysis.last_finding = True, None
        evaluator = self.evaluator if outcome is analysis.evaluator else outcome
        assert evaluator is not None
        self.has_batch_form = costs_of(evaluator).has_batch_form
        shape = shape_of_block(columns, rows)
        reason = why_calling_is_faster(self._node, evaluator, shape, columns is not block)
        if rows >= self._largest_block:
            analysis.last_choice, self._largest_block = reason or "", rows
        if reason is None or analysis.must_use_program(rows):
            return columns, evaluator if analysis.may_use_program(rows) else None
        if not self._node.pure:
            self._blocks_to_call[rows.bit_length()] = _BLOCKS_BETWEEN_CHOICES
        return columns, None

    def _traced_on_first(self, items: Iterator[Item]) -> Iterator[Iterable[Item]]:
        """The items, with the function traced on the first, so that a trace's errors are raised."""
        for item in items:
            if type(item[0]) is not Failure and (columns := Rows([item[0]]).as_columns()):
                self._analysis.outcome_for(columns)
            yield from ([item], items)


class FusedCaller(Caller):
    """Runs the programs of adjacent maps as one. The fallback runs each map in turn."""

    def __init__(self, nodes: Sequence[FunctionNode], context: Context):
        super().__init__(nodes[-1], context)
        self._callers = [Caller(node, context) for node in nodes]
        self._analysis = nodes[0].analysis
        stages = [(x.evaluator.program, x._stream) for x in self._callers if x.evaluator]
        self.evaluator = _fusing(Evaluator(composed(stages)), context)

    def _plan(self, block: Block, rows: int) -> tuple[Columns | None, Evaluator | None]:
        """The composed program, unless a map would rather be called. Each then makes its choice."""
        columns, evaluator = self._callers[0]._plan(block, rows)
        if columns is None or evaluator is not self._callers[0].evaluator:
            return columns, None
        assert self.evaluator is not None
        # A map that rounds in its own way has to make the same choice, fused or not.
        inexact = (
            x.evaluator for x in self._callers if x.evaluator and not costs_of(x.evaluator).is_exact
        )
        node, shape = self._node, shape_of_block(columns, rows)
        if any(why_calling_is_faster(node, x, shape, False) for x in (self.evaluator, *inexact)):
            return columns, None
        for caller in self._callers:
            caller._analysis.last_choice = ""
        return columns, self.evaluator

    def _called(self, block: Block, positions: range | Array) -> Iterable[Block]:
        for caller in self._callers:
            block = concatenate(list(caller._outcomes(block, positions)))
        assert self.evaluator is not None
        self.evaluator.sizes.latest.grown_bytes = block.nbytes // len(block)
        return [block]


def why_calling_is_faster(
    node: FunctionNode, evaluator: Evaluator, shape: Shape, from_rows: bool
) -> str | None:
    """Why plain calls beat the program on a block of this shape, or `None` if they don't."""
    costs = costs_of(evaluator)
    if not (costs.is_exact or node.input.pure):
        # Such a stage calls its function whenever it is asked for single elements.
        return "its input comes on demand, and its program may round differently"
    if node.insists_on_program:
        return None
    if not costs.is_exact:  # The results must not depend on the blocks, so neither may the choice.
        shape, from_rows = WHOLE_BLOCK, False
    elif node.pure and (node.analysis.regular or shape.rows >= _FEW_ROWS):
        # A short dataset, or the end of a long one, runs as the rest would.
        shape = shape._replace(rows=max(shape.rows, _USUAL_ROWS))
    return costs.why_calling_is_faster(shape, from_rows=from_rows, checks=node.analysis.check_size)


def _fusing(evaluator: Evaluator | None, context: Context) -> Evaluator | None:
    if evaluator is None or context.options.optimize is False:
        return evaluator
    evaluator.fusing = evaluator.fusing or FusingEvaluator(evaluator)
    return evaluator.fusing
