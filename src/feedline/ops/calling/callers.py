"""Runs a user's function on a block: by its traced program, or as a fallback on each element."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Cancelled, Failure
from feedline.base.halving import halving
from feedline.compiling.fusion import FusingEvaluator
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows, Selected, concatenate, is_plain_data
from feedline.data.columnar import columnar
from feedline.data.components import spread_type
from feedline.data.elements import Array, Element, preview
from feedline.data.origins import NO_ORIGIN, describe_origin
from feedline.data.unconverted import Unconverted
from feedline.engine.context import Context
from feedline.engine.draws import BlockDrawCounter, DrawCounter, DrawPositions, current_counter
from feedline.ops.calling.user_function import FunctionNode
from feedline.tracing.composition import composed
from feedline.tracing.conduct import Conduct
from feedline.tracing.costs import Shape, costs_of, shape_of_block
from feedline.tracing.inspection.findings import Effect, Finding
from feedline.tracing.primitives.evaluator import Evaluator

KEPT, DROPPED = object(), object()
_IRREGULAR = Finding(Effect.UNKNOWN, "its elements hold objects, or differ in type")

_WHOLE_BLOCK, _ONE_BATCH = Shape(rows=4096), Shape(rows=64)
_BLOCKS_BETWEEN_CHOICES = 15
"""Once calling has proved faster, this many blocks are not even made into columns."""
_MIN_SAMPLE = 16
"""A smaller block says nothing about the blocks that follow it."""


class _TryHalvesError(Exception):
    """The program can't take a block, but may take parts of it."""


