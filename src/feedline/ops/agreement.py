"""Checks that processes which each run a pipeline will all arrive at the same batches."""

from __future__ import annotations

from feedline.core import nest
from feedline.core.arguments import one_of
from feedline.core.errors import InvalidArgumentError
from feedline.core.node import Node
from feedline.core.spec import UNKNOWN_SPEC
from feedline.ops.annotations import options_of
from feedline.ops.for_rank import REMAINDERS, batching_of, known_size, unshareable
from feedline.ops.random_map import RandomMap


def require_one_order(plan: Node, *, shares_seeds: bool) -> None:
    minds_state = options_of(plan).external_state in (None, "fail")
    deciding: set[Node] = set()
    for node in plan.walk():
        if node.traits.by_value:
            deciding.update([node], *(source.walk() for source in node.read_inputs))
    for node in plan.walk():
        state, order, source = node.external_state(), node.random_order(), node.random_source()
        if minds_state and state and state.draws and (state.decides_order or node in deciding):
            raise InvalidArgumentError(
                f"Each process would have an order of its own, since in {node} {state.reason}. "
                "Use fl.random or random_map. If every process does draw the same, set "
                "Options(external_state='warn')."
            )
        draws = node in deciding and (isinstance(node, RandomMap) or None in node.draws)
        is_unseeded = (order and not order.seeded) or (draws and source and not source.chosen)
        if is_unseeded and not shares_seeds:
            raise InvalidArgumentError(
                f"Each rank would have an order of its own, since {node} has no seed. "
                "Give it one, or call fl.set_seed first."
            )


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
