"""Where a node's seed comes from, and how it counts its epochs."""

from __future__ import annotations

import contextlib
import contextvars
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from feedline.base.arguments import seed_of
from feedline.data.hashing import fold
from feedline.engine.mode import replaying
from feedline.kernels.forks import fork_safe_lock

_SEED_BITS = 53  # What every JSON library reads back exactly.

_lock = fork_safe_lock()
_global_seed: int | None = None
_built: Counter[str] = Counter()
_times_seeded = 0
_outer_seed_is_chosen = contextvars.ContextVar[bool | None]("outer_seed_is_chosen", default=None)
"""Set while a stage's function builds a dataset."""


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
def building_within_a_pass(*, is_seeded: bool = True) -> Iterator[None]:
    """Stages built here use up none of `set_seed`'s sequence, however often that happens.

    They take their seeds from the outer stage's, and `is_seeded` says whether the user chose that.
    """
    token = _outer_seed_is_chosen.set(is_seeded)
    try:
        yield
    finally:
        _outer_seed_is_chosen.reset(token)


def is_within_a_pass() -> bool:
    return _outer_seed_is_chosen.get() is not None


class SeedAndEpoch(NamedTuple):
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
    """Says which epoch the next pass is. All its numbers are in one cell, which can be shared."""

    def __init__(self, seed: int = 0, chosen: bool = True, next_epoch: int = 0):
        self.cell = Cell((seed, next_epoch, 0))
        self.chosen = chosen
        """Whether the user chose the seed, so that other processes have the same one."""

    @property
    def seed(self) -> int:
        return int(self.cell.value[0])

    @seed.setter
    def seed(self, seed: int) -> None:
        self.cell.value = seed, *self.cell.value[1:]

    @property
    def next_epoch(self) -> int:
        return (own_epochs.get() or {}).get(self, int(self.cell.value[1]))

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        seed, shared, _ = self.cell.value
        if (own := own_epochs.get()) is not None:
            own[self] = epoch
            # With no seed, a new session is expected to bring a new order.
            epoch = shared if self.chosen else max(shared, epoch)
        self.cell.value = seed, epoch, 0

    @property
    def unfinished(self) -> int:
        """How many passes may yet change `next_epoch`. Setting that makes this 0."""
        return int(self.cell.value[2])

    @unfinished.setter
    def unfinished(self, count: int) -> None:
        self.cell.value = *self.cell.value[:2], count


class Randomness(EpochCounter):
    """A node's seed and epoch counters. Rewritten copies of the node share this one object."""

    def __init__(self, seed: int, chosen: bool = True, given: bool = False):
        super().__init__(seed, chosen)
        self.given = given
        """Whether it was passed to this very stage."""
        self.restored_seed: int | None = None
        """The seed that a saved state has brought, which an earlier process had too."""
        self.shares: dict[str, EpochCounter] = {}
        """Each shard and rank counts its own epochs, so that it moves no other's."""
        self.first_epoch_of_shares = 0

    def counter_of(self, share: str) -> EpochCounter:
        if share not in self.shares:
            counter = EpochCounter(0, self.chosen, self.first_epoch_of_shares)
            self.shares.setdefault(share, counter)
        return self.shares[share]

    @classmethod
    def create(cls, kind: str, seed: int | None) -> Randomness:
        if (replay := replaying.get()) is None or is_within_a_pass():
            return cls._new(kind, seed)
        if replay.used == len(replay.seeds):
            replay.seeds.append(cls._new(kind, seed))
        replay.used += 1
        return replay.seeds[replay.used - 1]  # type: ignore[no-any-return]

    @classmethod
    def _new(cls, kind: str, seed: int | None) -> Randomness:
        if seed is not None:
            return cls(seed_of(seed), chosen=True, given=True)
        if (chosen := _outer_seed_is_chosen.get()) is not None:
            return cls(0, chosen)  # The outer stage's seed stands in for it.
        with _lock:
            if _global_seed is None:
                bits, chosen = int.from_bytes(os.urandom(8)), False
            else:
                bits, chosen = fold(_global_seed, zlib.crc32(kind.encode()), _built[kind]), True
                _built[kind] += 1
        return cls(bits >> (64 - _SEED_BITS), chosen)


def start_epoch(counters: Iterable[EpochCounter]) -> dict[EpochCounter, int]:
    """Give each counter's next epoch to a new pass."""
    with _lock:
        epochs = {counter: counter.next_epoch for counter in counters}
        for counter in epochs:
            counter.next_epoch += 1
    return epochs


def fixed_epoch(sources: Iterable[Randomness], epoch: int) -> dict[Randomness, SeedAndEpoch]:
    """The draws of a pass that leaves the counters alone."""
    return {source: SeedAndEpoch(source.seed, epoch) for source in sources}
