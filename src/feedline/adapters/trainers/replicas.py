"""Gives each data-parallel replica of a trainer its share of a dataset's batches."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from feedline.adapters.batch_facts import all_ranks_input, require_batched
from feedline.adapters.shares import Place, require_place
from feedline.adapters.torch.dataset import TorchDataset
from feedline.base.errors import InvalidArgumentError, InvalidTypeError, LeakError
from feedline.engine.handle import Handle, as_dataset
from feedline.engine.node import Node
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import RankAndWorldSize

T = TypeVar("T")

Replica = RankAndWorldSize
"""One copy of the model. Under tensor or context parallelism, several processes form one."""


def is_feedline_data(data: Any) -> bool:
    return isinstance(data, Handle | TorchDataset)


def batched_data(data: Any, name: str) -> TorchDataset:
    """A batched `Dataset`, or its `to_torch()`, as the latter. Anything else is an error."""
    if not is_feedline_data(data):
        raise InvalidTypeError(
            f"{name} has to be a batched feedline Dataset, or its to_torch(), but is a "
            f"{type(data).__name__}. No DataLoader is needed."
        )
    found = data if isinstance(data, TorchDataset) else TorchDataset(data._node, None)
    require_batched(found._source, name)
    return found


def ranks_in(node: Node) -> list[ForRank]:
    return [stage for stage in node.walk() if isinstance(stage, ForRank)]


def share_of(node: Node, replica: Replica, remainder: str | None) -> Node:
    """The plan with a `for_rank` for the replica. A given `remainder` replaces the user's."""
    if ranks_in(node):
        return with_each_rank(node, lambda rank: _placed(rank, replica, remainder))
    return as_dataset(node).for_rank(*replica, remainder)._node  # type: ignore[no-any-return]


def with_each_rank(node: Node, replace: Callable[[ForRank], Node]) -> Node:
    return node.transform(lambda stage: replace(stage) if isinstance(stage, ForRank) else stage)


def _placed(rank: ForRank, replica: Replica, remainder: str | None) -> Node:
    """A user's `for_rank`, with the replica's rank and world size where the user gave none.

    The defaults of `for_rank` may date from before the processes started, and count processes where
    the trainer counts replicas.
    """
    given = [name for name in replica._fields if name not in rank.defaults]
    if any(getattr(rank, name) != getattr(replica, name) for name in given):
        raise InvalidArgumentError(
            f"The dataset has {rank}, but this process is data-parallel rank {replica.rank} of "
            f"{replica.world_size}. Call for_rank() with no numbers, or leave it out."
        )
    if rank.shares_seeds:  # It is one of `distribute`'s consumers.
        return dataclasses.replace(rank, remainder=remainder or rank.remainder)
    remainder = remainder or (rank.remainder if rank.is_remainder_named else None)
    source = as_dataset(all_ranks_input(rank))
    node: Node = source.for_rank(*replica, remainder, rank.name, group=rank.group.value)._node
    return dataclasses.replace(node, site=rank.site)


def from_all_processes(value: T) -> list[T]:
    """Each process's `value`, by rank. All have to call this together."""
    if (count := _process_count()) == 1:
        return [value]
    values: list[Any] = [None] * count
    torch.distributed.all_gather_object(values, value)
    return values


def numbers_of_all_processes(numbers: list[int], device: Any) -> list[list[int]]:
    """As `from_all_processes`, but fast enough for every step."""
    if (count := _process_count()) == 1:
        return [numbers]
    own = torch.tensor(numbers, device=device)
    gathered = [torch.empty_like(own) for _ in range(count)]
    torch.distributed.all_gather(gathered, own)
    return torch.stack(gathered).tolist()  # type: ignore[no-any-return]


def require_one_pipeline(node: Node, replica: Replica) -> None:
    """Refuse data of which the processes would not see each row once. All call this together."""
    stages = (stage for rank in ranks_in(node) for stage in all_ranks_input(rank).walk())
    own = [stage.signature() for stage in stages if stage.in_checkpoint]
    first, *others = from_all_processes(own)
    for other in others:
        if other != first:
            pairs = zip([*first, "no more"], [*other, "no more"], strict=False)
            one, another = next(pair for pair in pairs if pair[0] != pair[1])
            raise LeakError(
                f"The processes share out each batch, so all need the same dataset, but one has "
                f"{one} where another has {another}. Most rows would be lost. Give each process "
                "all the data, with no shard, and batch it to the global size."
            )
    # Equal signatures don't rule out random draws that differ within a replica, or a branch that
    # has no `for_rank`.
    if replica.world_size < (count := _process_count()) or not _ends_in_a_rank(node):
        require_place(node, Place(replica, count, "The trainer"))


def _ends_in_a_rank(node: Node) -> bool:
    return isinstance(node, ForRank) or (len(node.inputs) == 1 and _ends_in_a_rank(*node.inputs))


def _process_count() -> int:
    is_running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_world_size()) if is_running else 1
