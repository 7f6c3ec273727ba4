"""Collects the `DataWarning`s of a pass, so that a cache of that pass can repeat them."""

import contextlib
import contextvars
from collections.abc import Iterator

_MAX_MESSAGES = 3

_collectors = contextvars.ContextVar[tuple["WarningCollector", ...]]("collectors", default=())


class WarningCollector:
    """Collects warnings inside its `with` blocks, including from threads that are started there."""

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
        """The first few messages and a count of the rest, or "" if there were none."""
        return " ".join(self._messages) + f" And {self._others} more." * bool(self._others)


def record(message: str) -> None:
    """Add a warning to every active `WarningCollector`."""
    for reports in _collectors.get():
        reports.add(message)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Suspend collecting, for a warning that applies to this pass alone."""
    token = _collectors.set(())
    try:
        yield
    finally:
        _collectors.reset(token)
