"""The threads and workers that the cursors of one pass share, and that end with it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

from feedline.base.errors import Cancelled


class PassResource(Protocol):
    def cancel(self) -> None:
        """From any thread: make the resource's running work end soon."""

    def release(self, *, for_next_pass: bool) -> None: ...


ResourceT = TypeVar("ResourceT", bound=PassResource)
T = TypeVar("T")


class PassResources:
    def __init__(self, take_state: Callable[[], object] = lambda: None):
        self.take_state = take_state
        """Asks every cursor for its state at the last delivered element, as saving would."""
        self._held: dict[Hashable, Any] = {}
        self._shared: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self._is_released = False

    def get(self, key: Hashable, make: Callable[[], ResourceT]) -> ResourceT:
        with self._lock:
            if self._is_released:
                raise Cancelled
            if key not in self._held:
                self._held[key] = make()
            return self._held[key]  # type: ignore[no-any-return]

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """As `get`, for an object that several lanes share, and that needs no releasing."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            return self._shared[key]  # type: ignore[no-any-return]

    def cancel(self) -> None:
        for resource in list(self._held.values()):
            resource.cancel()

    def release(self, *, for_next_pass: bool = False) -> None:
        """Release all. `for_next_pass` keeps the workers, until a later call without it."""
        self._is_released = True
        self._shared.clear()
        for resource in list(self._held.values()):
            resource.release(for_next_pass=for_next_pass)

    def __reduce__(self) -> tuple[Any, ...]:
        return PassResources, ()
