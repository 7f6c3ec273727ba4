"""What the cursors of one pass share."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.base.cores import usable_cores
from feedline.data.hashing import fold
from feedline.engine.draws import DrawKeys
from feedline.engine.opened_files import OpenedFiles
from feedline.engine.options import Options
from feedline.engine.resources import PassResources
from feedline.engine.seeds import Cell, Randomness, SeedAndEpoch


class Observation(NamedTuple):
    """A number that stands for what a pass had at some point, and that others must have too."""

    value: int
    error: str
    """The message for a pass that has another."""


@dataclass(frozen=True)
class Context:
    options: Options
    draws: Mapping[Randomness, SeedAndEpoch]
    plan_inner: Callable[[Any, Options], Any]
    """Makes the node that runs of one that `flat_map` built. It lies in a layer above."""
    path: tuple[int, ...] = ()
    """The index of each enclosing `repeat` or outer element, outermost first."""
    queues: int = 1
    """How many stages share the `ram_budget`."""
    resources: PassResources = dataclasses.field(default_factory=PassResources)
    files: OpenedFiles = dataclasses.field(default_factory=OpenedFiles)
    observations: deque[tuple[str, Observation]] | None = None
    """What witnesses have seen, by name, for other processes to compare, if there are any."""
    is_sample: bool = False
    """Whether this is feedline's own look at some elements, which the next pass has to get too."""
    consumed: Cell | None = None
    """Where the input of the nearest witnessed stage counts the elements that it hands on."""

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
        """How many rows make a block from `start`: as many as fit, ending on a whole multiple."""
        multiples = max(1, self.block_bytes // max(row_bytes, 8) // multiple)
        return multiples * multiple - start % multiple

    def take_observations(self) -> list[tuple[str, Observation]]:
        """Those that have come since the last call. Other threads may be adding more."""
        waiting = self.observations or deque()
        return [waiting.popleft() for _ in range(len(waiting))]

    def with_larger_blocks(self) -> Context:
        """With blocks four times as large, unless the user has set their size."""
        larger = Options(block_bytes=4 * self.block_bytes)
        return dataclasses.replace(self, options=larger.merge(self.options))

    def within(self, index: int) -> Context:
        """The context of one of several passes that a stage makes over its input."""
        return dataclasses.replace(self, path=(*self.path, index))

    def nested(self, outer: Randomness, sources: Sequence[Randomness]) -> Context:
        """The context of a dataset that a stage's function made. Its stages count no epochs.

        They run in the stage's epoch and, unless given a seed, on one derived from the stage's.
        """
        if not sources:
            return self
        seed, epoch = self.draws[outer]
        draws = {
            source: SeedAndEpoch(source.seed if source.given else fold(seed, ordinal), epoch)
            for ordinal, source in enumerate(sources)
        }
        return dataclasses.replace(self, draws=draws)

    def key(self, randomness: Randomness, *, each_epoch: bool = True) -> int:
        """The key of a node's random numbers in this pass."""
        seed, epoch = self.draws[randomness]
        return fold(seed, epoch, *self.path) if each_epoch else fold(seed, 0)

    def stream(self, randomness: Randomness) -> DrawKeys:
        """The keys of what a node's function draws in this pass."""
        return DrawKeys(self.key(randomness), fold(self.draws[randomness].epoch, *self.path))
