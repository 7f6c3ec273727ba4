"""What `map` and `filter` share: running a user's function on blocks, or else on each element."""

from __future__ import annotations

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.core import nest
from feedline.core.block import Block, Columns, Item, Rows, Selected, concatenate
from feedline.core.components import name_of, spread_type
from feedline.core.context import Context
from feedline.core.cursor import Cancelled, Cursor, ElementCursor
from feedline.core.draws import Drawing, Places, calls_user_code
from feedline.core.elements import Array, Element, preview
from feedline.core.errors import Failure, warn
from feedline.core.node import ExternalState, UnaryNode
from feedline.core.options import Options
from feedline.core.origins import NO_ORIGIN, describe_origin
from feedline.core.seeds import Randomness
from feedline.runtime.workers import Task, Workers
from feedline.tracing.analysis import Analysis, Captures, analysis_for_a_pass
from feedline.tracing.evaluator import Evaluator
from feedline.tracing.sandbox import Effect, Sandbox

KEPT, DROPPED = object(), object()

_EAGER_PIECES = 4
_MIN_BLOCK = 8  # For fewer elements, calling the function is faster than running its program.


def state_of(function: Callable[..., Any], decides_order: Effect | None) -> ExternalState | None:
    """The state of a function that is never traced. From the effect given on, it decides order."""
    finding = Sandbox(function).finding
    if finding is None or finding.effect is Effect.UNKNOWN:
        return None
    return ExternalState(
        finding.reason, decides_order is not None and finding.effect >= decides_order
    )


@dataclass(frozen=True, eq=False, repr=False)
class AnalysedNode(UnaryNode):
    """A stage that calls a function on each element, or runs its program on blocks."""

    decides_order: ClassVar[bool]
    """Whether the function decides which elements there are."""

    function: Callable[..., Any]
    randomness: Randomness
    captures: Captures = field(compare=False)
    pass_analysis: Analysis | None = field(default=None, kw_only=True, compare=False)
    """Set for one pass, so that rewriting the plan traces nothing again."""

    @abstractmethod
    def analyse(self) -> Analysis: ...

    @cached_property
    def analysis(self) -> Analysis:
        return self.pass_analysis or self.analyse()

    @cached_property
    def pure(self) -> bool:
        return self.analysis.evaluator is not None and self.input.pure

    def prepared(self, options: Options) -> Self:
        return dataclasses.replace(self, pass_analysis=analysis_for_a_pass(self.analyse, options))

    def random_source(self) -> Randomness:
        return self.randomness

    def external_state(self) -> ExternalState | None:
        finding = self.analysis.finding
        if finding is None or not self.analysis.is_stateful:
            return None
        return ExternalState(finding.reason, self.decides_order)

    def title(self) -> str:
        return f"{self.kind}({name_of(self.function)})"

    def remark(self) -> str:
        return str(self.analysis)

    def warn_if_rebound(self) -> None:
        if names := self.captures.rebound():
            warn(
                f"{self} uses {', '.join(names)}, rebound since the stage was built. It will see "
                f"the value as it is now. To keep the old one, bind it: {names[0]}={names[0]} "
                "among the function's parameters."
            )


@dataclass(frozen=True, eq=False, repr=False)
class FunctionNode(AnalysedNode):
    """A stage that has an outcome for each element."""

    replaces_elements: ClassVar[bool]
    """Whether the function's result goes on. If not, the element may."""

    @property
    @abstractmethod
    def conversion(self) -> Callable[[Any], Element]:
        """Makes the function's result into what goes on: an element, `KEPT` or `DROPPED`."""

    @abstractmethod
    def outcomes(self, block: Columns, results: Any) -> Block | None:
        """What goes on when the function's program gives `results` for `block`."""

    def by_position(self, context: Context) -> Callable[[Element, int], Any] | None:
        """How to call the function, if that depends on the element's position."""
        return None


