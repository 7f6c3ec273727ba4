"""Copies elements into the form that they have when they come back from a store."""

import sys
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.block import Block, Rows
from feedline.data.elements import copy_of_value, object_array, to_element

_TENSORS = {"jax": "Array", "tensorflow": "Tensor", "torch": "Tensor"}
_IMMUTABLE = {bool, int, float, str, bytes, type(None)}


def as_stored(block: Block) -> Block:
    """A block that is safe to hand on beside this one, with NumPy's arrays for any tensors."""
    if not isinstance(block, Rows):
        return block.borrowed()
    tensors = _tensor_classes()
    return Rows([_copy(row, tensors) for row in block.rows], block.origins)


def without_tensors(block: Block) -> Block:
    """As `as_stored`, but with no copy if no framework is loaded."""
    return as_stored(block) if isinstance(block, Rows) and _tensor_classes() else block


def _tensor_classes() -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in _TENSORS.items())
    return tuple(cls for cls in found if cls is not None)


def _copy(value: Any, tensors: tuple[type, ...]) -> Any:
    kind = type(value)
    if kind is np.ndarray and value.dtype == object:
        return object_array(_copy(list(value.flat), tensors)).reshape(value.shape)
    if kind in _IMMUTABLE or kind in nest.COMMON_LEAVES:
        return value.copy() if kind is np.ndarray else value
    if kind is list:
        is_flat = _IMMUTABLE.issuperset(map(type, value))
        return value.copy() if is_flat else [_copy(item, tensors) for item in value]
    if kind is dict:
        return {key: _copy(item, tensors) for key, item in value.items()}
    if nest.container_kind(value.__class__) is not None:
        return nest.map_leaves(lambda leaf: _copy(leaf, tensors), value)
    if not isinstance(value, tensors):
        return copy_of_value(value)
    try:
        return to_element(np.asarray(value.detach() if hasattr(value, "detach") else value))
    except (TypeError, RuntimeError) as error:
        raise InvalidTypeError(
            f"A tensor is stored as NumPy's array, but this one forms none: {error}"
        ) from None
