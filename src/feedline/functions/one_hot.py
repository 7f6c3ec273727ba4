"""`one_hot`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core import column
from feedline.core.arguments import integer
from feedline.core.column import Column
from feedline.core.elements import Array
from feedline.functions.operation import OfEachValue, require_integers, traceable
from feedline.tracing.ir import Type


@traceable
def one_hot(
    indices: Any,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """A vector of `depth` for each index, with `on_value` at that index and `off_value` elsewhere.

    Those are 1 and 0 unless given, and an index outside the depth gives a vector that is all off.
    The vectors lie along `axis`, or else the last. Without a `dtype` it is that of the two values,
    where Python's numbers stand for 32-bit ones, or else float32.

    >>> import feedline as fl
    >>> fl.one_hot([0, 2], 3)
    array([[1., 0., 0.],
           [0., 0., 1.]], dtype=float32)
    """
    if dtype is None:
        given = [x for x in (on_value, off_value) if x is not None] or [1.0]
        defaults: dict[type, Any] = {float: np.float32, int: np.int32}
        dtypes = [np.dtype(defaults.get(type(x), np.asarray(x).dtype)) for x in given]
        dtype = max(dtypes, key=lambda dtype: dtype.kind == "f")
    values = np.array([off_value or 0, 1 if on_value is None else on_value], dtype)
    vectors = _OneHot(integer("depth", depth, 0), values)(indices)
    return vectors if axis in (None, -1) else np.moveaxis(vectors, -1, axis).copy()


@dataclass(frozen=True)
class _OneHot(OfEachValue):
    depth: int
    values: Array
    """Off, then on."""

    def value_type(self, dtype: Any) -> Type:
        require_integers("one_hot", dtype)
        return Type.of([self.depth], self.values.dtype)

    def of_values(self, values: Any) -> Column:
        vectors = np.full((len(values), self.depth), self.values[0])
        if len(values):
            require_integers("one_hot", column.spec(values).dtype)
            rows = np.flatnonzero((values >= 0) & (values < self.depth))
            vectors[rows, values[rows]] = self.values[1]
        return vectors
