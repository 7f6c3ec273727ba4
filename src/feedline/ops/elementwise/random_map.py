"""`random_map`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.elements import Element
from feedline.data.hashing import fold
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.ops.elementwise.map import Map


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
        bits = np.random.Philox(key=fold(key, int(position)))
        arguments = element if type(element) is tuple else (element,)
        return self.function(*arguments, np.random.Generator(bits))
