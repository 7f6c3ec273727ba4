"""A program under construction, and the code path that is being recorded."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import re
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline.tracing.ir.overflow import REPORT
from feedline.tracing.ir.program import PLACE, Primitive, UntraceableError, Value, values_among

_MAX_DECISIONS = 200
_LARGE = 1024  # A constant with more items is identified by its address.
_THEMSELVES = (Value, Primitive, str, bytes, type, np.ufunc, types.NoneType)
_AS_PRINTED = (int, float, complex, slice, range, np.dtype)

_current = contextvars.ContextVar["ProgramBuilder | None"]("builder", default=None)


class CodePath:
    """One call of the function. Each `if` on a value gets the next answer in `script`, or true."""

    def __init__(self, outer: CodePath | None = None, script: tuple[bool, ...] = ()):
        self.script = script
        self.conditions: list[Value] = []
        self.segments: list[list[Value]] = [[]]
        """The steps before the first condition, and after each."""
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.draws: int = 0 if outer is None else outer.draws
        self.refusal: UntraceableError | None = None
        self._computed: set[Value] = set() if outer is None else outer._computed.copy()
        self._decided: dict[Value, bool] = {} if outer is None else outer._decided.copy()

    def add(self, step: Value) -> Value:
        if step not in self._computed:
            self._computed.add(step)
            self.segments[-1].append(step)
        return step

    def decide(self, condition: Value) -> bool:
        if condition not in self._decided:
            if (count := len(self.conditions)) == _MAX_DECISIONS:
                refuse("it loops for as long as a value decides")
            if count == len(self.script):
                self.script += (True,)
            self._decided[condition] = self.script[count]
            self.conditions.append(condition)
            self.segments.append([])
        return self._decided[condition]


class ProgramBuilder:
    """Records steps. The same computation gives the same `Value`, on whichever path it occurs."""

    def __init__(
        self, *, regular: bool, rewritten: bool = False, merges: bool = False, budget: int = 20_000
    ):
        self.regular = regular
        """Whether every element will run through the program and none through the function.
        Only then may a list's items get a common type before they are used: otherwise an
        element's value would depend on the block it fell in."""
        self.rewritten = rewritten
        """Whether the function's source was rewritten, and the arrays that it makes are traced."""
        self.merges = merges
        """Whether paths are merged again after each statement and call."""
        self._budget = budget
        """How many more steps may be requested, on all paths together."""
        # These two end up in the `Program`, which describes them.
        self.retypes = False
        self.draws: set[int | None] = set()
        self.permutes = False
        """Whether any array so far may have its axes in an unusual order in memory."""
        self.viewed: list[tuple[Any, Any]] = []
        """Each array of the function's that a tracer views, and a copy to detect later writes."""
        self.path = CodePath()
        self._choices: dict[Value, list[Any]] = {}
        self._values: dict[Hashable, Value] = {}
        self._kept: list[Any] = []  # Keeps constants alive, so that no `id` in a key is reused.

    @property
    def is_spent(self) -> bool:
        return not self._budget

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with np.errstate(all="call", call=self._note_report):
                yield
        finally:
            _current.reset(token)

    def _note_report(self, message: str, flags: int) -> None:
        """NumPy calls this for arithmetic on constants, which is done once and not for each row."""
        self.path.add(self.value(REPORT, PLACE, message=message))

    @contextlib.contextmanager
    def following(self, path: CodePath) -> Iterator[None]:
        outer, self.path = self.path, path
        try:
            yield
        finally:
            self.path = outer

    def note_choice(self, result: Any, operands: Sequence[Any]) -> None:
        """Remember that a value is always one of some operands, if those are all constants."""
        options = [x for operand in operands for x in self.choices(operand)]
        if isinstance(result, Value) and not any(isinstance(x, Value) for x in options):
            self._choices[result] = options

    def choices(self, operand: Any) -> list[Any]:
        """The constants that an operand may equal, if known, or else just the operand."""
        return self._choices.get(operand, [operand]) if isinstance(operand, Value) else [operand]

    def value(self, primitive: Primitive, *operands: Any, **parameters: Any) -> Value:
        """The result of a step, without adding the step to any path."""
        if not self._budget:
            refuse("it has too many steps, once its loops and branches are written out")
        self._budget -= 1
        values = list(values_among(operands))
        if not values:
            refuse("it needs a value that its branches make differently")
        if not primitive.takes_uneven and any(x.type.ragged_rank for x in values):
            refuse("it computes with a Ragged, and not with its flat_values")
        if (known := self._values.get(key := identity((primitive, operands, parameters)))) is None:
            with np.errstate(all="ignore"):  # Type inference computes on made-up examples.
                result = primitive.infer(*operands, **parameters)
            new = Value(result, primitive, operands, tuple(parameters.items()))
            known = self._values[key] = self.interned(new)
        return known

    def interned(self, step: Value) -> Value:
        """The earlier step that computes the same value, if there is one, or else `step`."""
        # How an operation was spelt decides its type, but not its value.
        meaning = [pair for pair in step.parameters if pair[0] != "spelling"]
        self._kept.append(step)
        key = identity((step.primitive, step.operands, meaning, repr(step.type)))
        return self._values.setdefault(key, step)


