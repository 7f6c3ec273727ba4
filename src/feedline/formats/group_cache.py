"""Keeps groups of records that can only be decoded whole, such as Parquet's row groups."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from feedline.base.lru_cache import LruCache
from feedline.files.spill import Spill

T = TypeVar("T")


class GroupCache:
    """One pass's groups: in memory as far as the budget goes, and on disk if they are needed again.

    Each block of a shuffle needs nearly every group. With memory alone, data past the budget would
    be decoded once for each block.
    """

    def __init__(self, in_memory: LruCache):
        self._in_memory = in_memory
        """This cache outlasts the pass, so that look-ups by index share it."""
        self._spill = Spill()
        self._on_disk: dict[Hashable, Any] = {}
        self._decoded: set[Hashable] = set()
        self._sent_to_disk: set[Hashable] = set()
        """The spilled groups. Damaged ones count too, or each retry would take more disk."""
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, decode: Callable[[Spill | None], T], size: int = 0) -> T:
        """The group. `decode` puts it in the spill that it gets, or else in memory.

        A group whose expected `size` is past the budget goes to disk at once.
        """
        on_disk = self._on_disk  # A group that is finished after `release` must not be kept.
        with self._locks.setdefault(key, threading.Lock()):
            is_due = key in self._decoded or size > self._in_memory.budget
            if is_due and key not in self._in_memory and key not in self._sent_to_disk:
                self._sent_to_disk.add(key)
                on_disk[key] = decode(self._spill)
            group: T | None = on_disk.get(key)
            if group is None:
                group = self._in_memory.get(key, lambda: decode(None))
                self._decoded.add(key)
            return group

    def cancel(self) -> None:
        """Does nothing, since the cache has no thread. A spill in progress stops at `release`."""

    def release(self, *, for_next_pass: bool) -> None:
        self._spill.close()
        self._on_disk.clear()
        self._on_disk = {}
