"""A cursor's memory of where it has been."""

import bisect
import operator
from typing import Generic, TypeVar

T = TypeVar("T")

_DENSITY = 32


class Landmarks(Generic[T]):
    """Points from which a cursor could start again, each at a position of its output.

    Stages downstream read ahead and keep buffers, so a cursor may be asked for its state at any
    past position. Landmarks thin out with age: n of them take O(log n) memory, and the nearest
    one before a position is about a sixteenth of that position's age away.

    One thread may add while another looks up.
    """

    def __init__(self, position: int, value: T):
        self._entries = [(position, 0, value)]
        self._serial = 0
        self._limit = 2 * _DENSITY

    def add(self, position: int, value: T) -> None:
        self._serial = now = self._serial + 1
        self._entries.append((position, now, value))
        if len(self._entries) > self._limit:
            first, *rest = self._entries
            # An entry lives in proportion to the largest power of two that divides its serial.
            self._entries = [first, *[e for e in rest if now - e[1] < _DENSITY * (e[1] & -e[1])]]
            self._limit = 2 * len(self._entries)

    def before(self, position: int) -> tuple[int, T]:
        """The last landmark at or before `position`."""
        entries = self._entries
        index = bisect.bisect_right(entries, position, key=operator.itemgetter(0))
        found, _, value = entries[max(index - 1, 0)]
        return found, value