def tracing() -> ProgramBuilder | None:
    """The builder of the trace in progress, or `None` outside a trace."""
    return _current.get()


def current() -> ProgramBuilder:
    builder = _current.get()
    assert builder is not None
    return builder


def emit(primitive: Primitive, *operands: Any, **parameters: Any) -> Value:
    """Add a step to the current path, and give its result."""
    builder = current()
    return builder.path.add(builder.value(primitive, *operands, **parameters))


def refuse(reason: str) -> NoReturn:
    """End the trace, for a reason that `explain()` shows."""
    if (builder := tracing()) is None:  # The sandbox hashes a stand-in as it copies a set or dict.
        raise UntraceableError(reason)
    # Recorded as well as raised, since NumPy swallows some errors and tries a fallback.
    path = builder.path
    path.refusal = path.refusal or UntraceableError(reason)
    raise path.refusal


def identity(part: Any) -> Any:
    """A key that is equal for two constants only if they act alike, unlike 1 and 1.0."""
    if type(part) is tuple:
        return tuple, *map(identity, part)
    if isinstance(part, _THEMSELVES):
        return part
    if isinstance(part, _AS_PRINTED):
        return type(part), repr(part)
    if isinstance(part, np.ndarray) and part.size > _LARGE and not part.flags.writeable:
        return part.ctypes.data, part.dtype.str, part.shape, part.strides
    if isinstance(part, np.ndarray | np.generic):
        contents = identity(part.tolist()) if part.dtype.hasobject else part.tobytes()
        return type(part), part.dtype.str, part.shape, contents
    parts = _parts(part)
    return id(part) if parts is None else (type(part), *map(identity, parts))


def holds(constant: Any, classes: tuple[type, ...]) -> bool:
    """Whether a constant is an instance of one of the classes, or has one among its parts."""
    if isinstance(constant, _THEMSELVES):
        return False
    if isinstance(constant, classes):
        return True
    return any(holds(part, classes) for part in _parts(constant) or ())


def _parts(constant: Any) -> Any:
    """The parts that decide how a constant behaves, or `None` to compare it by identity."""
    if isinstance(constant, tuple | list | set | frozenset | dict):
        items = constant.items() if isinstance(constant, dict) else constant
        return items if len(constant) <= _LARGE or isinstance(constant, tuple) else None
    if isinstance(constant, functools.partial):
        return constant.func, constant.args, constant.keywords
    if isinstance(constant, re.Pattern):
        return constant.pattern, constant.flags
    if isinstance(constant, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return constant.__name__, constant.__self__
    if dataclasses.is_dataclass(constant):
        return [getattr(constant, field.name) for field in dataclasses.fields(constant)]
    return None
