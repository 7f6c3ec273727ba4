"""`random_map`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.elements import Array, Element
from feedline.data.hashing import fold
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.ops.elementwise.map import Map

_FIRST_COUNTER = np.zeros(4, np.uint64)


class RandomMap(Map):
    kind = "random_map"
    extra_arguments = 1
    untraced_because = "it is given a generator"

    def random_use(self) -> RandomUse:
        return RandomUse(self.randomness.chosen, each_epoch=True)

    def by_position(self, context: Context) -> Callable[[Element, int], Any]:
        return functools.partial(self._call, context.key(self.randomness))

    def _call(self, key: int, element: Element, position: int) -> Any:
        # Philox is a fixed function of its key and counter, whatever the version of NumPy.
        bits = np.random.Philox(_key_class()(fold(key, int(position))), _FIRST_COUNTER)
        arguments = element if type(element) is tuple else (element,)
        return self.function(*arguments, np.random.Generator(bits))


class _Key:
    """Seeds `Philox` as `key=` does. That would also fetch entropy, at four times the cost."""

    def __init__(self, key: int):
        self._key = key

    def generate_state(self, n_words: int, dtype: Any) -> Array:
        return np.array([self._key, 0], np.uint64)


@functools.cache
def _key_class() -> Any:
    """`_Key` as a seed sequence. Subclassing would make `import feedline` load `np.random`."""
    return np.random.bit_generator.ISeedSequence.register(_Key)
