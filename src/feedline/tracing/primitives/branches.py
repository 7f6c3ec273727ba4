"""Follows every way through a function's branches, and joins them into one list of steps.

Python lets a tracer answer `if` with one boolean only, so the function is called again for each
way. Steps that both sides of a branch share are moved before it. The rest run on that side's rows.
"""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from feedline.data.elements import Array
from feedline.tracing.inspection.bytecode import leads_to_raise
from feedline.tracing.ir.builder import CodePath, current, identity
from feedline.tracing.ir.program import Kernel, Primitive, Region, Type, UntraceableError, Value
from feedline.tracing.primitives.comparisons import MixedTextError

T = TypeVar("T")

MAX_WAYS = 256
_MAX_WAYS_AT_FIRST = 16
TOO_MANY_WAYS = f"it has more than {MAX_WAYS} ways through its branches"

BLANK = object()
"""An output that nothing will read on this way."""


class Raises(Exception):
    """The function is sure to raise on this way. Its elements are left to the function itself."""


class TooManyPathsError(UntraceableError):
    """It ends the whole attempt, and is never taken for an error of the function's own."""


class PathEnd(NamedTuple, Generic[T]):
    """A way that does not raise, and what it returned."""

    way: CodePath
    result: T


class _DeadEnd(NamedTuple):
    """A way on which the function raises."""

    is_blind: bool
    """Whether the error is the same for every row, so that raising it reads none of the element."""


class _Fork(NamedTuple):
    before: list[Value]
    condition: Value
    yes: Any
    no: Any
    """Each is a `_Fork`, an `PathEnd` or a `_DeadEnd`."""


class CodePaths(Generic[T]):
    """All the ways through `run`, from the point that the current way has reached.

    Unless `patient`, it gives up after a few, since a rewritten function may have far fewer.
    """

    def __init__(self, run: Callable[[], T], *, patient: bool = True):
        self.ends: list[PathEnd[T]] = []
        self._run = run
        self._left = MAX_WAYS if patient else _MAX_WAYS_AT_FIRST
        self._graph = current()
        self._outer = self._graph.way
        self._tree = self._explore((), None)
        if not self.ends:
            raise Raises

    @property
    def results(self) -> list[T]:
        return [end.result for end in self.ends]

    def join(self, types: Sequence[Type], outputs: Callable[[int], Sequence[Any]]) -> list[Any]:
        """Add the steps to the current way, and give its operands of these types.

        `outputs` gives them for the end at an index, and may add steps to that end.
        """
        operands = {}
        for index, end in enumerate(self.ends):
            with self._graph.following(end.way):
                operands[end.way] = tuple(outputs(index))
        joined = self._joined(self._tree, operands, types)
        assert joined is not None
        for step in joined.steps:
            self._outer.add(step)
        self._outer.draws = max(end.way.draws for end in self.ends)
        return list(joined.outputs)

    def _explore(self, script: tuple[bool, ...], earlier: CodePath | None) -> Any:
        """Follow the way that starts with `script`, then the other side of each later branch."""
        if not self._left:
            raise TooManyPathsError(TOO_MANY_WAYS)
        self._left -= 1
        way = CodePath(self._outer, script)
        tree: Any = self._follow(way)
        if earlier and way.stretches[: len(script)] != earlier.stretches[: len(script)]:
            raise UntraceableError("it makes a new object for each way through its branches")
        for depth in reversed(range(len(script), len(way.conditions))):
            other = self._explore((*way.script[:depth], False), way)
            tree = _Fork(way.stretches[depth], way.conditions[depth], tree, other)
        return tree

    def _follow(self, way: CodePath) -> PathEnd[T] | _DeadEnd:
        try:
            with self._graph.following(way):
                end = PathEnd(way, self._run())
            if way.refusal is not None:
                raise way.refusal
        except Exception as error:
            if isinstance(error, MixedTextError | TooManyPathsError) or not _is_meant(error):
                raise way.refusal or error  # noqa: B904 (NumPy's error would hide the reason)
            return _DeadEnd(not way.stretches[-1] and _is_constant(error))
        finally:
            # Its traceback leads back here. That cycle would keep every caller's frame alive,
            # and with them an iterator that should close when it is dropped.
            way.refusal = None
        self.ends.append(end)
        return end

    def _joined(
        self, tree: Any, operands: dict[CodePath, tuple[Any, ...]], types: Sequence[Type]
    ) -> Region | None:
        if isinstance(tree, _DeadEnd):
            return None
        if isinstance(tree, PathEnd):
            return Region(tuple(tree.way.stretches[-1]), operands[tree.way])
        yes, no = (self._joined(side, operands, types) for side in (tree.yes, tree.no))
        if yes and no:
            rest = self._branch(tree.condition, yes, no, types)
        elif side := yes or no:
            dead = tree.no if side is yes else tree.yes
            is_blind = isinstance(dead, _DeadEnd) and dead.is_blind
            check = self._graph.value(REQUIRE, tree.condition, expected=side is yes, blind=is_blind)
            rest = Region((check, *side.steps), side.outputs)
        else:
            return None
        return Region(tuple(dict.fromkeys((*tree.before, *rest.steps))), rest.outputs)

    def _branch(self, condition: Value, yes: Region, no: Region, types: Sequence[Type]) -> Region:
        shared = set(yes.steps) & set(no.steps)
        steps = [step for step in yes.steps if step in shared]
        own = [tuple(step for step in side.steps if step not in shared) for side in (yes, no)]
        inner = {*own[0], *own[1]}

        outputs: list[Any] = []
        chosen: list[int] = []
        for index, pair in enumerate(zip(yes.outputs, no.outputs, strict=True)):
            given = [x for x in pair if x is not BLANK] or [BLANK]
            outputs.append(given[0])
            if pair[0] is True and pair[1] is False and types[index] == condition.type:
                outputs[index] = condition
            elif identity(given[0]) != identity(given[-1]) or identity(given[0]) in inner:
                chosen.append(index)

        if chosen or inner:
            sides = [
                Region(part, tuple(side.outputs[index] for index in chosen))
                for part, side in zip(own, (yes, no), strict=True)
            ]
            captured = dict.fromkeys((*sides[0].captured, *sides[1].captured))
            kinds = tuple(types[index] for index in chosen)
            value = self._graph.value
            branch = value(BRANCH, condition, *captured, yes=sides[0], no=sides[1], types=kinds)
            steps.append(branch)
            for number, index in enumerate(chosen):
                outputs[index] = value(PICK, branch, index=number, kind=types[index])
                steps.append(outputs[index])
        return Region(tuple(steps), tuple(outputs))


