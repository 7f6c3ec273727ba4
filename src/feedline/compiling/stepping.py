"""Compiles one turn of a Python loop: from an element and some variables to their new values.

A variable keeps the very types that Python gives it. `max(0, total + x)` is an `int` after some
turns and a float after others, so a variable has a place for each of its types, and flags.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.compiling.recurrence import Recurrence
from feedline.compiling.support import is_plain
from feedline.data import nest
from feedline.data.block import Columns
from feedline.data.elements import Array
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import Form, Region, Type, UntraceableError, Value, type_of
from feedline.tracing.primitives.branches import BLANK
from feedline.tracing.recording import explaining
from feedline.tracing.tracers.base import (
    Mixed,
    Traced,
    kind_of,
    operand_of,
    options_of,
    require,
    wrap,
)
from feedline.tracing.tracers.heap import Heap
from feedline.tracing.tracers.merging import merged

Step = Callable[[Any, list[Any]], list[Any]]

_MAX_TYPES = 4
_MAX_STATE_BYTES = 16 << 20
_FLAG = Type.python(bool)


def is_number(leaf: Any) -> bool:
    """Whether a leaf is a number or an array that a compiled loop can carry."""
    known = type(leaf) in (bool, int, float, np.ndarray) or isinstance(leaf, np.number | np.bool_)
    return known and np.asarray(leaf).dtype.kind in "biuf" and is_plain(type_of(leaf))


class _Variable:
    """A loop variable. It has one state for each possible type, and flags if there are several."""

    def __init__(self, kinds: list[Type]):
        self.kinds = kinds
        self.values = [Value(kind) for kind in kinds]
        self.flags = [Value(_FLAG) for _ in kinds] if len(kinds) > 1 else []
        options = list(map(wrap, self.values))
        self.tracer = Mixed(self.flags, options) if self.flags else options[0]
        for option in options:
            option._frozen = bool(self.flags)

    @property
    def is_changed_in_place(self) -> bool:
        return not self.flags and self.tracer._value is not self.values[0]

    def outputs(self, result: Any) -> list[Any]:
        """The operands for the variable's next states, given its value `result` after a turn."""
        given = result._flags if isinstance(result, Mixed) else [True]
        operands: list[Any] = [BLANK] * len(self.kinds)
        flags: list[Any] = [False] * len(self.kinds)
        for option, flag in zip(options_of(result), given, strict=True):
            own = _index(self.kinds, kind_of(option))
            assert own is not None
            operands[own] = option._value if isinstance(option, Traced) else operand_of(option)
            flags[own] = flag
        return operands + flags if self.flags else operands

    def states(self, leaf: Any) -> list[Array]:
        """Encode a number or an array as states. Raises `OverflowError` if no state can hold it."""
        own = _index(self.kinds, type_of(leaf))
        if own is None:
            raise OverflowError
        arrays = [kind.zeros() for kind in self.kinds]
        arrays[own][...] = leaf
        return arrays + [np.array(n == own) for n in range(len(self.flags))]

    def leaf(self, states: Sequence[Array], old: Any) -> Any:
        """Decode states into a value. Returns the `old` array itself if the contents are equal."""
        own = int(np.argmax(states[len(self.kinds) :])) if self.flags else 0
        new, form = states[own], self.kinds[own].form
        if form is not Form.ARRAY:
            return new.item() if form is Form.PYTHON else new[()]
        if self.is_changed_in_place:
            old[...] = new
        is_same = _index(self.kinds, type_of(old)) == own and old.tobytes() == new.tobytes()
        return old if is_same else new


def _index(kinds: Sequence[Type], kind: Type) -> int | None:
    return next((n for n, other in enumerate(kinds) if repr(other) == repr(kind)), None)


