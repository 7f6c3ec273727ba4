"""Finds the bad rows of a block, by halving it until the work succeeds or one row is left."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]


def halving(
    count: int,
    attempt: Callable[[slice], T],
    errors: Errors,
    on_bad_row: Callable[[int, Exception], T],
) -> Iterator[T]:
    """In order, `attempt`'s result for each run of good rows and `on_bad_row`'s for each bad row.

    >>> cells = ["1", "2", "x", "4"]
    >>> list(halving(4, lambda rows: list(map(int, cells[rows])), ValueError, lambda i, error: i))
    [[1, 2], 2, [4]]
    """
    waiting = [slice(0, count)]
    while waiting:
        rows = waiting.pop()
        try:
            result = attempt(rows)
        except errors as error:
            if (middle := (rows.start + rows.stop) // 2) > rows.start:
                waiting += slice(middle, rows.stop), slice(rows.start, middle)
                continue
            result = on_bad_row(rows.start, error)
        yield result  # Outside `except`, where the error's traceback would keep the pass alive.


def first_bad_row(
    count: int, attempt: Callable[[slice], object], errors: Errors
) -> tuple[int, Exception] | None:
    """The index and error of the first row on which `attempt` fails by itself, or `None`."""

    def check(rows: slice) -> tuple[int, Exception] | None:
        attempt(rows)
        return None

    return next(filter(None, halving(count, check, errors, lambda *bad: bad)), None)