def decide(condition: Value) -> bool:
    """What a condition is on the current way."""
    return current().way.decide(condition)


def _is_meant(error: Exception) -> bool:
    """Whether the function would raise here too, unlike a tracer that merely can't go on."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    unbound = isinstance(error, UnboundLocalError) and not current().merges
    on_none = isinstance(error, AttributeError) and error.name is not None and error.obj is None
    return isinstance(error, Raises) or unbound or on_none or any(map(leads_to_raise, frames))


def _is_constant(error: Exception) -> bool:
    """Whether the trace got as far as the function's own error, and that holds only constants."""
    is_own = type(error) in (Exception, AssertionError, UnboundLocalError) or (
        isinstance(error, AttributeError) and error.name is not None and error.obj is None
    )
    holds_constants = all(type(argument) in (str, int, float) for argument in error.args)
    return is_own and holds_constants and error.__cause__ is None


def _lower_require(result: Type, condition: Value, *, expected: bool, blind: bool) -> Kernel:
    def kernel(column: Array) -> Array:
        if np.count_nonzero(column) != expected * len(column):
            raise Raises
        return column

    return kernel


def _lower_region(result: Type, *operands: Any, **parameters: Any) -> Kernel:
    raise NotImplementedError("The evaluator runs regions itself.")


def several(nbytes: int = 0) -> Type:
    """The type of a step that has several results, and needs so much memory for each row."""
    return Type.of([nbytes], np.dtype(np.uint8))


REQUIRE = Primitive(
    "require",
    lambda condition, **_: condition.type,
    _lower_require,
    leaves_trace=lambda condition, expected, blind: not blind,
)
"""Refuses the rows for which a condition is not as `expected`. With `blind`, the function reads
nothing of those rows that it does not read of the others."""
BRANCH = Primitive("branch", lambda *operands, **_: several(), _lower_region, takes_uneven=True)
"""Takes a condition, and whatever its regions `yes` and `no` capture."""
EACH = Primitive("each", lambda *operands, kind, **_: kind, _lower_region, takes_uneven=True)
"""Takes a sequence, and whatever its `body` captures. For each `item`, that gives whether to keep
a result, and the result."""
ITEM = Primitive("item", lambda sequence, depth: sequence.type.item, _lower_region)
"""What the body of `EACH` captures in the place of an item. It is no step."""
PICK = Primitive(
    "pick",
    lambda results, index, kind: kind,
    lambda result, results, index, kind: operator.itemgetter(index),
    takes_uneven=True,
    owns_result=True,
)
"""One of several results."""
