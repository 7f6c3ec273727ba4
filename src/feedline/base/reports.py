"""Collects the warnings about data that a pass gives, so that a cache of it can give them again."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

_MAX_MESSAGES = 3

_collectors: contextvars.ContextVar[tuple[Reports, ...]] = contextvars.ContextVar(
    "collectors", default=()
)


class Reports:
    """Collects inside its `with` blocks, and on the threads that feedline starts from there."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        self._others = 0

    def __enter__(self) -> None:
        self._token = _collectors.set((*_collectors.get(), self))

    def __exit__(self, *_: object) -> None:
        _collectors.reset(self._token)

    def add(self, message: str) -> None:
        if message in self._messages:
            return
        if len(self._messages) < _MAX_MESSAGES:
            self._messages.append(message)
        else:
            self._others += 1

    def summary(self) -> str:
        """The first few messages and a count of the rest. It is empty if there were none."""
        return " ".join(self._messages) + f" And {self._others} more." * bool(self._others)


def record(message: str) -> None:
    """Tells each cache that is being filled from here."""
    for reports in _collectors.get():
        reports.add(message)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For a warning that is true of this pass alone."""
    token = _collectors.set(())
    try:
        yield
    finally:
        _collectors.reset(token)
