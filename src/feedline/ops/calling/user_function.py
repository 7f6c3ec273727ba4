"""The base classes of the stages that call a user's function."""

import copy
import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from feedline.base.errors import warn
from feedline.data import nest
from feedline.data.block import Block, Columns
from feedline.data.components import name_of
from feedline.data.elements import Element
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.capabilities import ExternalState, RandomUse
from feedline.engine.context import Context
from feedline.engine.node import UnaryNode
from feedline.engine.options import Options
from feedline.engine.seeds import Randomness
from feedline.tracing.analysis import Analysis, analysis_for_a_pass
from feedline.tracing.captures import Captures
from feedline.tracing.effects import Effects
from feedline.tracing.inspection.findings import Effect


def external_state_of(
    function: Callable[..., Any], decides_order: Effect | None, argument_count: int | None = None
) -> ExternalState | None:
    """The external state that an untraced function keeps, or `None` if it keeps none.

    `decides_order` is the weakest effect that would change which elements come, or `None` if no
    effect would. `argument_count` tells which of the function's parameters keep their defaults.
    """
    effects = Effects(function, argument_count or 0, is_exact=argument_count is not None)
    if effects.reaches_keyed_draws:
        reason = "it draws outside any map, where fl.random follows one sequence for the process"
        return ExternalState(reason, decides_order is not None, draws=True)
    if (finding := effects.finding) is None:
        return None
    decides = decides_order is not None and finding.effect >= decides_order
    return ExternalState(finding.reason, decides, finding.effect is Effect.DRAWS)


class Dealt(NamedTuple):
    """Says that a map gets every `step`th element of the stream that it was written for.

    Its draws are keyed to the positions in that stream, whichever rank or worker makes them.
    """

    first: int | None
    """The position of the first element. `None` in a lane, whose number it is."""
    step: int


class AnalysedNode(UnaryNode):
    """A stage that calls a user's function on each element, or its traced program on blocks."""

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
        """A copy of this prepared stage with its trace, and the spec from that trace, dropped."""
        analysis = copy.copy(self.analysis)
        analysis.call_in_turns(reason)
        analysis.spec, analysis.retypes = UNKNOWN_SPEC, False
        return dataclasses.replace(self, pass_analysis=analysis)

    def random_source(self) -> Randomness:
        return self.randomness

    @property
    def draws(self) -> frozenset[int | None]:
        evaluator = self.analysis.evaluator
        return frozenset() if evaluator is None else evaluator.program.draws

    def random_use(self) -> RandomUse | None:
        if not self.analysis.reaches_keyed_draws:
            return None
        has_own_seeds = bool(self.draws) and None not in self.draws
        return RandomUse(self.randomness.chosen or has_own_seeds, each_epoch=True)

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
    """A stage whose function gives each element an outcome: a new element, kept or dropped."""

    replaces_elements: ClassVar[bool]
    """Whether the function's result is the output, as in `map`, or only selects, as in `filter`."""

    fused: bool = field(default=False, kw_only=True, compare=False)
    """Whether the next map does all or part of this stage's work along with its own."""
    dealt: Dealt | None = field(default=None, kw_only=True, compare=False)

    def analyse(self) -> Analysis:
        form = nest.flatten(self.input.spec), self.input.pure
        return self.captures.analysis(form, self.new_analysis)

    @abstractmethod
    def new_analysis(self) -> Analysis: ...

    @cached_property
    def pure(self) -> bool:
        """A stage in worker processes is never pure, so no rule fuses or moves it."""
        return self.analysis.evaluator is not None and self.input.pure and not self.is_remote

    @cached_property
    def inert(self) -> bool:
        conduct = self.analysis.conduct
        is_inert = conduct is not None and not conduct.draws and self.parallel is None
        return self.pure or (is_inert and self.input.inert and not self._may_get_objects)

    @property
    def insists_on_program(self) -> bool:
        """Whether the program is to run even where calling the function would be faster."""
        return False

    @cached_property
    def is_closed(self) -> bool:
        """Whether nobody could tell when the function is called, though it may not trace."""
        conduct = self.analysis.conduct
        return conduct is not None and conduct.is_closed and not self._may_get_objects

    @cached_property
    def _may_get_objects(self) -> bool:
        """The function's conduct says nothing of the methods that it may call on an object."""
        return any(node.makes_objects for node in self.input.walk())

    @cached_property
    def takes_blocks(self) -> bool:
        if self.input.pure:
            return True
        conduct = self.analysis.conduct
        return conduct is not None and (not conduct.draws or self.input.inert)

    @property
    def may_meet_effects(self) -> bool:
        """Whether the function, its elements or the stages before it may have effects."""
        return self.analysis.conduct is None or not self.input.inert or self._may_get_objects

    def remark(self) -> str:
        return super().remark() + ", fused with the next" * self.fused

    @property
    @abstractmethod
    def conversion(self) -> Callable[[Any], Element]:
        """Turns the function's result into an outcome: an element, `KEPT` or `DROPPED`."""

    @abstractmethod
    def outcomes(self, block: Block, results: Any) -> Block | None:
        """The output for `block`, given its function's `results`. `None` if no element is left."""

    @abstractmethod
    def needs_no_conversion(self, results: Columns) -> bool:
        """Whether `outcomes` can take the function's own results, as it can a program's."""

    def by_position(self, context: Context) -> Callable[[Element, int], Any] | None:
        """A callable to use in the function's place, if the call needs the element's position."""
        return None
