"""The methods that share a dataset among ranks, and run it on a cluster."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from feedline.core.arguments import integer
from feedline.core.errors import InvalidArgumentError
from feedline.core.handle import Handle
from feedline.core.mode import builds_datasets
from feedline.core.options import Options
from feedline.core.parallel import Parallel
from feedline.dataset.base import wrap
from feedline.ops.agreement import require_batches, require_one_order
from feedline.ops.annotations import WithOptions
from feedline.ops.distribute import Distribute
from feedline.ops.for_rank import ForRank
from feedline.rewrite.parallelism import drop_threads
from feedline.rewrite.rules import drop_progress

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
class Scaling(Handle):
    def for_rank(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str = "drop",
        name: str | None = None,
    ) -> Dataset:
        """One rank's slice of every batch. The defaults are `RANK` and `WORLD_SIZE`, or 0 and 1.

        A batch that doesn't divide is dropped with a warning, or is shared out `"uneven"`. With
        `"pad"` all slices have one size, and every batch comes as `(batch, mask)`.

        >>> list(Dataset.range(7).batch(4).for_rank(1, 2, "pad"))
        [(array([2, 3]), array([ True,  True])), (array([6, 6]), array([ True, False]))]
        """
        size = _setting("world_size", world_size, least=1)
        own = _setting("rank", rank, least=0, is_needed=size > 1)
        if own >= size:
            raise InvalidArgumentError(f"rank must be below world_size, {size}, but is {own}.")
        if size > 1:
            require_one_order(self._node, shares_seeds=False)
        require_batches(self._node, size, remainder)
        return wrap(ForRank(self._node, own, size, remainder, name=name))

    def distribute(
        self,
        consumers: int = 1,
        name: str | None = None,
        *,
        remainder: str = "drop",
        workers: int | None = None,
        address: str | None = None,
    ) -> tuple[Dataset, ...]:
        """Run on a Ray cluster, and give a dataset for each consumer: its slice, as by `for_rank`.

        Each has `workers` of its own, or else an equal share of the cluster's cores. They can be
        pickled. This process joins the cluster at `address` unless it has joined one.
        """
        count, source = integer("consumers", consumers, 1), self._node
        require_batches(source, count, remainder)
        if (count, workers) != (1, 1):
            require_one_order(source, shares_seeds=True)
        if address is not None:
            source = WithOptions(source, Options(ray_address=address))

        def part(rank: int) -> Dataset:
            own = ForRank(source, rank, count, remainder, shares_seeds=True)
            parallel = Parallel.of(workers, executor="ray", share=count)
            sent = drop_progress(drop_threads(own))
            return wrap(Distribute(own, sent, parallel=parallel, name=name))

        return tuple(map(part, range(count)))


def _setting(name: str, value: int | None, *, least: int, is_needed: bool = False) -> int:
    if value is not None:
        return integer(name, value, least)
    if (text := os.environ.get(name.upper())) is None and not is_needed:
        return least
    if text is None or not text.strip().isdecimal():
        raise InvalidArgumentError(f"Pass {name}, or set {name.upper()} to a number, not {text!r}.")
    return integer(name.upper(), int(text), least)
