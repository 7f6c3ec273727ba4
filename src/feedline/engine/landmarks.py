"""Past points from which a cursor could restart, kept so that it can give a state for them."""

import bisect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from feedline.engine.cursor import State

T = TypeVar("T")

_DENSITY = 32
_JOURNAL_LENGTH = 1024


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
        found, _, value = entries[_index(entries, position)]
        return found, value


class Journal(Generic[T]):
    """As `Landmarks`, but exact, for a cursor whose order can't be replayed.

    To learn which old entries can go, it periodically takes a state of the whole pass.
    """

    def __init__(self, position: int, value: T, take_state: Callable[[], object]):
        self._entries = [(position, value)]
        self._take_state = take_state
        self._asked = position
        self._limit = _JOURNAL_LENGTH

    def add(self, position: int, value: T) -> None:
        self._entries.append((position, value))
        if len(self._entries) > self._limit:
            # Trim to the previous request, since another thread may still be taking that state.
            self._entries = self._entries[_index(self._entries, self._asked) :]
            self._take_state()
            self._limit = len(self._entries) + max(_JOURNAL_LENGTH, len(self._entries) // 4)

    def before(self, position: int) -> tuple[int, T]:
        entries, self._asked = self._entries, position
        return entries[_index(entries, position)]


class ReplayOffset(NamedTuple):
    """Extends a worker's state, known only at the end of a piece, by a count of steps to replay."""

    key: str

    def state_at(self, position: int, start: int, state: State) -> State:
        start, state = self.start_for(start, state)
        lag = position - start
        return {self.key: lag, "at": position, "input": state} if lag else state

    def start_for(self, position: int, state: State) -> tuple[int, State]:
        """The position and state to open with, before advancing to `position`."""
        if isinstance(state, dict) and self.key in state and state["at"] == position:
            return position - state[self.key], state["input"]
        return position, state


ON_WORKER, ON_CLUSTER = ReplayOffset("behind_on_worker"), ReplayOffset("behind_on_cluster")


def _index(entries: Sequence[tuple[Any, ...]], position: int) -> int:
    return max(0, bisect.bisect_right(entries, position, key=operator.itemgetter(0)) - 1)
