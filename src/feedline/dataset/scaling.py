"""The methods that share a dataset among ranks, and run it on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from feedline.base.arguments import integer
from feedline.dataset.base import wrap
from feedline.engine.handle import Handle
from feedline.engine.mode import builds_datasets
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.leaks.cuts import check_stage
from feedline.ops.passthrough.annotations import WithOptions
from feedline.ranks.distribute import Distribute
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import rank_and_world_size
from feedline.ranks.shareable import require_batches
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
        """One rank's slice of every batch.

        The defaults come from a running `torch.distributed` or `jax.distributed`, else from `RANK`
        and `WORLD_SIZE`, else are 0 and 1.

        A batch that doesn't divide is dropped with a warning, or is shared out `"uneven"`. With
        `"pad"` all slices have one size, and every batch comes as `(batch, mask)`.

        >>> list(Dataset.range(7).batch(4).for_rank(1, 2, "pad"))
        [(array([2, 3]), array([ True,  True])), (array([6, 6]), array([ True, False]))]
        """
        place = rank_and_world_size(rank, world_size)
        given = {"rank": rank, "world_size": world_size}
        defaults = tuple(key for key, value in given.items() if value is None)
        node = ForRank(self._node, *place, remainder, defaults=defaults, name=name)
        check_stage(node)
        require_batches(self._node, place.world_size, remainder)
        return wrap(node)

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
        # It is slow to import.
        from feedline.ops.combining.keyed_plans import with_keys, with_seeded_sources

        count, source = integer("consumers", consumers, 1), self._node
        require_batches(source, count, remainder)
        # Now, so that the consumers agree on them wherever they are sent.
        with_keys(source := with_seeded_sources(source))
        if address is not None:
            source = WithOptions(source, Options(ray_address=address))

        def part(rank: int) -> Dataset:
            own = ForRank(source, rank, count, remainder, shares_seeds=True)
            parallel = Parallel.of(workers, executor="ray", share=count)
            sent = drop_progress(drop_threads(own))
            node = Distribute(own, sent, (count, workers) != (1, 1), parallel=parallel, name=name)
            check_stage(node)
            return wrap(node)

        return tuple(map(part, range(count)))
