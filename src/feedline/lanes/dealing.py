"""The order in which lanes are dealt, as arithmetic.

Elements come by their position within their lane, and then by their lane's number. So the lanes'
positions alone say which element is next, even if they were saved by several ranks.
"""

import bisect
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from feedline.data.elements import Array

UNENDED = 1 << 46
"""The length of a lane whose end has not been seen. Such lengths can be summed in 64 bits."""

Ranks = Sequence[Sequence[int]]
"""A pair for each world size that a pass has had: the elements dealt before it, and that size."""

N = TypeVar("N", int, Array)


def share(dealt: int, rank: N, world_size: int) -> N:
    """How many of the first `dealt` elements of all ranks are one rank's."""
    own: N = (dealt - rank + world_size - 1) // world_size
    return own


def after_dealing(count: int, starts: Array, lengths: Array) -> Array:
    """The positions of some lanes, once `count` more of their elements have been dealt."""

    def dealt_below(level: int) -> int:
        return int((np.clip(level, starts, lengths) - starts).sum())

    if not len(starts):
        return starts
    levels = range(int(starts.min()), int(starts.max()) + count + 1)
    level = levels[bisect.bisect_right(levels, count, key=dealt_below) - 1]
    positions: Array = np.clip(level, starts, lengths)
    in_last_round = np.flatnonzero((positions == level) & (lengths > level))
    positions[in_last_round[: count - dealt_below(level)]] += 1
    return positions


def positions_in_pass(dealt: int, history: Ranks, lengths: Array) -> Array:
    """Every lane's position, given their lengths. A rank passes over only its own ended lanes."""
    positions = np.zeros(len(lengths), np.int64)
    stops = [*(start for start, _ in history[1:]), dealt]
    for (start, world_size), stop in zip(history, stops, strict=True):
        for rank in range(world_size if stop > start else 0):
            own = slice(rank, None, world_size)
            count = share(stop, rank, world_size) - share(start, rank, world_size)
            positions[own] = after_dealing(count, positions[own], lengths[own])
    return positions
