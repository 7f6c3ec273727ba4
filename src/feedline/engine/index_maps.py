"""The index arithmetic of operators that only select, repeat or group elements by position.

Nodes use it for their length and for random access. A traced `flat_map` uses it for many small
datasets at once, so each count and length is either an integer or an array of integers.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from feedline.data.elements import Array
from feedline.data.ragged import ranges

Counts = Any
"""An integer, or an array of integers."""

ENDLESS = 1 << 48
"""In an array, the length of a dataset that never ends. No pass gets that far."""


class IndexMap(Protocol):
    def length(self, input_length: Counts, /) -> Counts:
        """The output's length, given the input's."""

    def input_indices(self, indices: Array, input_length: Counts, /) -> Array:
        """The indices of the input elements that make up the output elements at `indices`."""


@dataclass(frozen=True)
class Taking:
    count: Counts
    """Negative for all."""

    def length(self, input_length: Counts) -> Counts:
        return _where((self.count < 0) | (input_length < self.count), input_length, self.count)

    def input_indices(self, indices: Array, input_length: Counts) -> Array:
        return indices


@dataclass(frozen=True)
class Skipping:
    """Skips `count` elements, and then keeps every `step`th."""

    count: Counts
    """Negative for all."""
    step: int = 1

    def length(self, input_length: Counts) -> Counts:
        is_empty = (self.count < 0) | (input_length < self.count)
        return _where(is_empty, 0, -((self.count - input_length) // self.step))

    def input_indices(self, indices: Array, input_length: Counts) -> Array:
        return indices * self.step + self.count  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Repeating:
    count: Counts
    """In an array, a negative count means for ever."""

    def length(self, input_length: Counts) -> Counts:
        if not isinstance(self.count, np.ndarray):
            return input_length * self.count
        times = np.where(self.count < 0, ENDLESS, self.count).astype(float)  # Floats don't wrap.
        return np.minimum(ENDLESS, input_length * times).astype(np.int64)

    def input_indices(self, indices: Array, input_length: Counts) -> Array:
        return indices % input_length  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Batching:
    size: int
    drop_remainder: bool

    def length(self, input_length: Counts) -> Counts:
        return input_length // self.size if self.drop_remainder else -(-input_length // self.size)

    def sizes(self, indices: Array, input_length: Counts) -> Array:
        """The sizes of the batches at `indices`."""
        return np.minimum(self.size, input_length - indices * self.size)  # type: ignore[no-any-return]

    def input_indices(self, indices: Array, input_length: Counts) -> Array:
        return ranges(indices * self.size, self.sizes(indices, input_length))


def _where(condition: Any, if_true: Counts, if_false: Counts) -> Counts:
    """As `np.where`, but Python integers stay Python integers, which can't overflow."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false
