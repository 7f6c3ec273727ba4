"""The group of training processes that PyTorch or JAX has started. Neither is imported here."""

import os
import sys
from typing import Any, NamedTuple

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError


class RankAndWorldSize(NamedTuple):
    rank: int
    world_size: int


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


def rank_and_world_size(rank: int | None, world_size: int | None) -> RankAndWorldSize:
    """Check both values. A missing one comes from the group, the environment, or is 0 of 1."""
    group = running_rank() if rank is None or world_size is None else None
    if world_size is None:
        world_size = group.world_size if group else _from_environment("world_size", 1)
    size = integer("world_size", world_size, 1)
    if rank is None:
        rank = group.rank if group else _from_environment("rank", 0 if size == 1 else None)
    if (own := integer("rank", rank, 0)) >= size:
        raise InvalidArgumentError(f"rank must be below world_size, {size}, but is {own}.")
    return RankAndWorldSize(own, size)


def _from_environment(name: str, default: int | None) -> int:
    if (text := os.environ.get(name.upper())) is None and default is not None:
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
