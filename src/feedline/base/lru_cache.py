"""A thread-safe LRU cache with a budget in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class LruCache:
    """Values must have `nbytes`. The most recent value is kept even if it exceeds the budget."""

    def __init__(self, budget: float):
        self.budget = budget
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
                return self._items[key][0]
        item = make()
        with self._lock:
            if key not in self._items:
                self._items[key] = item, item.nbytes
                self._bytes += self._items[key][1]
            while self._bytes > self.budget and len(self._items) > 1:
                self._bytes -= self._items.popitem(last=False)[1][1]
        return item
