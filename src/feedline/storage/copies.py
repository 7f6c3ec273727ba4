"""Copies elements into the form that they have when they come back from a store."""

import sys
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.block import Block, Rows
from feedline.data.elements import IMMUTABLE, copy_of_value, object_array, preview
from feedline.data.framework_arrays import as_numpy, framework_of

_FRAMEWORKS = ("jax", "tensorflow", "torch")


def as_stored(block: Block) -> Block:
    """A block that is safe to hand on beside this one, with NumPy's arrays for any tensors."""
    if not isinstance(block, Rows):
        return block.borrowed()
    return Rows(list(map(_copy, block.rows)), block.origins)


def without_tensors(block: Block) -> Block:
    """As `as_stored`, but with no copy if the block can hold no tensor."""
    may_have_some = isinstance(block, Rows) and any(map(sys.modules.get, _FRAMEWORKS))
    return as_stored(block) if may_have_some else block


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is list:
        return value.copy() if IMMUTABLE.issuperset(map(type, value)) else list(map(_copy, value))
    if kind is dict:
        return {key: _copy(item) for key, item in value.items()}
    if kind is np.ndarray and value.dtype == object:
        return object_array(_copy(list(value.flat))).reshape(value.shape)
    if nest.container_kind(value.__class__) is not None:
        return nest.map_leaves(_copy, value)
    if framework := framework_of(value.__class__):
        value = as_numpy(value.detach() if framework == "torch" else value)
        if framework_of(value.__class__):
            raise InvalidTypeError(
                f"A tensor is stored as NumPy's array, but {preview(value)} forms none. "
                "Move it to the CPU, with a dtype that NumPy has."
            )
    return copy_of_value(value)
