"""What the cursors of one pass share."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from feedline.core.hashing import fold
from feedline.core.options import Options
from feedline.core.origins import Origins
from feedline.core.seeds import Draw, Randomness


@dataclass(frozen=True)
class Context:
    options: Options
    draws: Mapping[Randomness, Draw]
    origins: Origins = field(default_factory=Origins)
    path: tuple[int, ...] = ()
    """The index of each enclosing `repeat`, outermost first."""

    @property
    def block_bytes(self) -> int:
        return self.options.block_bytes or 2 << 20

    @property
    def ram_budget(self) -> int:
        return self.options.ram_budget or 256 << 20

    @property
    def max_threads(self) -> int:
        if self.options.debug or self.options.optimize is False:
            return 1
        if self.options.max_threads is not None:
            return self.options.max_threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    def block_rows(self, row_bytes: int, multiple: int = 1, start: int = 0) -> int:
        """How many rows make a block from `start`: as many as fit, ending on a whole multiple."""
        multiples = max(1, self.block_bytes // max(row_bytes, 8) // multiple)
        return multiples * multiple - start % multiple

    def within(self, index: int) -> Context:
        """The context of one of several passes that a stage makes over its input."""
        return dataclasses.replace(self, path=(*self.path, index))

    def key(self, randomness: Randomness, *, each_epoch: bool = True) -> int:
        """The key of a node's random numbers in this pass."""
        seed, epoch = self.draws[randomness]
        return fold(seed, epoch, *self.path) if each_epoch else fold(seed, 0)
