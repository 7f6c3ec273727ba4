"""`global_shuffle`: a gather at the indices of a permutation that is computed, not stored."""

import functools
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns
from feedline.data.hashing import Bijection
from feedline.data.spec import Spec, TensorSpec
from feedline.engine.capabilities import Gatherer, RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.engine.traits import SOURCE
from feedline.ops.sources.gather import Gather

_INDICES_AT_ONCE = 1 << 15  # Hashing this many stays within the CPU cache.
_bijection = functools.lru_cache(4)(Bijection)  # Or each `dataset[i]` would sort a table anew.


class GlobalShuffle(Gather):
    kind = "global_shuffle"

    def title(self) -> str:
        return "global_shuffle(elements, indices)"


class Permutation(Node):
    """A source of the numbers below `length`, in a random order."""

    kind = "permutation"
    traits = SOURCE
    random_access = True

    length: int
    randomness: Randomness
    each_epoch: bool

    @property
    def spec(self) -> Spec:
        return TensorSpec((), np.int64)

    @property
    def cardinality(self) -> int:
        return self.length

    def arguments(self) -> dict[str, Any]:
        return {"length": self.length, "reshuffle_each_iteration": self.each_epoch}

    def title(self) -> str:
        return f"global_shuffle_order({self.length} indices)"

    def random_source(self) -> Randomness:
        return self.randomness

    def random_use(self) -> RandomUse:
        return RandomUse(self.randomness.chosen, self.each_epoch)

    def gatherer(self, context: Context) -> Gatherer:
        permute = _bijection(self.length, context.key(self.randomness, each_epoch=self.each_epoch))
        return lambda indices: Columns(nest.LEAF, [permute(indices)], len(indices))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _PermutationCursor(self.gatherer(context), self.length, position)


class _PermutationCursor(Cursor):
    def __init__(self, gather: Gatherer, length: int, position: int):
        super().__init__(position=position, pure=True)
        self._gather = gather
        self._length = length

    def _produce(self, wanted: int) -> Block | None:
        count = self._skip(max(1, _INDICES_AT_ONCE // wanted) * wanted)
        return self._gather(np.arange(self.position, self.position + count)) if count else None

    def _skip(self, count: int) -> int:
        return min(count, self._length - self.position)
