"""Checks that a dataset's batches can be shared among ranks."""

from __future__ import annotations

from feedline.base.arguments import one_of
from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.node import Node
from feedline.ranks.for_rank import REMAINDERS, batching_of, known_size, unshareable


def require_batches(node: Node, world_size: int, remainder: str) -> None:
    one_of("remainder", remainder, REMAINDERS)
    if world_size == 1 and remainder != "pad":
        return
    leaves = [] if node.spec is UNKNOWN_SPEC else nest.flatten(node.spec)[0]
    if any(leaf and leaf.shape == () for leaf in leaves):
        raise InvalidArgumentError(
            f"Ranks share batches, but the elements are {node.spec}. Batch them first, to the "
            "size of all the ranks' batches together."
        )
    stage = batching_of(node)
    sizes = (known_size(node.spec) or 0,) if stage is None else stage.batch_sizes
    if remainder == "drop" and any(size % world_size for size in sizes):
        raise unshareable(sizes, world_size)