class Stepper:
    """Compiles `step`, which maps an element and variables to new variables, or raises to exit."""

    def __init__(
        self,
        step: Step,
        structure: nest.Structure,
        inputs: Sequence[Value | None],
        leaves: Sequence[Any],
        new_builder: Callable[[], ProgramBuilder],
    ):
        kinds = [[type_of(leaf)] for leaf in leaves]
        if sum(options[0].nbytes for options in kinds) > _MAX_STATE_BYTES:
            raise UntraceableError("its arrays are too large to copy for each block")
        while True:
            self.variables = [_Variable(options.copy()) for options in kinds]
            builder = new_builder()
            with explaining(builder):
                results = self._traced(builder, step, lambda: structure.build(map(wrap, inputs)))
                if not _widened(kinds, results):
                    pairs = zip(self.variables, results, strict=True)
                    outputs = tuple(x for variable, new in pairs for x in variable.outputs(new))
                    break
        states = [x for variable in self.variables for x in (*variable.values, *variable.flags)]
        region = Region(tuple(builder.path.segments[0]), outputs)
        self._recurrence = Recurrence(region, inputs, states)

    @property
    def max_rows(self) -> int:
        return self._recurrence.max_rows

    @property
    def is_compiling(self) -> bool:
        return self._recurrence.is_compiling

    def advance(self, block: Columns, leaves: Sequence[Any]) -> tuple[int, list[Any]]:
        """Run a block. Returns how many rows ran, and the leaves from before the last such row."""
        try:
            pairs = zip(self.variables, leaves, strict=True)
            states = [variable.states(leaf) for variable, leaf in pairs]
        except OverflowError:
            return 0, list(leaves)
        progress = self._recurrence.run(block, [x for each in states for x in each], behind=1)
        after = iter(progress.states)
        groups = ([next(after) for _ in each] for each in states)
        return progress.reached, list(map(_Variable.leaf, self.variables, groups, leaves))

    def _traced(self, builder: ProgramBuilder, step: Step, element: Callable[[], Any]) -> list[Any]:
        tracers = [variable.tracer for variable in self.variables]

        def turn() -> list[Any]:
            results = step(element(), tracers.copy())
            require(not _gives_second_name(tracers, results))
            return results

        results: list[Any] = merged(turn, Heap(*tracers))
        if builder.path.conditions or builder.draws:
            problem = "draws random numbers" if builder.draws else "carries more than numbers"
            raise UntraceableError(f"it {problem}")
        for variable, result in zip(self.variables, results, strict=True):
            tracer = variable.tracer
            names = sum(isinstance(x, Traced) and x._root is tracer for x in results)
            is_aliased = result is not tracer or names > 1 or tracer._frozen
            if variable.is_changed_in_place and is_aliased:
                raise UntraceableError("it changes an array in place that it also assigns")
        return results


def _gives_second_name(olds: Sequence[Any], news: Sequence[Any]) -> bool:
    """Whether a variable now aliases another array. Copying the states would break the alias."""
    kept, roots = {id(old) for old, new in zip(olds, news, strict=True) if new is old}, []
    for old, new in zip(olds, news, strict=True):
        for option in () if new is old else options_of(new):
            if isinstance(option, np.ndarray):
                roots.append(id(option if option.base is None else option.base))
                if not option.flags.writeable:
                    kept.add(roots[-1])
            elif isinstance(option, Traced) and option._can_change:
                roots.append(id(option._root))
                if option._root._frozen:
                    kept.add(roots[-1])
    # An array may move between variables, as in `before, now = now, now * 2`, but not swap.
    passed = [id(old) in roots for old in olds]
    takers = [isinstance(new, Traced) and any(new._root is old for old in olds) for new in news]
    swaps = any(map(operator.and_, passed, takers))
    return swaps or len(set(roots)) < len(roots) or not kept.isdisjoint(roots)


def _widened(kinds: Sequence[list[Type]], results: Sequence[Any]) -> bool:
    """Add the results' types to each variable's known types, and say whether any was new."""
    before = sum(map(len, kinds))
    for known, result in zip(kinds, results, strict=True):
        for kind in map(kind_of, options_of(result)):
            if _index(known, kind) is None:
                known.append(kind)
            if not is_plain(kind) or kind.is_list or len(known) > _MAX_TYPES:
                raise UntraceableError(f"a variable that is {known[0]} becomes {kind}")
    return sum(map(len, kinds)) > before
