"""What a plan says about its batches, for trainers that would otherwise batch and count."""

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.node import Node
from feedline.lanes.for_rank import LanesForRank
from feedline.ops.batching.batch import Batch
from feedline.ranks.for_rank import ForRank
from feedline.ranks.shareable import known_size


def is_batched(node: Node) -> bool:
    """Whether a stage has batched the elements, or a `for_rank` treats them as batches."""
    if node.batch_sizes or any(map(is_batched, node.inner_datasets())):
        return True
    if isinstance(node, ForRank):
        return is_batched(node.input) or not _has_scalars(node.input)
    return node.traits.rows in ("same", "mapped") and any(map(is_batched, node.inputs))


def require_batched(node: Node, name: str) -> None:
    if not is_batched(node):
        raise InvalidArgumentError(
            f"{name} has to be batched, but its elements, from {node}, are not. Add batch(n) or "
            "padded_batch(n), with n the size of all the processes' batches together. If its "
            "source gives whole batches, add for_rank() to say so."
        )


def all_ranks_input(rank: ForRank) -> Node:
    """The plan that a `for_rank` was called on. After lanes, its input is one rank's alone."""
    return rank.input if (written := rank.as_written()) is rank else written


def global_batch_size(node: Node) -> int | None:
    """The rows in a full step of all ranks together. For buckets, the mean of their sizes."""
    if sizes := node.batch_sizes:
        return sum(sizes) // len(sizes)
    if not isinstance(node, ForRank):
        return next(filter(None, map(global_batch_size, node.inputs)), None)
    source = all_ranks_input(node)
    size = global_batch_size(source) or known_size(source.spec)
    gets_whole_batches = isinstance(node, LanesForRank) and node.shares.size is None
    return size and size * (node.world_size if gets_whole_batches else 1)


def example_count(node: Node) -> int | None:
    """The rows that one pass gives to all ranks together, if the plan shows it."""
    stage = node
    while not stage.batch_sizes and len(stage.inputs) == 1:
        stage = all_ranks_input(stage) if isinstance(stage, ForRank) else stage.inputs[0]
    if (length := node.cardinality) < 0 or not (size := global_batch_size(node)):
        return None
    is_plain = isinstance(stage, Batch) and stage.has_one_size and not stage.drop_remainder
    if not is_plain or (rows := stage.inputs[0].cardinality) <= 0:
        return length * size
    passes, rest = divmod(length, -(-rows // size))
    return passes * rows + rest * size


def _has_scalars(node: Node) -> bool:
    leaves = [] if node.spec is UNKNOWN_SPEC else nest.flatten(node.spec)[0]
    return any(leaf and leaf.shape == () for leaf in leaves)
