"""A graph's steps are values of the IR. Each holds one object, and a `Machine` runs them."""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.tracing.ir.program import Kernel, Primitive, Region, Type, Value
from feedline.tracing.primitives.evaluator import Machine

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
    """The branch or loop that it is in."""

    @classmethod
    def of(
        cls,
        function: Callable[..., Any] | None,
        operands: Sequence[Step],
        after: Sequence[Step],
        label: str,
        serial: int,
        scope: object,
    ) -> Step:
        """The steps that it comes `after` are operands that the function does not get."""
        parameters = ("function", function), ("arity", len(operands)), ("label", label)
        return cls(_OBJECT, _CALL, (*operands, *after), parameters, serial, scope)


class Schedule:
    """The steps of one scope that some outputs need, in the order that they were made."""

    def __init__(self, outputs: Sequence[Step], given: Sequence[Step] = (), scope: object = None):
        self.steps = sorted(needed(outputs, set(given), scope), key=operator.attrgetter("serial"))
        region = Region(tuple(self.steps), tuple(outputs))
        self.captured: list[Any] = [x for x in region.captured if x not in set(given)]
        """What it takes from the scopes around it."""
        self.run = Machine([*given, *self.captured], region).values
        """From the values of the given steps and then the captured ones, those of the outputs."""

    def unfed(self) -> list[str]:
        """The labels of the placeholders among its steps."""
        parameters = (dict(step.parameters) for step in self.steps)
        return [each["label"] for each in parameters if each["function"] is None]


def needed(outputs: Iterable[Step], given: Collection[Step], scope: object) -> set[Step]:
    found: set[Step] = set()
    waiting = list(outputs)
    while waiting:
        if (step := waiting.pop()).scope is scope and step not in found and step not in given:
            found.add(step)
            waiting += step.operands
    return found
