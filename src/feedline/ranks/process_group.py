"""The group of training processes that PyTorch or JAX has started. Neither is imported here."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError


class RankAndWorldSize(NamedTuple):
    rank: int
    world_size: int


Extremes = Callable[[int], tuple[int, int]]
"""A collective operation: each rank gives a number, and all get the least and the greatest."""


class GivenGroup:
    """Holds the process group that the user gave, if any. Pickles omit it."""

    def __init__(self, value: Any = None):
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return GivenGroup, ()


def extremes_among_ranks(group: Any, world_size: int) -> Extremes | None:
    """The collective operation of the running group, or `None` if no group has all the ranks.

    A group may be larger than `world_size`, where several processes read as one rank.
    """
    if (default := torch_group()) is not None:
        group = default if group is None else group
        return None if group.size() % world_size else functools.partial(_by_torch, group)
    jax = sys.modules.get("jax") if _default_group() is None else None
    is_running = jax is not None and jax.distributed.is_initialized()
    return _by_jax if jax and is_running and not jax.process_count() % world_size else None


def _by_torch(group: Any, number: int) -> tuple[int, int]:
    import torch

    # A group with NCCL alone takes only tensors on a GPU. Its backends read "cuda:nccl".
    backends = torch.distributed.get_backend_config(group)
    device = "cpu" if "cpu:" in backends else backends.partition(":")[0]
    both = torch.tensor([-number, number], device=device)
    torch.distributed.all_reduce(both, torch.distributed.ReduceOp.MAX, group)
    negated_least, greatest = both.tolist()
    return -negated_least, greatest


def _by_jax(number: int) -> tuple[int, int]:
    from jax.experimental import multihost_utils

    numbers = multihost_utils.process_allgather(np.int32(number))
    return int(numbers.min()), int(numbers.max())


def running_rank() -> RankAndWorldSize | None:
    """This process's rank and world size, if PyTorch or JAX has started a group."""
    if (group := _default_group()) is not None:
        return RankAndWorldSize(group.rank(), group.size())
    if (jax := sys.modules.get("jax")) is not None and jax.distributed.is_initialized():
        return RankAndWorldSize(jax.process_index(), jax.process_count())
    return None


def torch_group() -> Any:
    """PyTorch's default group, or `None` if there is none or it was inherited through a fork."""
    group = _default_group()
    return None if any(group is x for x in _inherited) else group


def _default_group() -> Any:
    module = sys.modules.get("torch.distributed")
    is_running = module is not None and module.is_available() and module.is_initialized()
    return module.group.WORLD if module is not None and is_running else None


def rank_and_world_size(
    rank: int | None, world_size: int | None, given: Any = None
) -> RankAndWorldSize:
    """Check both values. A missing one comes from a group, the environment, or is 0 of 1."""
    if given is None:
        group = running_rank() if rank is None or world_size is None else None
    elif callable(getattr(given, "rank", None)) and callable(getattr(given, "size", None)):
        group = RankAndWorldSize(given.rank(), given.size())
    else:
        raise InvalidTypeError(
            "group must be a process group of torch.distributed that this process is in, such as "
            f"mesh.get_group('dp'), but is {given!r}."
        )
    if world_size is None:
        world_size = group.world_size if group else _from_environment("world_size", 1)
    size = integer("world_size", world_size, 1)
    if rank is None:
        rank = group.rank if group else _from_environment("rank", 0 if size == 1 else None)
    if (own := integer("rank", rank, 0)) >= size:
        raise InvalidArgumentError(f"rank must be below world_size, {size}, but is {own}.")
    return RankAndWorldSize(own, size)


def _from_environment(name: str, default: int | None) -> int:
    text = os.environ.get(name.upper())
    if text is None and name == "rank" and "NODE_RANK" in os.environ:
        # Lightning's launcher sets no RANK. Each pass checks this guess against its group.
        text = os.environ.get("LOCAL_RANK")
    if text is None and default is not None:
        return default
    if text is None or not text.strip().isdecimal():
        raise InvalidArgumentError(
            f"Pass {name}, call for_rank once the process group has started, or set "
            f"{name.upper()} to a number, not {text!r}."
        )
    return int(text)


_inherited: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.append(_default_group()))