class Caller:
    """Runs a node's function. An element for which that raises becomes a `Failure`."""

    def __init__(self, node: FunctionNode, context: Context):
        self._node = node
        self._context = context
        self._analysis = node.analysis
        self._stream = context.stream(node.randomness)
        self.cancelled = False
        self.traces = node.analysis.evaluator is not None
        """Whether the function has a program for elements like the last."""

    @calls_user_code
    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        """The outcome for each element, as it is asked for. It may be `DROPPED`."""
        function, convert = self._node.function, self._node.conversion
        spread, by_position = spread_type(function), self._node.by_position(self._context)
        drawing = Drawing(self._stream)  # noqa: F841
        for (element, origin), position in zip(items, positions, strict=False):
            if self.cancelled:
                raise Cancelled
            kind = type(element)
            try:
                if kind is Failure:
                    outcome = element
                elif by_position:
                    outcome = convert(by_position(element, position))
                else:
                    outcome = convert(function(*element) if kind is spread else function(element))
            except Exception as error:
                outcome = Failure(error, self._note(element, origin, position))
            yield element if outcome is KEPT else outcome, origin

    def on_block(self, block: Block, positions: range | Array) -> Iterator[Block]:
        """The outcomes for a block, in pieces. Halving isolates the elements that raise."""
        length = len(block)
        columns, evaluator = self._plan(block)
        # Well over a block of intermediate values would fall out of the cache.
        if columns and evaluator and length <= 2 * self._context.block_rows(evaluator.row_bytes):
            in_place = self._node.replaces_elements and isinstance(block, Selected)
            try:
                results = evaluator(columns, Places(self._stream, positions), in_place=in_place)
                outcomes = self._node.outcomes(columns, results)
            except Exception:
                block = block.again() if isinstance(block, Selected) else block
            else:
                yield from () if outcomes is None else (outcomes,)
                return
        # Of regular elements, only failures keep a block from being columns.
        if length > 1 and (evaluator or (columns is None and self._analysis.regular)):
            for half in (slice(length // 2), slice(length // 2, None)):
                yield from self.on_block(block[half], positions[half])
        elif kept := [x for x in self.on_items(block.items(), positions) if x[0] is not DROPPED]:
            yield Rows.of(kept)

    def _plan(self, block: Block) -> tuple[Columns | None, Evaluator | None]:
        """A block as columns, and the program to run on them, as far as either is worthwhile."""
        analysis = self._analysis
        worthwhile = analysis.regular or len(block) >= _MIN_BLOCK
        if self.traces and not worthwhile:
            return None, None
        columns = block.as_columns()
        outcome = None if columns is None else analysis.outcome_for(columns)
        evaluator = outcome if isinstance(outcome, Evaluator) else None
        self.traces = analysis.evaluator is not None or evaluator is not None
        return columns, evaluator if worthwhile else None

    def _note(self, element: Element, origin: int, position: int) -> str:
        where = "" if origin == NO_ORIGIN else f" ({describe_origin(origin)})"
        return f"In {self._node}, on element {position}{where}: {preview(self._as_read(element))}"

    def _as_read(self, element: Element) -> Element:
        """An element without the leaves that a program passes by, which may be unparsed."""
        evaluator = self._analysis.evaluator
        leaves, structure = nest.flatten(element)
        if evaluator is None or len(leaves) != len(evaluator.program.inputs):
            return element
        read = evaluator.program.reads(frozenset())
        return structure.build(leaf if i in read else ... for i, leaf in enumerate(leaves))


class FunctionCursor(ElementCursor):
    """Works on blocks where the function allows, and otherwise through `_generate`."""

    def __init__(self, node: FunctionNode, context: Context, source: Cursor, position: int):
        super().__init__(source, position=position)
        self.pure = node.pure
        self._input = source
        self._caller = Caller(node, context)
        self._by_element = node.analysis.finding is not None
        self._workers: Workers[tuple[int, Iterator[Block]]] = Workers(context)
        self._pieces: Iterator[Block] = iter(())
        self._consumed = source.position
        """How much of the input the pieces so far have come from."""

    def items(self) -> Iterator[Item]:
        return Cursor.items(self) if self.pure else super().items()

    def cancel(self) -> None:
        self._caller.cancelled = True
        super().cancel()

    def _outcomes(self) -> Generator[Item]:
        return self._caller.on_items(self._input.items(), itertools.count(self._input.position))

    def _produce(self, wanted: int) -> Block | None:
        if self._by_element:
            return super()._produce(wanted)
        while (piece := next(self._pieces, None)) is None:
            self._at_boundary(self._consumed)
            if (result := self._workers.next_result(lambda: self._next_task(wanted))) is None:
                return None
            self._consumed, self._pieces = result
        return piece

    def _next_task(self, wanted: int) -> Task[tuple[int, Iterator[Block]]] | None:
        # Until a function has been traced, it may yet prove to have effects.
        count, start = wanted if self._caller.traces else 1, self._input.position
        block = self._input.read(wanted) if self.pure else self._input.pull(count)
        if block is None:
            return None
        stop = self._input.position
        pieces = self._caller.on_block(block, range(start, stop))

        def run() -> tuple[int, Iterator[Block]]:
            # Where elements fail there are many pieces, and a pure stage makes them as needed.
            ready = list(itertools.islice(pieces, _EAGER_PIECES if self.pure else None))
            joined = ready if self.pure or not ready else [concatenate(ready)]
            return stop, itertools.chain(joined, pieces)

        return Task(run, block.nbytes if self.pure else 0)

    def _skip(self, count: int) -> int:
        return super()._skip(count) if self._by_element else Cursor._skip(self, count)

    def _at_boundary(self, consumed: int) -> None:
        """Called when the outcomes of so many of the input's elements have all been handed on."""

    def _release(self) -> None:
        self._pieces = iter(())
        self._workers.close()
        super()._release()