class Caller:
    """Runs a node's function. An element on which the function raises becomes a `Failure`."""

    def __init__(self, node: FunctionNode, context: Context):
        self._node = node
        self.context = context
        self._analysis = node.analysis
        self._stream = context.draw_keys(node.randomness)
        self.evaluator = _fusing(node.analysis.evaluator, context)
        self.cancelled = False
        self.has_traced = node.analysis.evaluator is not None
        """Whether the function has a program for elements like those of the last block."""
        self._blocks_to_call = 0
        self._spreads, self._runs_ahead = spread_type(node.function) is tuple, node.pure

    @cached_property
    def _conduct(self) -> Conduct | None:
        """`None` unless results may wait unconverted until the whole block has been called."""
        node, conduct = self._node, self._analysis.conduct
        # A predicate hands on the very element that it may have changed.
        is_simple = conduct is not None and (node.replaces_elements or not conduct.changes_argument)
        return conduct if is_simple and node.by_position(self.context) is None else None

    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        """Lazily yield each element's outcome, which may be `DROPPED`."""
        function, convert = self._node.function, self._node.conversion
        spread, by_position = spread_type(function), self._node.by_position(self.context)
        counter = DrawCounter(self._stream)
        enter, leave = current_counter.set, current_counter.reset
        if self._analysis.finding is None and not self.has_traced:
            items = self._traced_on_first(items)
        for (element, origin), position in zip(items, positions, strict=False):
            if self.cancelled:
                raise Cancelled
            kind, counter.position, token = type(element), position, enter(counter)
            try:
                if kind is Failure:
                    outcome = element
                elif by_position:
                    outcome = convert(by_position(element, position))
                else:
                    outcome = convert(function(*element) if kind is spread else function(element))
            except Exception as error:
                note = note_on(self._node, position, origin, self._as_read(element))
                outcome = Failure(error, note)
            finally:
                leave(token)
            yield element if outcome is KEPT else outcome, origin

    def __call__(self, block: Block, positions: range | Array) -> Block:
        """A map's results for a block, as one block."""
        return concatenate(list(self.on_block(block, positions)))

    def on_block(self, block: Block, positions: range | Array) -> Iterable[Block]:
        """The outcomes for a block, in pieces. Halving isolates the elements that raise."""
        if self._analysis.finding or self._blocks_to_call:
            self._blocks_to_call = max(0, self._blocks_to_call - 1)
            return self._called(block, positions)

        def attempt(rows: slice) -> Iterable[Block]:
            nonlocal block
            part = block if rows.stop - rows.start == len(block) else block[rows]
            columns, evaluator = self._plan(part)
            # Well over a block of intermediate values would fall out of the cache.
            most = 2 * self.context.block_rows(evaluator.scratch_bytes) if evaluator else 0
            if columns and evaluator and len(part) <= most:
                in_place = self._node.replaces_elements and isinstance(part, Selected)
                try:
                    results = evaluator(
                        columns, DrawPositions(self._stream, positions[rows]), in_place=in_place
                    )
                    outcomes = self._node.outcomes(columns, results)
                    return () if outcomes is None else (outcomes,)
                except Exception:
                    if isinstance(part, Selected):
                        block = part = part.again()
            # If the elements are regular, a block that is not columns has failures to isolate.
            if len(part) > 1 and (evaluator or (columns is None and self._needs_program(part))):
                raise _TryHalvesError
            return self._called(part, positions[rows])

        # A single element falls back to the function itself, so halving never reports a bad row.
        pieces = halving(len(block), attempt, _TryHalvesError, lambda *_: ())
        return itertools.chain.from_iterable(pieces)

    def is_self_contained_on(self, block: Block) -> bool:
        """Whether calls on such elements have no effects. An object's methods could have any."""
        return self._analysis.conduct is not None and is_plain_data(block)

    def _called(self, block: Block, positions: range | Array) -> Iterable[Block]:
        """The outcomes that the function itself gives, as columns if they are regular."""
        node, conduct = self._node, self._conduct
        if conduct is None or not is_plain_data(block):
            return self._one_by_one(block, positions)
        elements = block.elements() if conduct.changes_argument else block.lent(conduct.keys)
        if type(block) is Unconverted and block.has_failed:
            return self._one_by_one(block, positions)
        results = self._results(elements, positions)
        if (found := columnar(results)) is not None:
            columns = Columns(*found, len(results), block.origins)
            if node.needs_no_conversion(columns):
                if self._runs_ahead:
                    self._observe(columns)
                outcomes = node.outcomes(block, columns)
                return () if outcomes is None else (outcomes,)
        return self._converted(block, results, positions)

    def _one_by_one(self, block: Block, positions: range | Array) -> list[Block]:
        """Each result is copied before the next call, which may reuse it."""
        kept = [x for x in self.on_items(block.items(), positions) if x[0] is not DROPPED]
        return [self._observe(Rows.of(kept))] if kept else []

    def _results(self, elements: Iterable[Any], positions: range | Array) -> list[Any]:
        """The tight loop: each call's own result, or else its exception."""
        function, results = self._node.function, list[Any]()
        spreads = self._spreads
        token = current_counter.set(BlockDrawCounter(self._stream, positions, results))
        try:
            for element in elements:
                if self.cancelled:
                    raise Cancelled
                try:
                    if spreads and type(element) is tuple:
                        results.append(function(*element))
                    else:
                        results.append(function(element))
                except Exception as error:
                    results.append(_Raised(error))
        finally:
            current_counter.reset(token)
        return results

    def _converted(self, block: Block, results: list[Any], positions: range | Array) -> list[Block]:
        """The slow way from results to outcomes, for those that are irregular or have failed."""
        convert, outcomes = self._node.conversion, []
        for index, result in enumerate(results):
            try:
                outcome = result if type(result) is _Raised else convert(result)
            except Exception as error:
                outcome = _Raised(error)
            if type(outcome) is _Raised:
                ((element, origin),) = block[index : index + 1].items()
                note = note_on(self._node, positions[index], origin, self._as_read(element))
                outcome = Failure(outcome.error, note)
            elif outcome is KEPT:
                (outcome,) = block[index : index + 1].elements()
            outcomes.append(outcome)
        rows: Block = Rows(outcomes, block.origins)
        if not self._node.replaces_elements:
            rows = rows.take(np.flatnonzero([outcome is not DROPPED for outcome in outcomes]))
        return [self._observe(rows)] if len(rows) else []

    def _observe(self, results: Block) -> Block:
        """Have the next blocks cut to suit these results, as running the program would."""
        if self.evaluator is not None:
            self.evaluator.sizes.observed = results.nbytes // len(results)
        return results

    def _needs_program(self, block: Block) -> bool:
        """Whether the rows of an irregular block have to be told apart, to run the program."""
        analysis = self._analysis
        return self.evaluator is not None and (
            analysis.regular or analysis.must_use_program(len(block))
        )

    def _plan(self, block: Block) -> tuple[Columns | None, Evaluator | None]:
        """The block as columns, and the program for them. Each is `None` if not worth having."""
        analysis, is_sample = self._analysis, len(block) >= _MIN_SAMPLE
        columns = block.as_columns()
        outcome = None if columns is None else analysis.outcome_for(columns)
        if columns is None or not isinstance(outcome, Evaluator):
            self.has_traced = analysis.evaluator is not None
            if not self.has_traced and not block.failures():
                analysis.last_finding = outcome if isinstance(outcome, Finding) else _IRREGULAR
                self._blocks_to_call = _BLOCKS_BETWEEN_CHOICES * is_sample
            return columns, None
        self.has_traced, analysis.last_finding = True, None
        evaluator = self.evaluator if outcome is analysis.evaluator else outcome
        assert evaluator is not None
        reason = self._why_call(evaluator, columns, from_rows=columns is not block)
        if is_sample or analysis.last_choice is None:
            analysis.last_choice = reason or ""
        if reason is None or analysis.must_use_program(len(block)):
            return columns, evaluator if analysis.may_use_program(len(block)) else None
        if columns is not block and not self._node.pure:
            self._blocks_to_call = _BLOCKS_BETWEEN_CHOICES * is_sample
        return columns, None

    def _why_call(self, evaluator: Evaluator, block: Columns, *, from_rows: bool) -> str | None:
        """Why the function is faster on this block than its program, or `None` if it is not."""
        costs, checks = costs_of(evaluator), self._analysis.check_size
        if costs.is_exact:
            shape = shape_of_block(block.source if type(block) is Selected else block)
            return costs.why_calling_is_faster(
                shape._replace(rows=len(block)), from_rows=from_rows, checks=checks
            )
        # The results must not depend on the blocks, and so neither may the choice.
        return costs.why_calling_is_faster(
            _WHOLE_BLOCK if self._node.pure else _ONE_BATCH, checks=checks
        )

    def _traced_on_first(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items. What a trace finds wrong with the function is an error per element too."""
        items = iter(items)
        for item in items:
            if type(item[0]) is not Failure and (columns := Rows([item[0]]).as_columns()):
                self._analysis.outcome_for(columns)
            return itertools.chain([item], items)
        return items

    def _as_read(self, element: Element) -> Element:
        """An element for an error note, with `...` for unread leaves, which may be unparsed."""
        evaluator = self._analysis.evaluator
        leaves, structure = nest.flatten(element)
        if evaluator is None or len(leaves) != len(evaluator.program.inputs):
            return element
        read = evaluator.program.reads(frozenset())
        return structure.build(leaf if i in read else ... for i, leaf in enumerate(leaves))


class FusedCaller(Caller):
    """Runs the programs of adjacent maps as one. The fallback runs each map in turn."""

    def __init__(self, nodes: Sequence[FunctionNode], context: Context):
        super().__init__(nodes[-1], context)
        self._callers = [Caller(node, context) for node in nodes]
        self._analysis = nodes[0].analysis
        stages = [(x.evaluator.program, x._stream) for x in self._callers if x.evaluator]
        self.evaluator = _fusing(Evaluator(composed(stages)), context)

    def _plan(self, block: Block) -> tuple[Columns | None, Evaluator | None]:
        """The composed program, unless a map would rather be called. Each then makes its choice."""
        columns, evaluator = self._callers[0]._plan(block)
        if columns is None or evaluator is not self._callers[0].evaluator:
            return columns, None
        assert self.evaluator is not None
        if self._why_call(self.evaluator, columns, from_rows=False):
            return columns, None
        for caller in self._callers:
            caller._analysis.last_choice = ""
        return columns, self.evaluator

    def _called(self, block: Block, positions: range | Array) -> Iterable[Block]:
        for caller in self._callers:
            block = caller(block, positions)
        return [self._observe(block)]


class _Raised:
    """Holds the place of a call's result, and makes the results irregular."""

    def __init__(self, error: Exception):
        self.error = error


def note_on(node: FunctionNode, position: int, origin: int, element: Element) -> str:
    where = "" if origin == NO_ORIGIN else f" ({describe_origin(origin)})"
    return f"In {node}, on element {position}{where}: {preview(element)}"


def _fusing(evaluator: Evaluator | None, context: Context) -> Evaluator | None:
    if evaluator is None or context.options.optimize is False:
        return evaluator
    evaluator.fusing = evaluator.fusing or FusingEvaluator(evaluator)
    return evaluator.fusing
