"""Where a node's seed comes from, and how it counts its epochs."""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from feedline.core.arguments import seed_of
from feedline.core.hashing import fold
from feedline.core.mode import replaying

_SEED_BITS = 53  # What every JSON library reads back exactly.

_lock = threading.Lock()
_global_seed: int | None = None
_built: Counter[str] = Counter()
_times_seeded = 0
_within_a_pass = contextvars.ContextVar("within_a_pass", default=False)


def set_seed(seed: int | None) -> None:
    """Fix the seed of every stage that is built from now on without one. `None` undoes that.

    Each kind of stage has its own sequence of seeds, so adding a `map` changes no `shuffle`.
    """
    global _global_seed, _times_seeded
    with _lock:
        _global_seed = None if seed is None else seed_of(seed)
        _built.clear()
        _times_seeded += 1


def times_seeded() -> int:
    return _times_seeded


@contextlib.contextmanager
def building_within_a_pass() -> Iterator[None]:
    """Stages built here use up none of `set_seed`'s sequence, however often that happens."""
    token = _within_a_pass.set(True)
    try:
        yield
    finally:
        _within_a_pass.reset(token)


class Draw(NamedTuple):
    """What one node's randomness is, for one whole pass."""

    seed: int
    epoch: int


own_epochs: contextvars.ContextVar[dict[Any, int] | None] = contextvars.ContextVar(
    "own_epochs", default=None
)
"""Where a graph's session counts, while it runs, so that it moves no other session's epochs."""


class Cell:
    """Holds a value. One of another kind can take its place, which other processes see too."""

    def __init__(self, value: Any):
        self.value = value


class EpochCounter:
    chosen = True

    def __init__(self, seed: int = 0):
        self.cell = Cell((seed, 0))
        """The seed and the next epoch."""

    @property
    def next_epoch(self) -> int:
        return (own_epochs.get() or {}).get(self, int(self.cell.value[1]))

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        seed, shared = self.cell.value
        if (own := own_epochs.get()) is not None:
            own[self] = epoch
            # With no seed, a new session is expected to bring a new order.
            epoch = shared if self.chosen else max(shared, epoch)
        self.cell.value = seed, epoch


class Randomness(EpochCounter):
    """A node's seed and epoch counter. Rewritten copies of the node share this one object."""

    def __init__(self, seed: int, chosen: bool = True, given: bool = False):
        super().__init__(seed)
        self.chosen = chosen
        """Whether the user chose the seed, so that other processes have the same one."""
        self.given = given
        """Whether it was passed to this very stage."""

    @property
    def seed(self) -> int:
        return int(self.cell.value[0])

    @seed.setter
    def seed(self, seed: int) -> None:
        self.cell.value = seed, self.cell.value[1]

    @classmethod
    def create(cls, kind: str, seed: int | None) -> Randomness:
        if (replay := replaying.get()) is None or _within_a_pass.get():
            return cls._new(kind, seed)
        if replay.used == len(replay.seeds):
            replay.seeds.append(cls._new(kind, seed))
        replay.used += 1
        return replay.seeds[replay.used - 1]  # type: ignore[no-any-return]

    @classmethod
    def _new(cls, kind: str, seed: int | None) -> Randomness:
        if seed is not None:
            return cls(seed_of(seed), chosen=True, given=True)
        if _within_a_pass.get():
            return cls(0, chosen=True)  # The outer stage's seed stands in for it.
        with _lock:
            if _global_seed is None:
                bits, chosen = int.from_bytes(os.urandom(8)), False
            else:
                bits, chosen = fold(_global_seed, zlib.crc32(kind.encode()), _built[kind]), True
                _built[kind] += 1
        return cls(bits >> (64 - _SEED_BITS), chosen)


def start_epoch(sources: Iterable[Randomness]) -> dict[Randomness, Draw]:
    """Give each source's next epoch to a new pass."""
    with _lock:
        draws = {source: Draw(source.seed, source.next_epoch) for source in sources}
        for source in draws:
            source.next_epoch += 1
    return draws


def fixed_epoch(sources: Iterable[Randomness], epoch: int) -> dict[Randomness, Draw]:
    """The draws of a pass that leaves the counters alone."""
    return {source: Draw(source.seed, epoch) for source in sources}
