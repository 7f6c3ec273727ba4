"""The threads and workers that the cursors of one pass share, and that end with it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from feedline.base.errors import Cancelled


class PassResource(Protocol):
    def cancel(self) -> None:
        """From any thread: make its work end soon."""

    def release(self, *, for_next_pass: bool) -> None: ...


B = TypeVar("B", bound=PassResource)


class PassResources:
    def __init__(self, take_state: Callable[[], object] = lambda: None):
        self.take_state = take_state
        """Has each cursor asked for its state at the last element delivered, as saving would."""
        self._held: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self._is_released = False

    def get(self, key: Hashable, make: Callable[[], B]) -> B:
        with self._lock:
            if self._is_released:
                raise Cancelled
            if key not in self._held:
                self._held[key] = make()
            return self._held[key]  # type: ignore[no-any-return]

    def cancel(self) -> None:
        for resource in list(self._held.values()):
            resource.cancel()

    def release(self, *, for_next_pass: bool = False) -> None:
        """With `for_next_pass`, workers are kept, until this is called again without."""
        self._is_released = True
        for resource in list(self._held.values()):
            resource.release(for_next_pass=for_next_pass)

    def __reduce__(self) -> tuple[Any, ...]:
        return PassResources, ()
