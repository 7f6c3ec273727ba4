"""Runs a program whose every row depends on the row before, as one compiled loop.

Steps that can't be lowered are run first, on the whole block, provided that no state reaches them.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.compiling.lowering import Lowering
from feedline.compiling.row_loop import RowLoop, unless_flagged
from feedline.compiling.support import can_lower, is_plain
from feedline.data import nest
from feedline.data.block import Columns
from feedline.data.components import name_of
from feedline.data.elements import Array
from feedline.engine.draws import DrawPositions
from feedline.tracing.ir.overflow import is_error
from feedline.tracing.ir.program import Program, Region, UntraceableError, Value, values_among
from feedline.tracing.primitives.branches import BRANCH, PICK
from feedline.tracing.primitives.elementwise import CONSTANT
from feedline.tracing.primitives.evaluator import Evaluator

_MAX_STEPS = 1000
_MAX_GUARDED = 256
"""The most items of a step that is hoisted out of its branch, and so runs for every row."""
_MAX_BYTES = 8 << 20
_SHORTEST_SPAN = 1024


class LoopResult(NamedTuple):
    reached: int
    """The first row that has to be left to Python, or the block's length."""
    states: list[Array]
    results: list[Any]
    """Columns, valid up to `reached`."""


class Recurrence:
    """A compiled loop over a region, whose outputs are results and then the next states."""

    def __init__(self, region: Region, inputs: Sequence[Value | None], states: Sequence[Value]):
        count = len(region.outputs) - len(states)
        results, nexts = region.outputs[:count], region.outputs[count:]
        dependent = set(states)
        for step in region.walk():
            if not dependent.isdisjoint(values_among(step.operands)):
                dependent.add(step)
        steps = list(dict.fromkeys(_unfolded(region.steps, dependent)))
        self._from_loop = [isinstance(x, Value) and x in dependent for x in results]
        ready = [x for x, late in zip(results, self._from_loop, strict=True) if not late]
        in_numpy = {x for x in steps if not _is_lowered(x, dependent)}
        early = _closure(steps, in_numpy.union(values_among(ready)))
        for step in steps:
            if step in early and step in dependent and not can_lower(step):
                raise UntraceableError(
                    f"its state goes through {_name_of(step)}, which only NumPy or Python can run"
                )
        if any(x.type.size > _MAX_GUARDED for x in early.difference(region.steps)):
            raise UntraceableError("a branch has heavy work that only NumPy can do")
        if not all(is_plain(state.type) for state in states) or len(steps) > _MAX_STEPS:
            raise UntraceableError("its state is not just numbers, or it is too long")

        outputs = (*(x for x, late in zip(results, self._from_loop, strict=True) if late), *nexts)
        used = [*outputs, *(x for step in steps if step not in early for x in _needs(step))]
        given = list(dict.fromkeys(x for x in values_among(used) if x in early or x in inputs))
        self._loop = RowLoop(Lowering(Region(region.steps, outputs), given, states, skipped=early))
        self._count = len(given)
        leaves = (*given, *ready)
        hoisted = tuple(step for step in steps if step in early)
        structure = nest.structure_of((0,) * len(leaves))
        program = Program(
            hoisted, leaves, inputs=tuple(inputs), structure=structure, input_spec=None, spec=None
        )
        self._before = Evaluator(program)

    @property
    def max_rows(self) -> int:
        """The most rows to run at once, which bounds the memory of the steps that NumPy runs."""
        return max(2, _MAX_BYTES // max(self._before.row_bytes, 1))

    @property
    def is_compiling(self) -> bool:
        """Whether `run` would reach no row, for want of the kernel that it has asked for."""
        return self._loop.is_compiling

    def run(
        self,
        block: Columns,
        states: Sequence[Array],
        places: DrawPositions | None = None,
        *,
        behind: int = 0,
    ) -> LoopResult:
        """Run the loop on a block. The states returned lag `behind` rows behind the row reached."""
        if (prepared := self._prepared(block, places)) is None:
            return LoopResult(0, list(states), [])
        columns, ready = prepared.columns[: self._count], iter(prepared.columns[self._count :])
        count, results = len(prepared), self._loop.allocate_results(len(prepared))

        def run(start: int, stop: int, before: Sequence[Array]) -> tuple[int, list[Array]]:
            after = [np.array(state, order="C") for state in before]
            loop = functools.partial(self._loop, columns, after, results, range(start, stop))
            # Only Python can raise NumPy's warning for the element that it belongs to.
            reached = unless_flagged(loop) if _warnings_are_errors() else loop()
            return start if reached is None else reached, after

        reached, after = run(0, count - behind, states)
        if behind and reached == count - behind:
            reached = run(reached, count, after)[0]
        if reached < count:
            after = run(0, max(0, reached - behind), states)[1]
        late = iter(results)
        return LoopResult(reached, after, [next(late if x else ready) for x in self._from_loop])

    def _prepared(self, block: Columns, places: DrawPositions | None) -> Columns | None:
        """Run the hoisted steps on the block, halving it while they fail. `None` if none works."""
        count = len(block)
        while True:
            block = block[:count]
            places = places and places._replace(positions=places.positions[:count])
            try:
                # Some steps run for rows that would never reach them, so NumPy must not warn.
                mode: Any = "raise" if _warnings_are_errors() else "ignore"
                with np.errstate(all=mode, under="ignore"):
                    prepared = self._before(block, places)
            except Exception:
                prepared = None
            if isinstance(prepared, Columns) or len(block) <= _SHORTEST_SPAN:
                return prepared if isinstance(prepared, Columns) else None
            count //= 2


class Backoff:
    """Backs off from a compiled loop that stops so often that restarts cost more than it gains."""

    def __init__(self, cost: int):
        """`cost` is how many elements Python gets through in the time of one start."""
        self.span = 4 * _SHORTEST_SPAN
        """The most rows to try at once."""
        self._cost = cost
        self._gained = self._pause = 0

    def went_on(self, rows: int) -> None:
        self._gained += rows
        self.span = max(self.span, 8 * self._gained)

    def stopped(self, rows: int) -> int:
        """How many elements to leave to Python, beyond the one at fault."""
        gained, self._gained = self._gained + rows, 0
        self.span = max(_SHORTEST_SPAN, 2 * gained)
        self._pause = 0 if gained >= self._cost else max(self._cost, 2 * self._pause)
        return self._pause


def may_compile_loops() -> bool:
    """False if the user has asked NumPy for errors, which a compiled loop would not raise."""
    return set(np.geterr().values()) <= {"warn", "ignore"}


def _warnings_are_errors() -> bool:
    return any(map(is_error, ("over", "divide", "invalid")))


def _is_lowered(step: Value, dependent: set[Value]) -> bool:
    if step.primitive is BRANCH and step not in dependent:
        return all(map(can_lower, Region((step,), ()).walk()))
    return can_lower(step)


def _sides(branch: Value) -> list[Region]:
    return [side for _, side in branch.parameters if isinstance(side, Region)]


def _unfolded(steps: Sequence[Value], dependent: set[Value]) -> Iterator[Value]:
    """The steps, with those within each branch that is lowered."""
    for step in steps:
        yield step
        if step.primitive is BRANCH and _is_lowered(step, dependent):
            for side in _sides(step):
                yield from _unfolded(side.steps, dependent)


def _closure(steps: Sequence[Value], wanted: set[Value]) -> set[Value]:
    """The `wanted` steps, the steps that they depend on, and every `PICK` of either."""
    for step in reversed(steps):
        if step in wanted:
            wanted.update(values_among(step.operands))
    return {x for x in steps if x in wanted or (x.primitive is PICK and x.operands[0] in wanted)}


def _needs(step: Value) -> Sequence[Any]:
    """The operands that the loop reads for a step, not counting the steps within a branch."""
    if step.primitive is BRANCH:
        return [step.operands[0], *(x for side in _sides(step) for x in side.outputs)]
    return () if step.primitive is CONSTANT else step.operands


def _name_of(step: Value) -> str:
    assert step.primitive is not None
    function = dict(step.parameters).get("function")
    return f"a {step.primitive.name}" if function is None else name_of(function)
