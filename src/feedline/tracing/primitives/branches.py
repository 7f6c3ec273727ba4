"""Follows every path through a function's branches, and joins them into one list of steps.

Python lets a tracer answer `if` with one boolean only, so the function is called again for each
path. Steps that both sides of a branch share are moved before it. The rest run on that side's rows.
"""

import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from feedline.data.elements import Array
from feedline.tracing.inspection.bytecode import leads_to_raise
from feedline.tracing.ir.builder import CodePath, current, identity
from feedline.tracing.ir.program import Kernel, Primitive, Region, Type, UntraceableError, Value
from feedline.tracing.primitives.comparisons import MixedTypesError

T = TypeVar("T")

MAX_PATHS = 256
_MAX_PATHS_AT_FIRST = 16
TOO_MANY_PATHS = f"it has more than {MAX_PATHS} paths through its branches"

BLANK = object()
"""A placeholder for an output that nothing reads on this path."""


class Raises(Exception):
    """The function is sure to raise on this path. Its elements are left to the function itself."""


class TooManyPathsError(UntraceableError):
    """Ends the whole attempt to trace, and is never mistaken for the function's own error."""


class PathEnd(NamedTuple, Generic[T]):
    """A path that does not raise, and what it returned."""

    path: CodePath
    result: T


class _DeadEnd(NamedTuple):
    """A path on which the function raises."""

    is_blind: bool
    """Whether the error is the same for every row, so that raising it reads none of the element."""


class _Fork(NamedTuple):
    before: list[Value]
    condition: Value
    yes: Any
    no: Any
    """Each side is a `_Fork`, a `PathEnd` or a `_DeadEnd`."""


class CodePaths(Generic[T]):
    """Explores every path through `run`, starting from the end of the current path.

    Unless `exhaustive`, it gives up after a few paths, since a rewritten function may have fewer.
    """

    def __init__(self, run: Callable[[], T], *, exhaustive: bool = True):
        self.ends: list[PathEnd[T]] = []
        self._run = run
        self._left = MAX_PATHS if exhaustive else _MAX_PATHS_AT_FIRST
        self._builder = current()
        self._outer = self._builder.path
        self._tree = self._explore((), None)
        if not self.ends:
            raise Raises

    @property
    def results(self) -> list[T]:
        return [end.result for end in self.ends]

    def join(self, types: Sequence[Type], outputs: Callable[[int], Sequence[Any]]) -> list[Any]:
        """Add the steps of all paths to the current path, and return one operand for each type.

        `outputs(i)` gives the operands of `ends[i]`, and may add steps to that path.
        """
        operands = {}
        for index, end in enumerate(self.ends):
            with self._builder.following(end.path):
                operands[end.path] = tuple(outputs(index))
        joined = self._joined(self._tree, operands, types)
        assert joined is not None
        for step in joined.steps:
            self._outer.add(step)
        self._outer.draws = max(end.path.draws for end in self.ends)
        return list(joined.outputs)

    def _explore(self, script: tuple[bool, ...], earlier: CodePath | None) -> Any:
        """Follow the path that starts with `script`, then the other side of each later branch."""
        if not self._left:
            raise TooManyPathsError(TOO_MANY_PATHS)
        self._left -= 1
        path = CodePath(self._outer, script)
        tree: Any = self._follow(path)
        if earlier and path.segments[: len(script)] != earlier.segments[: len(script)]:
            raise UntraceableError("it makes a new object for each path through its branches")
        for depth in reversed(range(len(script), len(path.conditions))):
            other = self._explore((*path.script[:depth], False), path)
            tree = _Fork(path.segments[depth], path.conditions[depth], tree, other)
        return tree

    def _follow(self, path: CodePath) -> PathEnd[T] | _DeadEnd:
        try:
            with self._builder.following(path):
                end = PathEnd(path, self._run())
            if path.refusal is not None:
                raise path.refusal
        except Exception as error:
            if isinstance(error, MixedTypesError | TooManyPathsError) or not _is_users_error(error):
                raise path.refusal or error  # noqa: B904 (NumPy's error would hide the reason)
            return _DeadEnd(not path.segments[-1] and _is_constant(error))
        finally:
            # The error's traceback refers to this frame. That cycle would keep every caller's frame
            # alive, and with them an iterator that should close when it is dropped.
            path.refusal = None
        self.ends.append(end)
        return end

    def _joined(
        self, tree: Any, operands: dict[CodePath, tuple[Any, ...]], types: Sequence[Type]
    ) -> Region | None:
        if isinstance(tree, _DeadEnd):
            return None
        if isinstance(tree, PathEnd):
            return Region(tuple(tree.path.segments[-1]), operands[tree.path])
        yes, no = (self._joined(side, operands, types) for side in (tree.yes, tree.no))
        if yes and no:
            rest = self._branch(tree.condition, yes, no, types)
        elif side := yes or no:
            dead = tree.no if side is yes else tree.yes
            blind = isinstance(dead, _DeadEnd) and dead.is_blind
            check = self._builder.value(REQUIRE, tree.condition, expected=side is yes, blind=blind)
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
            value = self._builder.value
            branch = value(BRANCH, condition, *captured, yes=sides[0], no=sides[1], types=kinds)
            steps.append(branch)
            for number, index in enumerate(chosen):
                outputs[index] = value(PICK, branch, index=number, kind=types[index])
                steps.append(outputs[index])
        return Region(tuple(steps), tuple(outputs))


def decide(condition: Value) -> bool:
    """What a condition is on the current path."""
    return current().path.decide(condition)


def _is_users_error(error: Exception) -> bool:
    """Whether the function would raise here too, unlike a tracer that merely can't go on."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    unbound = isinstance(error, UnboundLocalError) and not current().merges
    is_raised = isinstance(error, Raises) or any(map(leads_to_raise, frames))
    return is_raised or unbound or _is_attribute_of_none(error)


def _is_attribute_of_none(error: Exception) -> bool:
    return isinstance(error, AttributeError) and error.name is not None and error.obj is None


def _is_constant(error: Exception) -> bool:
    """Whether the error is the function's own, and its arguments are all constants."""
    is_own = type(error) in (Exception, AssertionError, UnboundLocalError)
    is_own |= _is_attribute_of_none(error)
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
    """The type of a step with several results, which take `nbytes` of memory for each row."""
    return Type.of([nbytes], np.dtype(np.uint8))


REQUIRE = Primitive(
    "require",
    lambda condition, **_: condition.type,
    _lower_require,
    leaves_trace=lambda condition, expected, blind: not blind,
)
"""Refuses the rows for which a condition is not as `expected`. With `blind`, the user's function
reads no more leaves for a refused row than for any other row."""
BRANCH = Primitive("branch", lambda *operands, **_: several(), _lower_region, takes_uneven=True)
"""Takes a condition, and whatever its regions `yes` and `no` capture."""
EACH = Primitive("each", lambda *operands, kind, **_: kind, _lower_region, takes_uneven=True)
"""A comprehension. Takes a sequence and the values that `body` captures. For each `item`, the body
gives a flag that says whether to keep the result, and the result."""
ITEM = Primitive("item", lambda sequence, depth: sequence.type.item, _lower_region)
"""The loop variable that the body of `EACH` captures. It is never run as a step."""
PICK = Primitive(
    "pick",
    lambda results, index, kind: kind,
    lambda result, results, index, kind: operator.itemgetter(index),
    takes_uneven=True,
    owns_result=True,
)
"""Selects one result of a step that has several."""
