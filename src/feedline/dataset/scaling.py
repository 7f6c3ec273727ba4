"""The methods that share a dataset among ranks, and run it on a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedline.base.arguments import integer, one_of
from feedline.dataset.base import wrap
from feedline.engine.handle import Handle
from feedline.engine.mode import builds_datasets
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.lanes.lanes import Lanes, lanes_under
from feedline.lanes.sharing import for_own_lanes
from feedline.leaks.cuts import check_stage
from feedline.ops.passthrough.annotations import WithOptions
from feedline.ranks.distribute import Distribute
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import GivenGroup, rank_and_world_size
from feedline.ranks.shareable import REMAINDERS, require_batches
from feedline.rewrite.parallelism import drop_threads
from feedline.rewrite.rules import drop_progress

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
class Scaling(Handle):
    def lanes(self, count: int, executor: str = "thread", name: str | None = None) -> Dataset:
        """Run the pipeline `count` times, each over its own part of the data, and deal the results.

        A later `for_rank` gives each rank whole lanes, which it alone reads, filters and maps.
        `count` is part of the order. The number of ranks is not, as long as it divides `count`.

        >>> next(iter(Dataset.range(12).filter(lambda x: x != 1).lanes(3).batch(6)))
        array([0, 4, 8, 2, 5, 9])

        With `executor="process"` or `"ray"`, workers share out this process's lanes.
        """
        from feedline.lanes.cutting import in_lanes  # It brings in the readers' base.

        parallel = Parallel.of(None, executor=executor)
        node = in_lanes(self._node, integer("count", count, 1), name)
        if parallel is None:
            return wrap(node)
        # Pickling and processes are slow to import.
        from feedline.lanes.workers import with_workers
        from feedline.ops.combining.keyed_plans import with_seeded_sources

        return wrap(with_workers(with_seeded_sources(node), parallel))

    def for_rank(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: str | None = None,
        name: str | None = None,
        *,
        group: Any = None,
    ) -> Dataset:
        """One rank's slice of every batch or, after `lanes`, the elements of its own lanes.

        The defaults come from `group`, which has the data-parallel ranks of `torch.distributed`.
        Else they come from a running `torch.distributed` or `jax.distributed`, else from `RANK` and
        `WORLD_SIZE`, else are 0 and 1.

        A batch that doesn't divide is dropped with a warning (`"drop"`, the default), or is shared
        out `"uneven"`. With `"pad"` all slices have one size, and every batch comes as
        `(batch, mask)`. Finite lanes of unknown length need `remainder` to be named.

        >>> list(Dataset.range(7).batch(4).for_rank(1, 2, "pad"))
        [(array([2, 3]), array([ True,  True])), (array([6, 6]), array([ True, False]))]
        """
        place = rank_and_world_size(rank, world_size, group)
        given = {"rank": rank, "world_size": world_size} if group is None else {}
        defaults = tuple(key for key, value in given.items() if value is None)
        own: dict[str, Any] = {"defaults": defaults, "group": GivenGroup(group), "name": name}
        node = _for_rank(self._node, *place, remainder, **own)
        check_stage(node)
        return wrap(node)

    def distribute(
        self,
        consumers: int = 1,
        name: str | None = None,
        *,
        remainder: str | None = None,
        workers: int | None = None,
        address: str | None = None,
    ) -> tuple[Dataset, ...]:
        """Run on a Ray cluster, and give a dataset for each consumer: its slice, as by `for_rank`.

        Each has `workers` of its own, or else an equal share of the cluster's cores. They can be
        pickled. This process joins the cluster at `address` unless it has joined one.

        The workers share out any `lanes`, and the consumer then makes the batches.
        """
        # Pickling and processes are slow to import.
        from feedline.lanes.workers import with_maps_in_lanes, with_workers
        from feedline.ops.combining.keyed_plans import with_keys, with_seeded_sources

        count, source = integer("consumers", consumers, 1), self._node
        # Now, so that the consumers agree on them wherever they are sent.
        with_keys(source := with_seeded_sources(source))
        if address is not None:
            source = WithOptions(source, Options(ray_address=address))

        def part(rank: int) -> Dataset:
            node: Node = _for_rank(source, rank, count, remainder, shares_seeds=True)
            parallel = Parallel.of(workers, executor="ray", share=count)
            assert parallel is not None
            if lanes_under(node) is not None:
                node = with_workers(with_maps_in_lanes(drop_threads(node)), parallel)
            else:
                sent, is_shared = drop_progress(drop_threads(node)), (count, workers) != (1, 1)
                node = Distribute(node, sent, is_shared, parallel=parallel, name=name)
            check_stage(node)
            return wrap(node)

        return tuple(map(part, range(count)))


def _for_rank(plan: Node, rank: int, world_size: int, remainder: str | None, **own: Any) -> ForRank:
    chosen = one_of("remainder", "drop" if remainder is None else remainder, REMAINDERS)
    node = ForRank(plan, rank, world_size, chosen, is_remainder_named=remainder is not None, **own)
    if not any(isinstance(stage, Lanes) for stage in plan.walk()):
        require_batches(plan, world_size, chosen)
        return node
    if chosen == "pad":
        require_batches(plan, world_size, chosen)
    return for_own_lanes(node)
