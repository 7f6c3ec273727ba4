"""Where a node's seed comes from, and how it counts its epochs.

A stage's seed is its `seed=`, else derived from `set_seed`, else from the operating system. Each
pass over a shuffle is its next epoch, whatever has been built on top of it since, and zipping a
shuffled dataset with a map of itself stays aligned. A stage that is built inside `flat_map` or
`interleave` differs for each outer element and epoch. Without a seed, it takes one from the outer
stage's.
"""

import contextlib
import contextvars
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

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
"""Set while a stage's function builds a dataset: whether the user chose that stage's seed."""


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
    """Within the block, new stages derive their seeds from the outer stage's, not `set_seed`'s.

    `is_seeded` says whether the user chose the outer stage's seed.
    """
    token = _outer_seed_is_chosen.set(is_seeded)
    try:
        yield
    finally:
        _outer_seed_is_chosen.reset(token)


def is_within_a_pass() -> bool:
    return _outer_seed_is_chosen.get() is not None


class SeedAndEpoch(NamedTuple):
    """The two numbers that decide one node's random draws for a whole pass."""

    seed: int
    epoch: int


own_epochs = contextvars.ContextVar[dict[Any, int] | None]("own_epochs", default=None)
"""The epoch counts of the running graph session, kept apart from those of other sessions."""


class Cell:
    """A mutable box. `to_torch` swaps in a subclass whose value a loader's workers share."""

    def __init__(self, value: Any):
        self.value = value


class EpochCounter:
    """A seed and the next pass's epoch. Its numbers are in one `Cell`, so they can be shared."""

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
        """How many passes may yet change `next_epoch`. Setting `next_epoch` resets this to 0."""
        return int(self.cell.value[2])

    @unfinished.setter
    def unfinished(self, count: int) -> None:
        self.cell.value = *self.cell.value[:2], count


class Randomness(EpochCounter):
    """A node's seed and epoch counters. Rewritten copies of the node share this one object."""

    def __init__(self, seed: int, chosen: bool = True, given: bool = False):
        super().__init__(seed, chosen)
        self.given = given
        """Whether the seed was passed to this stage, as opposed to coming from `set_seed`."""
        self.restored_seed: int | None = None
        """The seed from a restored state, which an earlier process therefore used too."""
        self.shares: dict[str, EpochCounter] = {}
        """A counter for each shard or rank, so that one's passes don't advance another's epoch."""
        self.first_epoch_of_shares = 0
        self.generator_keys: dict[str, int] | None = None
        """By name, the keys of the generators that workers seed for the stage's function."""
        self.share = 0
        """For a stage with workers, a hash of the shards and ranks that its positions count in."""
        self.is_optional = False
        """Whether the stage has it only because workers run it. A state need not have it then."""

    @property
    def is_inner(self) -> bool:
        """Whether each pass derives the seed from that of an outer stage, such as `flat_map`."""
        return self.seed == 0 and not self.given

    def counter_of(self, share: str) -> EpochCounter:
        if share not in self.shares:
            counter = EpochCounter(0, self.chosen, self.first_epoch_of_shares)
            self.shares.setdefault(share, counter)
        return self.shares[share]

    @classmethod
    def create(cls, kind: str, seed: int | None) -> Self:
        if (replay := replaying.get()) is None or is_within_a_pass():
            return cls._new(kind, seed)
        if replay.used == len(replay.seeds):
            replay.seeds.append(cls._new(kind, seed))
        replay.used += 1
        return replay.seeds[replay.used - 1]  # type: ignore[no-any-return]

    @classmethod
    def for_source(cls) -> Self:
        """For a sequence or a generator that workers run."""
        randomness = cls.create("source", None)
        randomness.is_optional = True
        return randomness

    @classmethod
    def _new(cls, kind: str, seed: int | None) -> Self:
        if seed is not None:
            return cls(seed_of(seed), chosen=True, given=True)
        if (chosen := _outer_seed_is_chosen.get()) is not None:
            return cls(0, chosen)  # `Context.nested` derives the seed from the outer stage's.
        with _lock:
            if _global_seed is None:
                bits, chosen = int.from_bytes(os.urandom(8)), False
            else:
                bits, chosen = fold(_global_seed, zlib.crc32(kind.encode()), _built[kind]), True
                _built[kind] += 1
        return cls(bits >> (64 - _SEED_BITS), chosen)


def start_epoch(counters: Iterable[EpochCounter]) -> dict[EpochCounter, int]:
    """Return each counter's next epoch and advance the counters, atomically."""
    with _lock:
        epochs = {counter: counter.next_epoch for counter in counters}
        for counter in epochs:
            counter.next_epoch += 1
    return epochs


def fixed_epoch(sources: Iterable[Randomness], epoch: int) -> dict[Randomness, SeedAndEpoch]:
    """The seeds for a pass in the given epoch. No counter is advanced."""
    return {source: SeedAndEpoch(source.seed, epoch) for source in sources}
