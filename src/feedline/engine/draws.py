"""The random numbers that a user's function draws through `fl.random` and `fl.image`.

Each is a hash of the stage's seed, the epoch, the element's position, and how many draws came
before it in that call. A call per element and a traced program get the same ones.
"""

from __future__ import annotations

import opcode
import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from feedline.data.elements import Array
from feedline.data.hashing import fold, mixed
from feedline.engine.seeds import Randomness, times_seeded

F = TypeVar("F", bound=Callable[..., Any])

_FOR_ITER = opcode.opmap["FOR_ITER"]


class Stream(NamedTuple):
    """The keys of one stage in one pass."""

    key: int
    epoch: int
    """Without the stage's seed, for a draw that has its own."""


class Places(NamedTuple):
    """Where some elements are."""

    stream: Stream
    positions: range | Array

    def column(self) -> Array:
        places = np.empty((len(self.positions), 3), np.uint64)
        rows = self.positions
        places[:, :2] = np.array(self.stream, np.uint64)
        places[:, 2] = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return places


def bits_at(places: Array, draw: int, seed: int | None, count: int) -> Array:
    """`count` times 64 random bits for each row of `Places.column`.

    With a seed, the stage's seed and the number of the draw play no part.
    """
    keys = mixed(places[:, 0], draw) if seed is None else mixed(places[:, 1], fold(seed))
    return mixed(mixed(keys, places[:, 2])[:, None], np.arange(count, dtype=np.uint64))


class Drawing:
    """Counts the draws of the call that a stage is making."""

    def __init__(self, stream: Stream):
        self.stream = stream
        self._position, self._draws = -1, 0

    @property
    def has_drawn(self) -> bool:
        return self._position >= 0

    def take(self, position: int, counted: bool) -> tuple[Array, int]:
        if position != self._position:
            self._position, self._draws = position, 0
        self._draws += counted
        return Places(self.stream, np.array([position])).column(), self._draws - counted


_callers: set[CodeType] = set()


def calls_user_code(function: F) -> F:
    """Marks a function that has the locals `drawing` and `position` while it calls the user's.

    A draw finds them on the stack, so that the many functions which draw nothing pay nothing.
    """
    _callers.add(function.__code__)
    return function


def next_draw(seed: int | None) -> tuple[Array, int]:
    """The place of the element that is being worked on, and the number of this draw."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code not in _callers:
        frame = frame.f_back
    # At the head of its loop it is waiting for its input, which is where this draw comes from.
    if frame is None or frame.f_code.co_code[frame.f_lasti] == _FOR_ITER:
        return _outside.take(seed)
    variables = frame.f_locals
    drawing: Drawing = variables["drawing"]
    return drawing.take(int(variables["position"]), seed is None)


class _Outside:
    """Draws outside any pipeline follow one sequence, which `set_seed` starts again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._times_seeded = -1
        self._drawing = Drawing(Stream(0, 0))

    def take(self, seed: int | None) -> tuple[Array, int]:
        with self._lock:
            if self._times_seeded != times_seeded():
                self._times_seeded = times_seeded()
                self._drawing = Drawing(Stream(fold(Randomness.create("draw", None).seed), 0))
            return self._drawing.take(0, seed is None)


_outside = _Outside()
