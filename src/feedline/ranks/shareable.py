"""Finds the size of a plan's batches, and checks that ranks can share them."""

from collections.abc import Iterable

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.spec import UNKNOWN_SPEC, Spec
from feedline.engine.node import Node

REMAINDERS = ("drop", "pad", "uneven")


def require_batches(node: Node, world_size: int, remainder: str) -> None:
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


def unshareable(sizes: Iterable[int], world_size: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Batches of {', '.join(map(str, sizes))} can't be shared equally among {world_size} "
        'ranks. Choose another size, or pass remainder="pad" or "uneven".'
    )


def known_size(spec: Spec) -> int | None:
    leaves = [] if spec is UNKNOWN_SPEC else nest.flatten(spec)[0]
    return next((leaf.shape[0] for leaf in leaves if leaf and leaf.shape), None)


def batching_of(node: Node, *, counts_alike: bool = False) -> Node | None:
    """The stage that made the batches that `node` gives, if later stages only hand them on.

    With `counts_alike`, the later stages also have to keep every batch at its position.
    """
    while hands_on_batches(node) and (node.traits.is_one_for_one or not counts_alike):
        (node,) = node.inputs
    return node if node.batch_sizes else None


def hands_on_batches(node: Node) -> bool:
    """Whether each batch that a stage gives has the rows of one batch of its input."""
    rows = node.traits.rows
    return len(node.inputs) == 1 and (rows == "same" or (rows == "mapped" and node.is_row_by_row))
