"""Counts and selects the rows of a finished batch, whatever kinds of leaves it has."""

from typing import Any

import numpy as np

from feedline.data import column, nest
from feedline.data.block import sliceable, slices
from feedline.data.elements import Array, Element
from feedline.data.ragged import ranges
from feedline.data.sparse import Sparse


def batch_length(batch: Element) -> int:
    def with_axis(leaf: Any) -> Any:
        return np.empty((leaf.shape[0], 0)) if isinstance(leaf, Sparse) else leaf

    return len(slices(*nest.flatten(nest.map_leaves(with_axis, batch))))


def rows_at(indices: Array, leaf: Any) -> Any:
    if not isinstance(leaf, Sparse):
        return leaf if leaf is None else column.stacked(column.take(sliceable(leaf), indices))
    starts, stops = np.searchsorted(leaf.indices[:, 0], [indices, indices + 1])
    places = leaf.indices[picked := ranges(starts, stops - starts)]
    places[:, 0] = np.repeat(np.arange(len(indices)), stops - starts)
    return Sparse(places, leaf.values[picked], [len(indices), *leaf.shape[1:]])
