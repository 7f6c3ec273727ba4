"""Puts a user's function in one of three classes: pure, stateful or opaque.

A pure function has been traced to a program. A stateful one draws random numbers or writes to
something outside its call. An opaque one does something that the tracer has no rule for.
"""

from __future__ import annotations

import copy
import enum
import functools
import sys
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from feedline.data import nest
from feedline.data.block import Columns
from feedline.data.components import spread_type
from feedline.data.signature import Signature
from feedline.data.spec import UNKNOWN_SPEC, Spec, TensorSpec, common_spec, map_specs
from feedline.engine.options import Options
from feedline.tracing.conduct import Conduct, conduct_of
from feedline.tracing.effects import Effects
from feedline.tracing.inspection.attributes import Address
from feedline.tracing.inspection.findings import Effect, Finding, most_severe
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import Program, UntraceableError
from feedline.tracing.primitives.branches import TOO_MANY_PATHS
from feedline.tracing.primitives.evaluator import Evaluator
from feedline.tracing.primitives.opaque_calls import has_guessed_types
from feedline.tracing.recording import trace
from feedline.tracing.sandbox import Sandbox
from feedline.tracing.tracers.inner_datasets import Inner, ReadsFilesError

_MAX_LAYOUTS, _MAX_TRACES, _MAX_SHAPES = 256, 16, 2
_BUDGET, _BUDGET_PER_LEAF, _MAX_BUDGET = 3000, 200, 20_000
_FEW_ROWS, _MANY_ROWS = 4, 1024
_RETYPES = "its dtypes depend on the element"
_BOOLEAN = TensorSpec((), np.bool_)


class Result(enum.Enum):
    """What a function has to return."""

    ELEMENT = enum.auto()
    BOOLEAN = enum.auto()
    DATASET = enum.auto()


