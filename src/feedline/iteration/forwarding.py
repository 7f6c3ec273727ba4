"""Fast-forwards a Python loop over a dataset, by running stretches of it as a compiled loop.

Python runs the loop. Between two turns (iterations), a compiled loop may run many more, and write
its results to the variables. It stops before any turn that leaves the loop, raises, or can't be
compiled, and before the preceding turn, so that Python sets every variable as it would have.
"""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from feedline.base.warmup import count_and_check
from feedline.compiling.recurrence import Backoff, may_compile_loops
from feedline.compiling.stepping import Step, Stepper
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.loop_sources import LoopSource, Upcoming
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import Type, UntraceableError, Value
from feedline.tracing.primitives.comparisons import MixedTypesError
from feedline.tracing.recording import inputs_of
from feedline.tracing.sandbox import Sandbox

WARM_UP = 4096
"""How many turns Python runs between checks of whether the loop is worth compiling."""
_STEPS_PER_TURN = 512
_TURNS_PER_TRACE = 16_384
_MAX_STEPS = 1500


class LoopBody(ABC):
    """A loop's body and variables at one moment. A constructor may raise `UntraceableError`."""

    remark = ""

    @abstractmethod
    def read(self) -> list[Any] | None:
        """The variables' numbers and arrays, or `None` if they now hold anything else."""

    @abstractmethod
    def write(self, leaves: list[Any]) -> None: ...

    @abstractmethod
    def step(self, sandboxed: Callable[[Any], Any]) -> Step:
        """The body as a traceable function, with each user function wrapped by `sandboxed`."""

    def check(self, stepper: Stepper, sandboxes: Sequence[Sandbox]) -> None:  # noqa: B027
        """Raise an `UntraceableError` if the traced body must not be compiled after all."""


class FastForward:
    """Drives one loop. `work` keys the warm-up count, which adds up over the loop's runs."""

    def __init__(self, source: LoopSource, turn: Callable[[], LoopBody], work: Hashable):
        self._source, self._new_turn, self._work = source, turn, work
        self._pace = Backoff(_TURNS_PER_TRACE)
        self._ready: tuple[Hashable, LoopBody, Stepper] | None = None
        self._last_stepper: Stepper | None = None
        self._has_skipped = False
        self.done = 0
        self.outcome = _obstacle(source.iterators)
        """Whether the loop was compiled, or why not. `None` until that is known."""

    def elements(self, *, judge: bool = False) -> Iterator[Any]:
        """The elements left for Python. With `judge`, even a short loop is traced for `outcome`."""
        if self.outcome is not None:
            return self._source.elements(0)
        return self._forwarded(judge)

    def _forwarded(self, judge: bool) -> Iterator[Any]:
        count = 1 if judge else WARM_UP
        while True:
            stop = self.done + count
            for element in itertools.islice(self._source.elements(self.done), count):
                self.done += 1
                yield element
            if self.done < stop:
                return
            with contextlib.ExitStack() as locks:
                for iterator in sorted(self._source.iterators, key=id):
                    locks.enter_context(iterator.lock)
                if judge:
                    self._prepared(self._source.upcoming(self.done, 1))
                    judge, count, self._ready = False, WARM_UP, None
                elif self._is_worth_skipping(count):
                    count = self._skip()
                else:
                    count = WARM_UP

    def _is_worth_skipping(self, turns: int) -> bool:
        if not count_and_check(self._work, _STEPS_PER_TURN * turns):
            return False
        if self._last_stepper is not None and self._last_stepper.is_compiling:
            return False
        runs = [iterator.run for iterator in self._source.iterators]
        left = (run.plan.written.cardinality - run.position for run in runs)
        ends_soon = self._ready is None and any(0 <= count < _TURNS_PER_TRACE for count in left)
        return not ends_soon and may_compile_loops()

    def _skip(self) -> int:
        """Run as many turns as possible compiled. Returns how many turns Python runs next."""
        has_obstacle = _obstacle(self._source.iterators)  # The body may have started one anew.
        upcoming = None if has_obstacle else self._source.upcoming(self.done, self._pace.span)
        reached, ready = 0, self._prepared(upcoming)
        if upcoming and ready and (leaves := ready[0].read()) is not None:
            turn, stepper = ready
            self._last_stepper = stepper
            block = upcoming.block[: stepper.max_rows]
            reached, leaves = stepper.advance(block, leaves)
            turn.write(leaves)
            self.outcome, self._has_skipped = f"compiled{turn.remark}", True
            for iterator in self._source.iterators:
                iterator.run.advance(max(0, reached - 1))
            self.done += max(0, reached - 1)
            if reached == len(block):
                self._pace.went_on(reached)
                return 1
        self._ready = None  # What Python does next may change anything that the trace has read.
        return 2 + self._pace.stopped(reached)

    def _prepared(self, upcoming: Upcoming | None) -> tuple[LoopBody, Stepper] | None:
        if upcoming is None:
            return None
        if self._ready is None or self._ready[0] != upcoming.block.layout:
            self._ready = None
            try:
                turn = self._new_turn()
                self._ready = upcoming.block.layout, turn, _stepper(turn, upcoming)
                self.outcome = f"compiled once it is long{turn.remark}"
            except (UntraceableError, MixedTypesError) as error:
                earlier = "compiled at first, then " if self._has_skipped else ""
                self.outcome = f"{earlier}plain Python: {error}"
        return self._ready and self._ready[1:]


def _stepper(turn: LoopBody, upcoming: Upcoming) -> Stepper:
    """Trace the body as written or, failing that, with its source rewritten."""
    values = enumerate(inputs_of(upcoming.block.element_spec))
    inputs = tuple(Value(Type.python(int)) if n in upcoming.counters else x for n, x in values)
    if (leaves := turn.read()) is None:
        raise UntraceableError("it carries more than numbers")

    def attempt(rewrite: bool) -> Stepper:
        sandboxes: list[Sandbox] = []

        def sandboxed(function: Any) -> Any:
            sandboxes.append(sandbox := Sandbox(function, rewrite=rewrite))
            if sandbox.finding is not None:
                raise UntraceableError(sandbox.finding.reason)
            return sandbox.function

        def new_graph() -> ProgramBuilder:
            return ProgramBuilder(
                regular=False, rewritten=rewrite, merges=rewrite, budget=_MAX_STEPS
            )

        stepper = Stepper(turn.step(sandboxed), upcoming.block.structure, inputs, leaves, new_graph)
        for finding in filter(None, (sandbox.written() for sandbox in sandboxes)):
            raise UntraceableError(finding.reason)
        turn.check(stepper, sandboxes)
        return stepper

    with contextlib.suppress(UntraceableError):
        return attempt(False)
    return attempt(True)


def _obstacle(iterators: Sequence[DatasetIterator]) -> str | None:
    if len(set(iterators)) < len(iterators):
        return "plain Python: it zips an iterator with itself"
    reasons = (iterator.run.why_not_in_blocks() for iterator in iterators)
    return next((f"plain Python: {reason}" for reason in reasons if reason), None)
