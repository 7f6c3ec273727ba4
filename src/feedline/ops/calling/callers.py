"""Runs a user's function on a block: by its traced program, or as a fallback on each element."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence

from feedline.base.errors import Cancelled, Failure
from feedline.base.halving import halving
from feedline.compiling.fusion import FusingEvaluator
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows, Selected, concatenate
from feedline.data.components import spread_type
from feedline.data.elements import Array, Element, preview
from feedline.data.origins import NO_ORIGIN, describe_origin
from feedline.engine.context import Context
from feedline.engine.draws import DrawCounter, DrawPositions, current_counter
from feedline.ops.calling.user_function import FunctionNode
from feedline.tracing.composition import composed
from feedline.tracing.primitives.evaluator import Evaluator

KEPT, DROPPED = object(), object()

_MIN_BLOCK = 8  # For fewer elements, calling the function is faster than running its program.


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
        self.traces = node.analysis.evaluator is not None
        """Whether the function has a program for elements like those of the last block."""

    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        """Lazily yield each element's outcome, which may be `DROPPED`."""
        function, convert = self._node.function, self._node.conversion
        spread, by_position = spread_type(function), self._node.by_position(self.context)
        counter = DrawCounter(self._stream)
        enter, leave = current_counter.set, current_counter.reset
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

    def on_block(self, block: Block, positions: range | Array) -> Iterator[Block]:
        """The outcomes for a block, in pieces. Halving isolates the elements that raise."""

        if self._analysis.finding:
            return self._without_program(block, positions)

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
                    return filter(None, [self._node.outcomes(columns, results)])
                except Exception:
                    if isinstance(part, Selected):
                        block = part = part.again()
            # If the elements are regular, a block that is not columns has failures to isolate.
            if len(part) > 1 and (evaluator or (columns is None and self._analysis.regular)):
                raise _TryHalvesError
            return self._without_program(part, positions[rows])

        # A single element falls back to the function itself, so halving never reports a bad row.
        pieces = halving(len(block), attempt, _TryHalvesError, lambda *_: ())
        return itertools.chain.from_iterable(pieces)

    def _without_program(self, block: Block, positions: range | Array) -> Iterator[Block]:
        if kept := [x for x in self.on_items(block.items(), positions) if x[0] is not DROPPED]:
            yield Rows.of(kept)

    def _plan(self, block: Block) -> tuple[Columns | None, Evaluator | None]:
        """The block as columns, and the program for them. Each is `None` if not worth having."""
        analysis = self._analysis
        worthwhile = analysis.regular or len(block) >= _MIN_BLOCK
        if self.traces and not worthwhile:
            return None, None
        columns = block.as_columns()
        outcome = None if columns is None else analysis.outcome_for(columns)
        evaluator = outcome if isinstance(outcome, Evaluator) else None
        self.traces = analysis.evaluator is not None or evaluator is not None
        evaluator = self.evaluator if evaluator is analysis.evaluator else evaluator
        return columns, evaluator if worthwhile else None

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
        columns, evaluator = self._callers[0]._plan(block)
        return columns, self.evaluator if evaluator is self._callers[0].evaluator else None

    def _without_program(self, block: Block, positions: range | Array) -> Iterator[Block]:
        for caller in self._callers:
            block = caller(block, positions)
        yield block


def note_on(node: FunctionNode, position: int, origin: int, element: Element) -> str:
    where = "" if origin == NO_ORIGIN else f" ({describe_origin(origin)})"
    return f"In {node}, on element {position}{where}: {preview(element)}"


def _fusing(evaluator: Evaluator | None, context: Context) -> Evaluator | None:
    if evaluator is None or context.options.optimize is False:
        return evaluator
    evaluator.fusing = evaluator.fusing or FusingEvaluator(evaluator)
    return evaluator.fusing
