"""`to_jax`: places elements on JAX's devices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.adapters.feed import Feed, converted_ahead
from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.data import nest
from feedline.data.delivery import batchable
from feedline.data.elements import Element
from feedline.engine.node import Node

with from_extra("jax", "feed JAX"):
    import jax


def to_jax(node: Node, sharding: Any) -> Feed:
    return Feed(converted_ahead(node, functools.partial(_converter, sharding), "to_jax"))


def _converter(sharding: Any) -> Callable[[Element], Element]:
    """Captures the calling thread's JAX settings, which the copying thread would otherwise lack."""
    device, is_wide = jax.config.jax_default_device, jax.config.jax_enable_x64

    def convert(element: Element) -> Element:
        with jax.default_device(device), jax.enable_x64(is_wide):
            return _placed(sharding, element)

    return convert


def _placed(sharding: Any, element: Element) -> Element:
    """Place an element. `sharding` applies to all of it, or is a nest with an entry per part."""
    if nest.container_kind(type(sharding)) is None:
        return nest.map_leaves(functools.partial(_put, sharding), element)
    parts = nest.outermost_of(element)
    return parts.build(map(_placed, parts.children_of(sharding), parts.children_of(element)))


def _put(sharding: Any, leaf: Any) -> Any:
    is_local = not isinstance(sharding, jax.sharding.Sharding) or sharding.is_fully_addressable
    if isinstance(leaf, jax.Array) and (is_local or not leaf.is_fully_addressable):
        return jax.device_put(leaf, sharding)
    leaf = batchable(leaf)
    if not isinstance(leaf, np.ndarray | np.generic) or not _is_number(leaf.dtype):
        return leaf
    _require_to_fit(leaf)
    if not is_local:
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf))
    return jax.device_put(leaf, sharding)


@functools.cache
def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "b" or (dtype.kind != "m" and jax.dtypes.issubdtype(dtype, np.number))


def _require_to_fit(array: Any) -> None:
    """JAX silently narrows integers to 32 bits, which would change ids and hashes."""
    if array.dtype.kind in "iu" and array.size:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
        for value in (array.min(), array.max()) if limits.dtype != array.dtype else ():
            if not limits.min <= value <= limits.max:
                raise InvalidArgumentError(
                    f"JAX would change {value}, since it makes {array.dtype} into {limits.dtype}. "
                    'Bring it into range, or call jax.config.update("jax_enable_x64", True).'
                )
