"""The sources that never end: `counter` and `random`."""

from abc import abstractmethod
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns
from feedline.data.elements import Array
from feedline.data.hashing import random_below
from feedline.data.spec import INFINITE_CARDINALITY, Spec, TensorSpec
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.engine.traits import SOURCE

_FIRST_BLOCK = 256


class Endless(Node):
    """A source whose value at each position is computed from that position."""

    traits = SOURCE
    cardinality = INFINITE_CARDINALITY

    dtype: np.dtype[Any]

    @abstractmethod
    def between(self, context: Context, start: int, stop: int) -> Array: ...

    @property
    def spec(self) -> Spec:
        return TensorSpec((), self.dtype)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _EndlessCursor(self, context, position)


class Counter(Endless):
    kind = "counter"

    start: int
    step: int

    def arguments(self) -> dict[str, Any]:
        return {"start": self.start, "step": self.step}

    def between(self, context: Context, start: int, stop: int) -> Array:
        return np.arange(start, stop) * self.step + self.start


class Random(Endless):
    kind = "random"

    randomness: Randomness
    each_epoch: bool

    def arguments(self) -> dict[str, Any]:
        return {"rerandomize_each_iteration": self.each_epoch}

    def random_source(self) -> Randomness:
        return self.randomness

    def random_use(self) -> RandomUse:
        return RandomUse(self.randomness.chosen, self.each_epoch)

    def between(self, context: Context, start: int, stop: int) -> Array:
        key = context.key(self.randomness, each_epoch=self.each_epoch)
        return random_below(1 << 32, key, start, stop)


class _EndlessCursor(Cursor):
    def __init__(self, node: Endless, context: Context, position: int):
        super().__init__(position=position, pure=True)
        self._node = node
        self._context = context

    def _produce(self, wanted: int) -> Block:
        # Blocks grow as the pass goes on, since most consumers take only a few.
        start = self.position
        count = min(self._context.block_rows(8, wanted, start), max(wanted, start, _FIRST_BLOCK))
        values = self._node.between(self._context, start, start + count)
        return Columns(nest.LEAF, [values.astype(self._node.dtype, copy=False)], count)

    def _skip(self, count: int) -> int:
        return count
