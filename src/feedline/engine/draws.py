"""The random numbers that a user's function draws through `fl.random` and `fl.image`.

Each is a hash of the stage's seed, the epoch, the element's position, and the number of earlier
draws in that call. So per-element calls and traced programs get the same numbers.
"""

import contextvars
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from feedline.data.elements import Array
from feedline.data.hashing import fold, mixed, mixed_int
from feedline.engine.seeds import Randomness, times_seeded
from feedline.kernels.forks import fork_safe_lock


class DrawKeys(NamedTuple):
    """The keys of one stage in one pass."""

    key: int
    epoch: int
    """A key that omits the stage's seed, for a draw that passes its own seed."""


class DrawPositions(NamedTuple):
    """A stage's keys and some elements' positions. `column` packs them as rows of three words."""

    stream: DrawKeys
    positions: range | Array

    def column(self) -> Array:
        places = np.empty((len(self.positions), 3), np.uint64)
        rows = self.positions
        places[:, :2] = np.array(self.stream, np.uint64)
        places[:, 2] = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return places


def bits_at(places: Array, draw: int, seed: int | None, count: int) -> Array:
    """`count` random 64-bit words for each row of `DrawPositions.column`.

    An explicit `seed` replaces both the stage's seed and the number of the draw.
    """
    keys = mixed(places[:, 0], draw) if seed is None else mixed(places[:, 1], fold(seed))
    return mixed(mixed(keys, places[:, 2])[:, None], np.arange(count, dtype=np.uint64))


class DrawCounter:
    """Numbers the draws of a stage's function, starting from 0 for each element."""

    __slots__ = ("_counted_at", "_draws", "position", "stream")

    def __init__(self, stream: DrawKeys):
        self.stream = stream
        self.position = 0
        """The position of the element that the function is being called on."""
        self._counted_at, self._draws = -1, 0

    @property
    def has_drawn(self) -> bool:
        return self._counted_at >= 0

    def locate(self) -> int:
        """`position`, brought up to date."""
        return self.position

    def take(self, seed: int | None) -> int:
        if self.position != self._counted_at:
            self._counted_at, self._draws = int(self.position), 0
        draw, self._draws = self._draws, self._draws + (seed is None)
        key, epoch = self.stream
        key = mixed_int(key, draw) if seed is None else mixed_int(epoch, fold(seed))
        return mixed_int(key, self._counted_at)


class BlockDrawCounter(DrawCounter):
    """Tells the element from how many `results` there are, so the loop need not say which."""

    __slots__ = ("_positions", "_results")

    def __init__(self, stream: DrawKeys, positions: range | Array, results: Sized):
        super().__init__(stream)
        self._positions, self._results = positions, results

    def locate(self) -> int:
        self.position = self._positions[len(self._results)]
        return self.position

    def take(self, seed: int | None) -> int:
        self.locate()
        return super().take(seed)


current_counter = contextvars.ContextVar[DrawCounter | None]("current_counter", default=None)
"""Set by a stage for the duration of each call of the user's function."""


def next_draw(seed: int | None) -> int:
    """The key of the current element's next draw. Mixed with 0, 1 ... it gives `bits_at`'s row."""
    return (current_counter.get() or _global_draws).take(seed)


def context_for_thread() -> contextvars.Context:
    """A copy of the caller's context variables (NumPy's error settings), with no draw counter."""
    context = contextvars.copy_context()
    context.run(current_counter.set, None)
    return context


class _GlobalDraws:
    """The one sequence of draws made outside any pipeline. `set_seed` restarts it."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._times_seeded = -1
        self._counter = DrawCounter(DrawKeys(0, 0))

    def take(self, seed: int | None) -> int:
        with self._lock:
            if self._times_seeded != times_seeded():
                self._times_seeded = times_seeded()
                self._counter = DrawCounter(DrawKeys(fold(Randomness.create("draw", None).seed), 0))
            return self._counter.take(seed)


_global_draws = _GlobalDraws()
