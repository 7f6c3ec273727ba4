"""What the cursors of one pass share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core.belongings import Belongings
from feedline.core.cores import usable_cores
from feedline.core.draws import Stream
from feedline.core.hashing import fold
from feedline.core.opened_files import OpenedFiles
from feedline.core.options import Options
from feedline.core.seeds import Draw, Randomness


@dataclass(frozen=True)
class Context:
    options: Options
    draws: Mapping[Randomness, Draw]
    plan_inner: Callable[[Any, Options], Any]
    """Makes the node that runs of one that `flat_map` built. It lies in a layer above."""
    path: tuple[int, ...] = ()
    """The index of each enclosing `repeat` or outer element, outermost first."""
    has_ranks: bool = False
    """Whether other processes have to arrive at the same order."""
    queues: int = 1
    """How many stages share the `ram_budget`."""
    belongings: Belongings = dataclasses.field(default_factory=Belongings)
    files: OpenedFiles = dataclasses.field(default_factory=OpenedFiles)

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
            source: Draw(source.seed if source.given else fold(seed, ordinal), epoch)
            for ordinal, source in enumerate(sources)
        }
        return dataclasses.replace(self, draws=draws)

    def key(self, randomness: Randomness, *, each_epoch: bool = True) -> int:
        """The key of a node's random numbers in this pass."""
        seed, epoch = self.draws[randomness]
        return fold(seed, epoch, *self.path) if each_epoch else fold(seed, 0)

    def stream(self, randomness: Randomness) -> Stream:
        """The keys of what a node's function draws in this pass."""
        return Stream(self.key(randomness), fold(self.draws[randomness].epoch, *self.path))
