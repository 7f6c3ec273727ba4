"""What the stages that call a user's function share: their nodes' base, and a cursor."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.base.errors import warn
from feedline.data.block import Block, Columns, Item, concatenate
from feedline.data.components import name_of
from feedline.data.elements import Element
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor
from feedline.engine.node import Chance, ExternalState, UnaryNode
from feedline.engine.options import Options
from feedline.engine.seeds import Randomness
from feedline.ops.calling.callers import Caller
from feedline.runtime.lookahead import AutomaticLookahead, Task
from feedline.tracing.analysis import Analysis, Captures, analysis_for_a_pass
from feedline.tracing.effects import Effects
from feedline.tracing.inspection.findings import Effect

_EAGER_PIECES = 4

_Outcomes = tuple[int, Iterator[Block]]
"""The input's position after a block, and that block's outcomes in pieces."""


def state_of(
    function: Callable[..., Any], decides_order: Effect | None, argument_count: int | None = None
) -> ExternalState | None:
    """The state of a function that is never traced.

    `decides_order` is the least effect that would change which elements come, if any would.
    With an `argument_count`, it is known which parameters keep their defaults.
    """
    effects = Effects(function, argument_count or 0, is_exact=argument_count is not None)
    if effects.reaches_keyed_draws:
        reason = "it draws outside any map, where fl.random follows one sequence for the process"
        return ExternalState(reason, decides_order is not None, draws=True)
    if (finding := effects.finding) is None:
        return None
    decides = decides_order is not None and finding.effect >= decides_order
    return ExternalState(finding.reason, decides, finding.effect is Effect.DRAWS)


class AnalysedNode(UnaryNode):
    """A stage that calls a function on each element, or runs its program on blocks."""

    function: Callable[..., Any]
    randomness: Randomness
    captures: Captures = field(compare=False)
    pass_analysis: Analysis | None = field(default=None, kw_only=True, compare=False)
    """Set for one pass, so that rewriting the plan traces nothing again."""

    @abstractmethod
    def analyse(self) -> Analysis: ...

    @property
    def decides_order(self) -> bool:
        """Whether the function decides which elements there are."""
        return self.traits.by_value

    @cached_property
    def analysis(self) -> Analysis:
        return self.pass_analysis or self.analyse()

    @cached_property
    def pure(self) -> bool:
        return self.analysis.evaluator is not None and self.input.pure

    def prepared(self, options: Options) -> Self:
        return dataclasses.replace(self, pass_analysis=analysis_for_a_pass(self.analyse, options))

    def per_element(self, reason: str) -> Self:
        """This prepared stage, with nothing kept of its trace, not even the spec."""
        analysis = copy.copy(self.analysis)
        analysis.forbid(reason)
        analysis.spec, analysis.retypes = UNKNOWN_SPEC, False
        return dataclasses.replace(self, pass_analysis=analysis)

    def random_source(self) -> Randomness:
        return self.randomness

    @property
    def draws(self) -> frozenset[int | None]:
        evaluator = self.analysis.evaluator
        return frozenset() if evaluator is None else evaluator.program.draws

    def chance(self) -> Chance | None:
        if not self.analysis.reaches_keyed_draws:
            return None
        has_own_seeds = bool(self.draws) and None not in self.draws
        return Chance(self.randomness.chosen or has_own_seeds, each_epoch=True)

    def external_state(self) -> ExternalState | None:
        if (finding := self.analysis.state) is None:
            return None
        return ExternalState(finding.reason, self.decides_order, finding.effect is Effect.DRAWS)

    def title(self) -> str:
        return f"{self.kind}({name_of(self.function)})"

    def remark(self) -> str:
        return str(self.analysis) + ("" if self.parallel is None else f", {self.parallel}")

    def warn_if_rebound(self) -> None:
        if names := self.captures.rebound():
            warn(
                f"{self} uses {', '.join(names)}, rebound since the stage was built. It will see "
                f"the value as it is now. To keep the old one, bind it: {names[0]}={names[0]} "
                "among the function's parameters."
            )


class FunctionNode(AnalysedNode):
    """A stage that has an outcome for each element."""

    replaces_elements: ClassVar[bool]
    """Whether the function's result goes on. If not, the element may."""

    fused: bool = field(default=False, kw_only=True, compare=False)
    """Whether the map that follows does this stage's work, or a part of it, along with its own."""

    def remark(self) -> str:
        return super().remark() + ", fused with the next" * self.fused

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


class FunctionCursor(ElementCursor):
    """Works on blocks where the function allows, and otherwise through `_generate`."""

    def __init__(self, node: FunctionNode, caller: Caller, source: Cursor, position: int):
        super().__init__(source, position=position)
        self.pure = node.pure
        self._input = source
        self._node = node
        self._context = caller.context
        self._caller = caller
        self._by_element = node.analysis.finding is not None
        self._lookahead = self._own(AutomaticLookahead[_Outcomes](caller.context, node.parallel))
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
            if (result := self._lookahead.next_result(self._next_task, wanted)) is None:
                return None
            _, (self._consumed, self._pieces) = result
        return piece

    def _next_task(self, wanted: int) -> Task[_Outcomes] | None:
        start, evaluator = self._input.position, self._caller.evaluator
        row_bytes = evaluator.row_bytes if evaluator and self.pure else 0
        # Where one batch is more than a block, as of photos, a task makes one whole batch.
        is_batch = self._context.block_bytes < wanted * row_bytes <= self._context.ram_budget // 4
        if not self.pure:
            # Until a function has been traced, it may yet prove to have effects.
            block = self._input.pull(wanted if self._caller.traces else 1)
        elif is_batch:
            block = self._input.collect(wanted - start % wanted)
        else:
            multiple = wanted if wanted * row_bytes <= self._context.block_bytes else 1
            rows = self._context.block_rows(row_bytes, multiple, start)
            ready = self._input.peek(wanted)
            block = self._input.pull(rows if ready > 2 * rows else ready) if ready else None
        if block is None:
            return None
        stop = self._input.position
        pieces = self._caller.on_block(block, range(start, stop))
        is_whole = is_batch or not self.pure

        def run() -> _Outcomes:
            # Where elements fail there are many pieces, and a pure stage makes them as needed.
            ready = list(itertools.islice(pieces, None if is_whole else _EAGER_PIECES))
            joined = [concatenate(ready)] if is_whole and ready else ready
            return stop, itertools.chain(joined, pieces)

        return Task(run, self._bytes_worked_on(block) if self.pure else 0)

    def _bytes_worked_on(self, block: Block) -> int:
        evaluator = self._caller.evaluator
        assert evaluator is not None
        if self._node.fused and isinstance(block, Columns):  # The next stage moves the rows.
            read = (block.columns[index] for index in evaluator.program.reads(None))
            return sum(source.nbytes for source in read if source is not None)
        return max(block.nbytes, len(block) * evaluator.row_bytes)

    def _skip(self, count: int) -> int:
        return super()._skip(count) if self._by_element else Cursor._skip(self, count)

    def _at_boundary(self, consumed: int) -> None:
        """Called when the outcomes of so many of the input's elements have all been handed on."""

    def _release(self) -> None:
        self._pieces = iter(())
        super()._release()
