"""Lets a wait that has no cursor, such as a retry's backoff, end when its pass is closed."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from feedline.base.errors import Cancelled

_is_cancelled = contextvars.ContextVar[Callable[[], bool]]("is_cancelled", default=lambda: False)


def cancel_when(condition: Callable[[], bool]) -> contextvars.Token[Callable[[], bool]]:
    """In this context, `check_cancelled` raises once this condition or an outer one holds."""
    outer = _is_cancelled.get()
    return _is_cancelled.set(lambda: condition() or outer())


@contextlib.contextmanager
def cancelled_when(condition: Callable[[], bool]) -> Iterator[None]:
    """As `cancel_when`, until the block ends."""
    token = cancel_when(condition)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def check_cancelled() -> None:
    if _is_cancelled.get()():
        raise Cancelled
