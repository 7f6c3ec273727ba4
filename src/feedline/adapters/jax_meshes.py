"""Which rows of a global array a JAX sharding puts in this process."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax

from feedline.adapters.shares import WHOLE, Place, require_place
from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.engine.node import Node
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import RankAndWorldSize
from feedline.ranks.shareable import known_size


def spans_processes(sharding: Any) -> bool:
    return isinstance(sharding, jax.sharding.Sharding) and not sharding.is_fully_addressable


def place_in(sharding: Any, owner: str = "The sharding") -> Place | None:
    """This process's place in a sharding or a nest of them. `None` if none spans processes."""
    spanning = [x for x in nest.flatten(sharding)[0] if spans_processes(x)]
    processes = {device.process_index for x in spanning for device in x.device_set}
    if jax.process_index() not in processes:
        return None
    return Place(_share_in(spanning), len(processes), owner)


def require_rows_for(node: Node, place: Place, advice: str = "") -> None:
    """As `require_place`. The parts of a global array also have to be of one size."""
    require_place(node, place, advice)
    for stage in node.walk() if place.share != WHOLE else ():
        is_uneven = isinstance(stage, ForRank) and stage.remainder == "uneven"
        if is_uneven and not known_size(stage.spec):
            raise InvalidArgumentError(
                f"{place.owner} takes equally many rows from each process, but {stage} has "
                'remainder="uneven". Use "pad" or "drop".'
            )


def _share_in(shardings: Sequence[Any]) -> RankAndWorldSize:
    """Processes that hold the same rows are one rank, and ranks are in the order of their rows.

    Where no one cut into equal parts suits all the shardings, each process needs the whole batch.
    """
    size = math.lcm(*(len(x.device_set) for x in shardings))
    held, *others = (_rows_by_process(x, size) for x in shardings)
    parts = sorted(set(held.values()), key=min)
    if any(x != held for x in others) or any(len(x) * len(parts) != size for x in parts):
        return WHOLE
    return RankAndWorldSize(parts.index(held[jax.process_index()]), len(parts))


def _rows_by_process(sharding: Any, size: int) -> dict[int, frozenset[int]]:
    """The rows that each process would hold of an array with `size` along every axis."""
    shape = (size,) * max(1, len(getattr(sharding, "spec", ())))
    spans = defaultdict(set)
    for device, (rows, *_) in sharding.devices_indices_map(shape).items():
        spans[device.process_index].add(range(size)[rows])
    return {process: frozenset().union(*own) for process, own in spans.items()}