class Analysis:
    """What is known of a function for one pass.

    A pure function has an `evaluator`, and a stateful or opaque one has a `finding`. With neither,
    the function refers to nothing impure but its input spec is unknown, so each layout of block is
    traced when first seen.

    `in_blocks` says that the input comes in whole blocks, and not one element at a time on demand.
    `forbidden_by` is a reason not to trace the function at all.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        spec: Spec,
        *,
        signature: Signature | None = None,
        result: Result = Result.ELEMENT,
        in_blocks: bool = True,
        forbidden_by: str | None = None,
        extra_arguments: int = 0,
    ):
        self._function = function
        self._is_counted = spec is not UNKNOWN_SPEC
        components: Any = spec if type(spec) is spread_type(function) else [spec]
        self._argument_count = len(components) + extra_arguments
        self._runs_ahead = False
        self._sandbox = Sandbox(function)
        self._signature = signature
        self._result = result
        self._by_layout: dict[Hashable, Evaluator | Finding] = {}
        self._traced: list[tuple[Spec, Evaluator | Finding]] = []
        """The evaluator, or the reason for having none, for each spec that has arrived."""
        self._has_records = False
        self.last_finding: Finding | None = None
        """Why the latest block had no program, if the input's spec is not known."""
        self.last_choice: str | None = None
        """Why the function was called on the latest block, or `""` if its program ran."""
        self.finding = self._sandbox.finding
        self.evaluator: Evaluator | None = None
        self.regular = False
        """Whether all elements have one layout, and come in whole blocks."""
        self.reads_files = False
        """Whether the function is opaque only because it returns a reader's dataset."""
        self.spec: Spec = UNKNOWN_SPEC
        """The spec of the function's results."""
        self.retypes = False
        """Whether the results of plain calls have to be cast to the dtypes of `spec`."""

        if forbidden_by is not None:
            self.forbid(forbidden_by)
        if self.finding is None and spec is not UNKNOWN_SPEC:
            leaves = nest.flatten(spec)[0]
            regular = in_blocks and all(leaf is None or leaf.is_complete for leaf in leaves)
            outcome = self._trace(spec, regular)
            if isinstance(outcome, Finding):
                self.finding = outcome
            else:
                self.evaluator, self.spec = outcome, outcome.program.spec
                self.regular = regular
                self._runs_ahead = in_blocks or result is Result.DATASET
                self.retypes = outcome.program.retypes
                if result is Result.DATASET:
                    stand_in: Any = self.spec
                    self.spec = stand_in.spec()
                elif result is Result.ELEMENT and has_guessed_types(outcome.program):
                    self.spec = UNKNOWN_SPEC

    def for_another_pass(self) -> Self | None:
        """This analysis, if what the function has captured is still the same. Otherwise `None`."""
        snapshot = self._sandbox.snapshot
        # A function that failed to trace is called, which is right whatever its arrays hold.
        if self._has_records or not snapshot.is_current():
            return None
        if self.finding is None and not snapshot.has_same_large_arrays():
            return None
        if self.conduct is not None:
            return self
        twin = copy.copy(self)  # The effects depend on objects that the snapshot does not cover.
        for name in ("own_effects", "effects", "conduct"):
            vars(twin).pop(name, None)
        return twin

    @cached_property
    def conduct(self) -> Conduct | None:
        """`None` unless the function is sure to change nothing outside its own call."""
        if self.finding is not None and self.finding.effect is Effect.WRITES:
            return None
        if (conduct := conduct_of(self._function)) is not None or self.evaluator is None:
            return conduct
        return Conduct(changes_argument=self.evaluator.program.changes_input)

    @cached_property
    def own_effects(self) -> Effects:
        """What the user's own code does when the function is called."""
        count, is_exact = self._argument_count, self._is_counted
        return Effects(self._function, count, is_exact=is_exact, in_libraries=False)

    @cached_property
    def effects(self) -> Effects:
        """As `own_effects`, but following calls into installed packages, which takes longer."""
        return Effects(self._function, self._argument_count, is_exact=self._is_counted)

    @property
    def state(self) -> Finding | None:
        """The random draw or the write that makes the function stateful, if there is one."""
        if self.evaluator is not None:
            return None
        found = most_severe(self.own_effects.finding, self.finding, self.effects.finding)
        return None if found is None or found.effect is Effect.UNKNOWN else found

    @property
    def reaches_keyed_draws(self) -> bool:
        """Whether the function may call one of feedline's random functions, traced or not."""
        if self.evaluator is None:
            return self.effects.reaches_keyed_draws
        return bool(self.evaluator.program.draws)

    @property
    def reads(self) -> set[Address]:
        """The addresses of the captured values that are assumed constant during a block."""
        return self._sandbox.reached if self.finding is None or self.conduct else set()

    def must_use_program(self, rows: int) -> bool:
        """Whether a captured value may have changed under a stage that runs ahead.

        A plain call would then see that change at a point that depends on block sizes. The program
        has the values from the start of the pass.
        """
        return self._runs_ahead and not self._sandbox.snapshot.is_current(max(rows, _FEW_ROWS))

    def may_use_program(self, rows: int) -> bool:
        """False if the stage works on demand and so has to see a captured value that changed."""
        return self._runs_ahead or self._sandbox.snapshot.is_current(rows)

    def has_same_captures(self) -> bool:
        """Whether what the function has captured is as it was when the pass began."""
        return self._sandbox.snapshot.is_current()

    @property
    def check_size(self) -> int:
        """How many items of captured containers are compared before each use of the program."""
        return 0 if self._runs_ahead else self._sandbox.snapshot.size

    def forbid(self, reason: str) -> None:
        """Have the function called per element, whatever is known of it."""
        self.finding = most_severe(Finding(Effect.UNKNOWN, reason), self.finding)
        self.evaluator, self.reads_files = None, False

    def call_in_turns(self, reason: str) -> None:
        """As `forbid`, and have earlier stages make each element only just before its call."""
        self.forbid(reason)
        self.conduct = None

    def outcome_for(self, block: Columns) -> Evaluator | Finding:
        """The evaluator for a block, or why there is none. Check `may_use_program` before use."""
        layout = block.layout
        if (known := self.finding or self._by_layout.get(layout)) is None:
            known = self._outcome_for(block.element_spec)
            if len(self._by_layout) < _MAX_LAYOUTS:
                self._by_layout[layout] = known
        return known

    def _outcome_for(self, spec: Spec) -> Evaluator | Finding:
        if self.evaluator is not None and covers(self.evaluator.program.input_spec, spec):
            return self.evaluator
        for traced, outcome in self._traced:
            if covers(traced, spec):
                return outcome
        if len(self._traced) >= _MAX_TRACES:
            return Finding(Effect.UNKNOWN, "its input has too many different types")
        if not self._sandbox.snapshot.is_current():
            return Finding(Effect.UNKNOWN, "a value that it captures has changed")
        # Once sizes have been seen to vary, one trace serves for all of them.
        alike = [traced for traced, _ in self._traced if covers(_sizeless(traced), spec)]
        spec = functools.reduce(common_spec, alike, spec) if len(alike) >= _MAX_SHAPES else spec
        outcome = self._trace(spec, regular=False)
        if isinstance(outcome, Evaluator) and outcome.program.retypes:
            # Its dtypes would depend on which elements happen to come in blocks.
            outcome = Finding(Effect.UNKNOWN, _RETYPES)
        self._traced.append((spec, outcome))
        return outcome

    def covers(self, spec: Spec) -> bool:
        """Whether `evaluator` accepts elements of this spec."""
        if self.evaluator is None or not self.may_use_program(_MANY_ROWS):
            return False
        return covers(self.evaluator.program.input_spec, spec)

    def __str__(self) -> str:
        if (finding := self.finding or self.last_finding) is not None:
            kind = "stateful" if (state := self.state) else "opaque"
            return f"per element, {kind}: {(state or finding).reason}"
        if self.last_choice is not None:
            return (
                f"per element, which is faster: {self.last_choice}"
                if self.last_choice
                else "vectorised"
            )
        if self.evaluator is None:
            return "vectorised if it traces on the elements that come"
        return "vectorised"

    def _trace(self, spec: Spec, regular: bool) -> Evaluator | Finding:
        """Trace the function as written, or failing that its rewritten source, which is slower."""
        # The class of a record has attributes too, which the function may read through it.
        self._has_records |= not nest.structure_of(spec).kinds() <= {tuple, dict}
        # A step takes a tenth of a millisecond to trace. Wide tables are allowed more of them.
        budget = min(_MAX_BUDGET, _BUDGET + _BUDGET_PER_LEAF * len(nest.flatten(spec)[0]))
        new_builder = functools.partial(ProgramBuilder, regular=regular, budget=budget)
        builder = new_builder()
        outcome = self._attempt(self._sandbox, spec, builder, exhaustive=False)
        if not isinstance(outcome, Finding) or outcome.effect or self.reads_files:
            return outcome
        rewritten = Sandbox(self._function, rewrite=True)
        for is_current in rewritten.watched_settings:
            self._sandbox.snapshot.note_value(True, is_current)
        attempts = [
            (rewritten, new_builder(rewritten=True, merges=True)),
            (rewritten, new_builder(rewritten=True)),
        ]
        if outcome.reason == TOO_MANY_PATHS:
            attempts.append((self._sandbox, new_builder()))
        reason = TOO_MANY_PATHS
        for sandbox, builder in attempts:
            outcome = self._attempt(sandbox, spec, builder, exhaustive=True)
            if not isinstance(outcome, Finding) or outcome.effect:
                return outcome
            if outcome.reason != TOO_MANY_PATHS:
                reason = outcome.reason
            if builder.is_spent:
                break
        if rewritten.lacks_source:
            reason += ", and has no source"
        return Finding(Effect.UNKNOWN, reason)

    def _attempt(
        self, sandbox: Sandbox, spec: Spec, builder: ProgramBuilder, *, exhaustive: bool
    ) -> Evaluator | Finding:
        try:
            program = trace(sandbox.function, spec, self._signature, builder, exhaustive=exhaustive)
            self._check_result(program)
        except UntraceableError as error:
            self.reads_files = isinstance(error, ReadsFilesError) and not sandbox.written()
            writes = isinstance(error.__cause__, ValueError) and "read-only" in str(error)
            effect = Effect.WRITES if writes else Effect.UNKNOWN
            return sandbox.written() or Finding(effect, str(error))
        return sandbox.written() or Evaluator(program)

    def _check_result(self, program: Program) -> None:
        if has_guessed_types(program) and (program.retypes or self._result is Result.DATASET):
            raise UntraceableError("it needs the sure type of a result, as output_signature gives")
        if self._result is Result.DATASET:
            if not isinstance(program.spec, Inner):
                raise UntraceableError("it returns no dataset")
            if program.retypes or program.draws:
                raise UntraceableError(_RETYPES if program.retypes else "it draws random numbers")
            program.spec.spec()
        elif any(issubclass(kind, Inner) for kind in program.structure.kinds()):
            raise UntraceableError("it returns a dataset")
        if self._result is Result.BOOLEAN and program.spec != _BOOLEAN:
            raise UntraceableError(f"it returns {program.spec}, not one boolean")
        if self._result is Result.BOOLEAN and program.changes_input:
            raise UntraceableError("it changes the element that it judges")


