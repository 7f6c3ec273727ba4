"""The column that a loop over strings gives: single characters, held as their code points."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from feedline.data.elements import Array, object_array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text


class Characters(Text):
    """A function of a character is called once for each distinct one, and not for each item."""

    def __init__(self, codes: Array):
        self.dtype, self.shape, self._codes = str, codes.shape, codes

    @classmethod
    def of_strings(cls, strings: list[str]) -> RaggedColumn:
        codes = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return RaggedColumn(cls(codes.astype(np.intp)), splits_of(lengths))

    def distinct(self) -> tuple[Text, Array]:
        """The distinct characters, and each character's index among them."""
        indices = np.bincount(self._codes)
        present = np.flatnonzero(indices)
        indices[present] = np.arange(len(present))
        return Text(object_array(list(map(chr, present.tolist()))), str), indices.take(self._codes)

    @functools.cached_property
    def values(self) -> Any:
        characters, indices = self.distinct()
        return characters.values.take(indices)

    @property
    def is_arrow(self) -> bool:
        return False

    @property
    def nbytes(self) -> int:
        return self._codes.nbytes

    def borrowed(self) -> Characters:
        return Characters(self._codes)

    def take(self, indices: Array) -> Characters:
        return Characters(self._codes.take(indices))

    @classmethod
    def concatenate(cls, parts: Any) -> Any:
        return Text.concatenate(parts)
