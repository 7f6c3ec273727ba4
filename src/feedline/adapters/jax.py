"""`to_jax`: places elements on JAX's devices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.adapters.feed import Feed, converted_ahead
from feedline.adapters.shares import WHOLE
from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.data import nest
from feedline.data.delivery import batchable
from feedline.data.elements import Element
from feedline.engine.node import Node
from feedline.ranks.process_group import RankAndWorldSize

with from_extra("jax", "feed JAX"):
    import jax

    from feedline.adapters.jax_meshes import place_in, require_rows_for, spans_processes

_ADVICE = (
    "feedline.adapters.jax.rank_in(sharding) gives each process its two numbers. If each has data "
    "of its own, pass the plain batches to jax.make_array_from_process_local_data."
)


def rank_in(sharding: Any) -> RankAndWorldSize:
    """The arguments of `for_rank` that give this process its rows of a sharding, or of a nest.

    Processes whose devices hold the same rows are one rank. Of four processes, process `p` gets
    `(p // 2, 2)` on a 2 by 2 mesh of data by model, and `(p % 2, 2)` on one of model by data. It
    gets `(0, 1)`, the whole batch, if the first axis is replicated or a nest splits it in two ways.
    """
    return WHOLE if (place := place_in(sharding)) is None else place.share


def to_jax(node: Node, sharding: Any) -> Feed:
    if (place := place_in(sharding)) is not None:
        require_rows_for(node, place, _ADVICE)
    parts = 1 if place is None else place.share.world_size
    return Feed(converted_ahead(node, functools.partial(_converter, sharding, parts), "to_jax"))


def _converter(sharding: Any, parts: int) -> Callable[[Element], Element]:
    """Captures the calling thread's JAX settings, which the copying thread would otherwise lack."""
    device, is_wide = jax.config.jax_default_device, jax.config.jax_enable_x64

    def convert(element: Element) -> Element:
        with jax.default_device(device), jax.enable_x64(is_wide):
            return _placed(parts, sharding, element)

    return convert


def _placed(parts: int, sharding: Any, element: Element) -> Element:
    """Place an element, which is one of `parts` of a global batch.

    `sharding` applies to all of it, or is a nest with an entry per component.
    """
    if nest.container_kind(type(sharding)) is None:
        return nest.map_leaves(functools.partial(_put, parts, sharding), element)
    form, place = nest.outermost_of(element), functools.partial(_placed, parts)
    return form.build(map(place, form.children_of(sharding), form.children_of(element)))


def _put(parts: int, sharding: Any, leaf: Any) -> Any:
    is_local = not spans_processes(sharding)
    if isinstance(leaf, jax.Array) and (is_local or not leaf.is_fully_addressable):
        return jax.device_put(leaf, sharding)
    leaf = batchable(leaf)
    if not isinstance(leaf, np.ndarray | np.generic) or not _is_number(leaf.dtype):
        return leaf
    _require_to_fit(leaf)
    if not is_local:
        # JAX would guess that a process has only its own columns too, and join their copies.
        shape = (leaf.shape[0] * parts, *leaf.shape[1:]) if leaf.shape else ()
        return jax.make_array_from_process_local_data(sharding, np.asarray(leaf), shape)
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