def analysis_for_a_pass(analyse: Callable[[], Analysis], options: Options) -> Analysis:
    """Call `analyse`. Under `debug=True`, the result has the function called per element."""
    if not options.debug:
        return analyse()
    # The function is still traced, since its spec decides how leaves are batched. A debugger must
    # not stop in it while its arguments are tracers.
    debugger = sys.gettrace()
    sys.settrace(None)
    try:
        analysis = copy.copy(analyse())
    finally:
        sys.settrace(debugger)
    analysis.call_in_turns("debug=True")
    return analysis


def covers(general: Spec, exact: Spec) -> bool:
    """Whether a program for `general` can run on `exact`, whose leaves it takes by position."""
    (ours, structure), (theirs, other) = nest.flatten(general), nest.flatten(exact)
    return structure == other and all(
        a is b if a is None or b is None else _unshaped(a) == _unshaped(b) and a.admits(b.shape)
        for a, b in zip(ours, theirs, strict=True)
    )


def _sizeless(spec: Spec) -> Spec:
    return map_specs(lambda leaf: leaf.with_shape([None] * len(leaf.shape or ())), spec)


def _unshaped(leaf: TensorSpec) -> TensorSpec:
    """A leaf's spec without its shape, and without the mark of a ragged first axis."""
    return TensorSpec(None, leaf.dtype) if leaf.ragged_rank == 0 else leaf.with_shape(None)
