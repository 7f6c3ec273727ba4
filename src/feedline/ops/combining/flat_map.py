"""`flat_map` and `interleave`: a function makes a dataset of each element."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple, Self

from feedline.base.errors import Failure, LeakError
from feedline.data.components import call
from feedline.data.elements import Element, preview
from feedline.data.spec import Spec
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.draws import DrawCounter, current_counter
from feedline.engine.handle import node_of
from feedline.engine.landmarks import ON_WORKER
from feedline.engine.node import Node
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import Randomness, building_within_a_pass
from feedline.ops.calling.templates import template_of
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.interleave import FailedCursor, Interleaving
from feedline.ops.combining.parallel_interleave import open_interleaving
from feedline.ops.combining.traced_interleave import MAX_BLOCK_LENGTH, TracedInterleaveCursor
from feedline.tracing.analysis import Analysis, Result
from feedline.tracing.captures import Captures
from feedline.tracing.tracers.inner_datasets import repeats

_MAX_FORMS = 16


class InnerDataset(NamedTuple):
    """The dataset that the function made of one element."""

    node: Node
    form: Hashable
    """Equal for two datasets that the repeatability analysis can't tell apart."""
    has_drawn: bool
    """Whether the function itself drew one of feedline's random numbers."""


class Interleave(AnalysedNode, Interleaving):
    kind = "interleave"
    takes_workers = True

    postpone: Callable[[Node], Node] | None = field(default=None, kw_only=True, compare=False)
    """An extra rewrite rule for the inner datasets' plans, set by `postpone_maps`."""
    check: Callable[[Interleave, Context, InnerDataset], Node] | None = field(
        default=None, kw_only=True, compare=False
    )
    """Set if a later stage needs a repeatable order. Returns an inner dataset with checks added."""
    refuses_copies: bool = field(default=False, kw_only=True, compare=False)
    """Whether `check` refuses an inner dataset that gives a row twice."""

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
    def is_vectorised(self) -> bool:
        """Whether the function's program stands in for a whole block of inner datasets at once."""
        if not self.pure or self.reads_files or self.is_remote:
            return False
        assert self.analysis.evaluator is not None
        needs_check = self.refuses_copies and repeats(self.analysis.evaluator.program.spec)
        return self.block_length <= MAX_BLOCK_LENGTH and not needs_check

    def random_use(self) -> RandomUse | None:
        """Counts only draws that a trace or a call has shown to be the function's own."""
        has_drawn = self.draws or self.history.get("has_drawn")
        return super().random_use() if has_drawn else None

    def inner_datasets(self) -> list[Node]:
        return list(self.history.get("inner", {}).values())

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.is_vectorised:
            cursor = TracedInterleaveCursor(self, self.analysis, self._inner, context, state)
            return cursor.advance_to(position)
        return open_interleaving(self, context, position, state)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        if isinstance(inner := self._inner(context, element), Failure):
            return FailedCursor(inner, position)
        plan, context = inner
        return plan.open(context, *ON_WORKER.start_for(position, state)).advance_to(position)

    def _inner(self, context: Context, element: Element) -> tuple[Node, Context] | Failure:
        counter = DrawCounter(context.draw_keys(self.randomness))
        token = current_counter.set(counter)
        try:
            with building_within_a_pass(is_seeded=self.randomness.chosen):
                inner = node_of(f"The function of {self.kind}", call(self.function, element))
            made = InnerDataset(inner, _form_of(inner), counter.has_drawn)
            self._remember(made)
            checked = inner if self.check is None else self.check(self, context, made)
            plan: Node = context.plan_inner(checked, context.options)
            plan = plan if self.postpone is None else self.postpone(plan)
        except LeakError:
            raise  # The pipeline is at fault, so `ignore_errors` must not drop this.
        except Exception as error:
            note = f"In {self}, on element {context.path[-1]}: {preview(element)}"
            return Failure(error, note, truncates=True)
        finally:
            current_counter.reset(token)
        return plan, context.nested(self.randomness, inner.random_sources())

    def _remember(self, made: InnerDataset) -> None:
        """Keep an example of each form, for the repeatability analysis when a state is saved."""
        if made.has_drawn:
            self.history["has_drawn"] = True
        examples = self.history.setdefault("inner", {})
        # Arrays alone draw nothing, and an example would keep them in memory.
        if (made.node.inputs or not made.node.pure) and len(examples) < _MAX_FORMS:
            examples.setdefault(made.form, made.node)


class FlatMap(Interleave):
    kind = "flat_map"
    takes_workers = False


def _form_of(node: Node) -> Hashable:
    source = node.random_source()
    own = node.kind, node.site, node.traits.copies, source is not None and source.given
    return *own, *map(_form_of, node.inputs)
