"""`flat_map` and `interleave`: a function makes a dataset of each element."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from feedline.core.components import call
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.draws import Drawing, calls_user_code
from feedline.core.elements import Element, preview
from feedline.core.errors import Failure, InvalidArgumentError
from feedline.core.handle import node_of
from feedline.core.landmarks import ON_WORKER
from feedline.core.node import Node
from feedline.core.parallel import Parallel
from feedline.core.seeds import Randomness, building_within_a_pass
from feedline.core.spec import Spec
from feedline.ops.interleave import FailedCursor, Interleaving
from feedline.ops.scheduled import MAX_BLOCK_LENGTH, ScheduledCursor
from feedline.ops.templates import template_of
from feedline.ops.user_function import AnalysedNode
from feedline.tracing.analysis import Analysis, Captures, Result


@dataclass(frozen=True, eq=False, repr=False)
class Interleave(AnalysedNode, Interleaving):
    kind = "interleave"
    takes_workers = True

    postpone: Callable[[Node], Node] | None = field(default=None, kw_only=True, compare=False)
    """A further rule for its datasets' plans."""

    @classmethod
    def of(
        cls,
        source: Node,
        function: Callable[..., Any],
        cycle_length: int = 1,
        block_length: int = 1,
        name: str | None = None,
        parallel: Parallel | None = None,
    ) -> Self:
        own = function, Randomness.create("interleave", None), Captures(function)
        return cls(source, cycle_length, block_length, *own, name=name, parallel=parallel)

    def analyse(self) -> Analysis:
        analysis = Analysis(self.function, self.input.spec, result=Result.DATASET, in_blocks=False)
        if not (self.input.pure or analysis.finding):
            analysis.forbid("its input comes one element at a time")
        if analysis.reads_files and (template := template_of(self.function, self.input.spec)):
            analysis.spec, analysis.reads_files = template.spec, template.pure
        else:
            analysis.reads_files = False
        return analysis

    @cached_property
    def pure(self) -> bool:
        return (self.analysis.evaluator is not None or self.reads_files) and self.input.pure

    @property
    def reads_files(self) -> bool:
        return self.analysis.reads_files

    def remark(self) -> str:
        if not self.reads_files:
            return super().remark()
        return "reads files in blocks" + ("" if self.parallel is None else f", {self.parallel}")

    @property
    def spec(self) -> Spec:
        return self.analysis.spec

    @property
    def is_scheduled(self) -> bool:
        """Whether it makes many of its datasets at once, by its function's program."""
        has_program = self.pure and not self.reads_files
        return has_program and not self.is_remote and self.block_length <= MAX_BLOCK_LENGTH

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.is_scheduled:
            cursor = ScheduledCursor(self, self.analysis, self._inner, context, state)
            return cursor.advance_to(position)
        return super().open(context, position, state)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        if isinstance(inner := self._inner(context, element), Failure):
            return FailedCursor(inner, position)
        plan, context = inner
        return plan.open(context, *ON_WORKER.start_for(position, state)).advance_to(position)

    @calls_user_code
    def _inner(self, context: Context, element: Element) -> tuple[Node, Context] | Failure:
        # `next_draw` reads these two.
        drawing, position = Drawing(context.stream(self.randomness)), 0  # noqa: F841
        try:
            with building_within_a_pass():
                inner = node_of(f"The function of {self.kind}", call(self.function, element))
            if context.has_ranks and not self.randomness.chosen:
                _require_seeds(inner)
            plan: Node = context.plan_inner(inner, context.options)
            plan = plan if self.postpone is None else self.postpone(plan)
        except Exception as error:
            note = f"In {self}, on element {context.path[-1]}: {preview(element)}"
            return Failure(error, note, truncates=True)
        return plan, context.nested(self.randomness, inner.random_sources())


@dataclass(frozen=True, eq=False, repr=False)
class FlatMap(Interleave):
    kind = "flat_map"
    takes_workers = False


def _require_seeds(inner: Node) -> None:
    for node in inner.walk():
        if node.random_order() and (source := node.random_source()) and not source.given:
            raise InvalidArgumentError(
                f"Each rank would have an order of its own, since {node} has no seed. "
                "Give it one, or call fl.set_seed first."
            )
