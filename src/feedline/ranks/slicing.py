"""Counts and selects the rows of a finished batch, whatever kinds of leaves it has."""

from typing import Any

import numpy as np

from feedline.data import column, nest
from feedline.data.block import sliceable, slices
from feedline.data.delivery import batchable
from feedline.data.elements import Array, Element, as_array_if_possible, copy_of_value
from feedline.data.framework_arrays import framework_of, rows_of
from feedline.data.sparse import Sparse


def batch_length(batch: Element) -> int:
    def with_axis(leaf: Any) -> Any:
        if type(leaf) is list:
            return np.empty((len(leaf), 0))
        is_other = isinstance(leaf, Sparse) or framework_of(leaf.__class__)
        return np.empty((*leaf.shape[:1], 0) if len(leaf.shape) else ()) if is_other else leaf

    return len(slices(*nest.flatten(nest.map_leaves(with_axis, batch))))


def rows_at(indices: Array, leaf: Any) -> Any:
    """Some rows of a leaf, in the leaf's own form, as a single rank would get it."""
    if type(leaf) is list:
        return _items_at(indices, leaf)
    if framework_of(leaf.__class__):
        return rows_of(leaf, indices)
    return leaf if leaf is None else column.stacked(column.take(sliceable(leaf), indices))


def as_batched_alone(leaf: Any) -> Any:
    """What `batch` makes of these rows, if only other rows' dicts or `None`s made them objects."""
    if type(leaf) is not np.ndarray or leaf.dtype != object or leaf.ndim != 1 or not len(leaf):
        return leaf
    if (classes := set(map(type, leaf))) == {type(None)}:
        return None
    return leaf if classes != {list} or type(rows := batchable(list(leaf))) is list else rows


def _items_at(indices: Array, items: list[Any]) -> Any:
    """A list of some items, or their array if that list would not get the whole list's dtype."""
    own = [copy_of_value(items[index]) for index in indices.tolist()]
    whole = as_array_if_possible(items)
    if whole is items or (own and as_array_if_possible(own).dtype == whole.dtype):
        return own
    return whole[indices]
