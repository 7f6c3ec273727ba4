"""The settings, seeds and resources that the cursors of one pass share."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from feedline.base.cores import usable_cores
from feedline.data.hashing import fold
from feedline.engine.draws import DrawKeys
from feedline.engine.opened_files import OpenedFiles
from feedline.engine.options import Options
from feedline.engine.resources import PassResources
from feedline.engine.seeds import Cell, Randomness, SeedAndEpoch

_COLUMNS_A_BLOCK, _MOST_BLOCKS_AT_ONCE = 5, 8


class Observation(NamedTuple):
    """A number seen at some point of a pass, which other processes must see there too."""

    value: int
    error: str
    """The message to raise if another process saw a different value."""


class Lane(NamedTuple):
    number: int
    total: int


@dataclass(frozen=True)
class Context:
    options: Options
    draws: Mapping[Randomness, SeedAndEpoch]
    plan_inner: Callable[[Any, Options], Any]
    """Rewrites a dataset that `flat_map` built. A callback, since rewriting is a higher layer."""
    path: tuple[int, ...] = ()
    """The index of each enclosing `repeat` or outer element, outermost first."""
    lanes: tuple[Lane, ...] = ()
    """The lane that a cursor runs in, if any. An inner dataset's lane follows the outer one."""
    queues: int = 1
    """How many stages share the `ram_budget`."""
    resources: PassResources = dataclasses.field(default_factory=PassResources)
    files: OpenedFiles = dataclasses.field(default_factory=OpenedFiles)
    observations: deque[tuple[str, Observation]] | None = None
    """Named results of agreement checks, for other processes to compare. `None` if alone."""
    is_sample: bool = False
    """Whether feedline is only sampling elements, which the next pass must still get."""
    consumed: Cell | None = None
    """Where a `ConsumptionCounter` reports to the nearest `AgreementCheck` downstream."""
    own_rows: Cell | None = None
    """Where the cursor on a rank's rows of its lanes makes itself known to later stages."""
    repeats: tuple[dict[Any, Any], ...] = ()
    """Where a lane's endless repeats make their cursors known to each `PaceCheck` downstream."""

    @property
    def block_bytes(self) -> int:
        return self.options.block_bytes or 2 << 20

    @property
    def ram_budget(self) -> int:
        return (self.options.ram_budget or 256 << 20) // self.queues

    @property
    def max_threads(self) -> int:
        if self.options.debug or self.options.optimize is False:
            return 1
        return self.options.max_threads or usable_cores()

    def block_rows(self, row_bytes: int, multiple: int = 1, start: int = 0) -> int:
        """How many rows fit in a block that begins at `start` and ends on a `multiple`."""
        multiples = max(1, self.block_bytes // max(row_bytes, 8) // multiple)
        return multiples * multiple - start % multiple

    def blocks_at_once(self, columns: int) -> int:
        """How many blocks of a table threads should pass on as one.

        Each column of a block takes a fixed time with the GIL held, during which others wait. The
        budget has to hold about four such groups of blocks for each thread, and queues shorten
        to make room beyond eight threads.
        """
        fitting = self.ram_budget // (4 * min(self.max_threads, 8) * self.block_bytes)
        wanted = min(columns // _COLUMNS_A_BLOCK, _MOST_BLOCKS_AT_ONCE)
        return 1 if self.max_threads == 1 else max(1, min(wanted, fitting))

    def take_observations(self) -> list[tuple[str, Observation]]:
        """Remove and return the observations so far. Other threads may be adding more."""
        waiting = self.observations or deque()
        return [waiting.popleft() for _ in range(len(waiting))]

    def with_larger_blocks(self) -> Self:
        """A copy with blocks four times as large, unless the user has set their size."""
        larger = Options(block_bytes=4 * self.block_bytes)
        return dataclasses.replace(self, options=larger.merge(self.options))

    def within(self, index: int) -> Self:
        """The context of one of several passes that a stage makes over its input."""
        return dataclasses.replace(self, path=(*self.path, index))

    def outside_lane(self) -> Self:
        """The context of a stage that has to draw the same numbers in every lane."""
        return dataclasses.replace(self, lanes=self.lanes[:-1])

    def nested(self, outer: Randomness, sources: Sequence[Randomness]) -> Self:
        """The context for an inner dataset, as from `flat_map`, whose randomness is `sources`.

        Inner stages run in the `outer` stage's epoch, and derive any missing seed from its seed.
        """
        if not sources:
            return self
        seed, epoch = self.draws[outer]
        # Optional ones come last, so that workers change no other stage's seed.
        sources = sorted(sources, key=lambda source: source.is_optional)
        draws = {
            source: SeedAndEpoch(source.seed if source.given else fold(seed, ordinal), epoch)
            for ordinal, source in enumerate(sources)
        }
        return dataclasses.replace(self, draws=draws)

    def key(self, randomness: Randomness, *, each_epoch: bool = True) -> int:
        """The key of a node's random numbers in this pass."""
        seed, epoch = self.draws[randomness]
        lanes = (lane.number for lane in self.lanes)
        return fold(seed, epoch, *self.path, *lanes) if each_epoch else fold(seed, 0, *lanes)

    def draw_keys(self, randomness: Randomness) -> DrawKeys:
        """The keys for the `fl.random` calls of a node's function in this pass."""
        epoch, lanes = self.draws[randomness].epoch, (lane.number for lane in self.lanes)
        return DrawKeys(self.key(randomness), fold(epoch, *self.path, *lanes))
