"""Checks of the arguments that users pass, with messages that name them."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError

T = TypeVar("T")

AUTOTUNE = -1
"""Lets feedline choose a buffer's size, or a number of parallel calls or reads.

A stage starts with a thread for each core that the process may use, by affinity and container
quota. While the consumer waits and the processor is idle, it doubles them for as long as that gains
15%, up to 128 or `Options.max_threads`, and remembers the result for the next epoch. Processes are
one to a core, and an `interleave` has a thread for each dataset in its cycle.
"""


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """`value` as a Python integer of at least `minimum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InvalidTypeError(f"{name} must be an integer, but is {value!r}.")
    number = operator.index(value)
    if not -(2**63) <= number < 2**63:
        raise InvalidArgumentError(f"{name} must fit in 64 bits, but is {number}.")
    if minimum is not None and number < minimum:
        raise InvalidArgumentError(f"{name} must be at least {minimum}, but is {number}.")
    return number


def seed_of(value: Any) -> int:
    """A seed as an integer. It may exceed 64 bits, as hashes do, but only the low 64 are used."""
    if type(value) is int or isinstance(value, np.unsignedinteger):
        return int(value)
    return integer("seed", value)


def tunable(name: str, value: Any, minimum: int = 1) -> int:
    """As `integer`, but `None` and `AUTOTUNE` both give `AUTOTUNE`."""
    if value is None or integer(name, value) == AUTOTUNE:
        return AUTOTUNE
    return integer(name, value, minimum)


def weights_of(name: str, values: Any, count: int) -> tuple[float, ...]:
    """`values` as `count` non-negative weights. They need not add up to 1, but can't all be 0."""
    weights = np.asarray(values, float)
    if weights.shape != (count,) or not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise InvalidArgumentError(
            f"Expected {count} weights of 0 or more, not all 0, but {name} is {values}."
        )
    return tuple(weights.tolist())


def require_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise InvalidTypeError(f"{name} must be callable, but is a {type(value).__name__}.")


def listed(name: str, values: Iterable[Any] | None) -> tuple[Any, ...] | None:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable | None):
        raise InvalidTypeError(f"{name} must be a list, but is {values!r}.")
    return None if values is None else tuple(values)


def one_of(name: str, value: T, allowed: Sequence[T]) -> T:
    if value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise InvalidArgumentError(f"{name} must be one of {choices}, not {value!r}.")
    return value
