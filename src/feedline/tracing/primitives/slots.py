"""Placeholders for computed integers within a step's parameters, such as a slice's bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.tracing.ir.program import UntraceableError, Value


@dataclass(frozen=True)
class OperandSlot:
    """A placeholder in a step's parameter for one of the step's traced integer operands."""

    number: int


def with_slots(part: Any, operands: list[Value]) -> Any:
    """Replace each traced integer in `part` by an `OperandSlot`, and append it to `operands`."""
    if isinstance(part, Value):
        if part.type.rank or part.type.kind not in "iu":
            raise UntraceableError(f"it uses {part.type} for an integer")
        operands.append(part)
        return OperandSlot(len(operands) - 1)
    return map_parts(lambda inner: with_slots(inner, operands), part)


def fill_slots(part: Any, sizes: Sequence[Any]) -> Any:
    """Replace each `OperandSlot` in `part` by its integer from `sizes`."""
    if isinstance(part, OperandSlot):
        return sizes[part.number]
    return map_parts(lambda inner: fill_slots(inner, sizes), part)


def map_parts(function: Callable[[Any], Any], part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*map(function, (part.start, part.stop, part.step)))
    if isinstance(part, dict):
        return {name: function(item) for name, item in part.items()}
    return tuple(map(function, part)) if isinstance(part, tuple | list) else part
