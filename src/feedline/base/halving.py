"""Finds the bad rows of a block, by halving it until the work succeeds or one row is left."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def halving(
    count: int, attempt: Callable[[slice], T], *errors: type[E]
) -> Iterator[tuple[slice, T | E]]:
    """Runs of rows, in order, each with `attempt`'s result or, for one bad row, with its error.

    >>> cells = ["1", "2", "x", "4"]
    >>> for rows, outcome in halving(4, lambda rows: list(map(int, cells[rows])), ValueError):
    ...     print(rows.start, outcome)
    0 [1, 2]
    2 invalid literal for int() with base 10: 'x'
    3 [4]
    """
    waiting = [slice(0, count)]
    while waiting:
        rows = waiting.pop()
        outcome: T | E
        try:
            outcome = attempt(rows)
        except errors as error:
            if (middle := (rows.start + rows.stop) // 2) > rows.start:
                waiting += slice(middle, rows.stop), slice(rows.start, middle)
                continue
            outcome = error
        yield rows, outcome


def first_bad_row(
    count: int, attempt: Callable[[slice], object], *errors: type[E]
) -> tuple[int, E] | None:
    """The index and the error of the first row for which `attempt` fails, if one does alone."""
    outcomes = halving(count, attempt, *errors)
    return next(((rows.start, x) for rows, x in outcomes if isinstance(x, errors)), None)
