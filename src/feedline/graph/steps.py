"""A graph's steps, which are IR values that hold any object, and the schedules that run them.

A step's kernel is the eager call itself: NumPy's function, or the real iterator's `get_next`. So
both modes give the same values, and the tracer's rules are needed only for shapes and dtypes.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.tracing.ir.program import Kernel, Primitive, Region, Type, Value
from feedline.tracing.primitives.evaluator import Machine

StepFunction = Callable[..., Any] | None
"""What a step calls. `None` marks a step that must be fed, such as a placeholder."""

running: contextvars.ContextVar[Any] = contextvars.ContextVar("running", default=None)
"""The session whose `run` is under way."""


def _lower(result: Type, *operands: Any, function: Any, arity: int, label: str) -> Kernel:
    def kernel(*values: Any) -> Any:
        try:
            return function(*values[:arity])
        except Exception as error:
            error.add_note(f"In {label}.")
            raise

    return kernel


_OBJECT = Type.of((), np.dtype(object))
_CALL = Primitive("graph call", lambda *_, **__: _OBJECT, _lower, takes_uneven=True)


@dataclass(frozen=True, eq=False, repr=False)
class Step(Value):
    serial: int = 0
    scope: object = None
    """The branch or loop that the step is in, or `None` at the top level."""

    @classmethod
    def of(
        cls,
        function: StepFunction,
        operands: Sequence[Step],
        after: Sequence[Step],
        label: str,
        serial: int,
        scope: object,
    ) -> Self:
        """A new step. `after` are control dependencies, whose values `function` does not get."""
        parameters = ("function", function), ("arity", len(operands)), ("label", label)
        return cls(_OBJECT, _CALL, (*operands, *after), parameters, serial, scope)


class Schedule:
    """The steps of one scope that some outputs need, in the order that they were made."""

    def __init__(self, outputs: Sequence[Step], given: Sequence[Step] = (), scope: object = None):
        self.steps = sorted(_needed(outputs, set(given), scope), key=operator.attrgetter("serial"))
        region = Region(tuple(self.steps), tuple(outputs))
        self.captured: list[Any] = [x for x in region.captured if x not in set(given)]
        """The steps of enclosing scopes whose values the schedule needs."""
        self.run = Machine([*given, *self.captured], region).values
        """A function from the values of `given` and `captured` to the values of `outputs`."""

    def unfed(self) -> list[str]:
        """The labels of the placeholders among its steps."""
        parameters = (dict(step.parameters) for step in self.steps)
        return [each["label"] for each in parameters if each["function"] is None]


def _needed(outputs: Sequence[Step], given: set[Step], scope: object) -> set[Step]:
    found: set[Step] = set()
    waiting = list(outputs)
    while waiting:
        if (step := waiting.pop()).scope is scope and step not in found and step not in given:
            found.add(step)
            waiting += step.operands
    return found
