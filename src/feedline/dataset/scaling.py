"""The methods that share a dataset among ranks, and run it on a cluster."""

from __future__ import annotations

import dataclasses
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

        A lane stays with one worker, and another takes over if that dies. There is a worker for
        each core, or `Options(max_threads=...)` processes. With the default executor, one set of
        threads runs the lanes if every function traces. Otherwise the consumer's thread does, an
        element at a time. The lanes of a process share its memory budget and each stage's
        `num_parallel_calls`, and one `prefetch` after them takes the place of any within. Each
        keeps its file open, so a thousand lanes in one process may need a higher `ulimit -n`.

        **Parts.** Each source is cut into `count` parts of about equal size. In epoch e, and in
        round e of a `repeat`, lane i reads part (i + e) mod `count`, so that no small part is
        oversampled. A part is:

        - a run of indices for arrays, sequences, saved datasets, `TfdsDataset` and anything after
          `global_shuffle`;
        - a range of bytes for text, JSON Lines, CSV and TFRecord, from one record's start to
          another's. An error counts lines from there;
        - a range of rows for Parquet and fixed-length records. A lane decodes from the start of its
          first row group;
        - some records from all over the file for compressed or transcoded files, tar, and JSON that
          is not in lines. Lanes that share such a file each read all of it;
        - whole files for `list_files` with `interleave` or `flat_map`, and whole shards for Hugging
          Face's `IterableDataset`. Having fewer of them than lanes is an error;
        - every `count`th number for `counter`.

        A reader keeps its files whole if the parts then differ from their mean by at most 1/64, or
        by 1/8 for Parquet, tar and compressed files. A CSV cell may look like rows, and a TFRecord
        may hold records, so a lane proves where its first one starts. In CSV it searches back for a
        quote, through at most 64 MB. In TFRecord it follows the lengths from the file's start, or
        through `max_record_bytes` if that is less. A stored index spares that.

        **The cut** comes after the stages that only rearrange indices: the shuffle of `list_files`,
        `shuffle()` with no size, `global_shuffle`, and `split`, `take`, `skip`, `shard` or `zip` of
        sources with random access. All lanes run those alike, so they need a seed. Later stages run
        in each lane, so `batch` or `pack` ends each lane with a short one, and
        `stop_on_empty_dataset` ends each lane on its own.

        A stage that needs the whole stream is an error that says what to do instead. Such stages
        are `enumerate`, `unique`, `scan`, `window`, reducers, a mixture whose choices end, a
        generator or a query as the source, and those that rearrange indices if their input is
        streamed.

        **Under an endless `repeat`**, each lane follows the next through the data, and every row
        comes equally often. Lanes that would give the same rows side by side are an error:

        - There are fewer shards than lanes. Use fewer lanes, or a reader that cuts the files.
        - The shards' names are repeated before an `interleave`, or before a shuffle that holds more
          than a part of them. Put `repeat` after the reading.
        - A part gives less than a sixteenth of the next, as when a `filter` drops a stretch of
          sorted data. This is raised from a lane's 64th element on. Put `global_shuffle` after the
          source, or use fewer lanes.

        A `cache` before `repeat()` holds each part on its own, and a lane moves on through them
        too. In memory, a rank thus comes to hold all the data after `count` rounds, so give it a
        path that the ranks share. Without `repeat()`, a lane keeps to one part's cache in every
        epoch.

        **A `DataLoader`'s workers** share out the lanes, and the first of them makes the batches.
        It waits 30 s for another to start, and then goes on without it. Under another
        `IterableDataset`, which may have other data for each worker, they take turns and each runs
        every lane.

        **Restoring** needs the states of all ranks. Lanes that they lack are replayed from the
        start of the pass, with a `CheckpointWarning`, or an error if a hidden draw orders them. A
        stage after `for_rank` that a restore replays, such as `shuffle`, `cache`, `filter` or
        `unbatch`, binds the states to their number of ranks.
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

        With `"drop"`, it is an error if the full batch size doesn't divide. With `"uneven"`, the
        first ranks get a row more, and a slice may be empty. It is also an error if a process group
        that starts later disagrees with the defaults that were taken.

        **Randomness** that may decide order needs a seed, or it is a `LeakError`. So is `np.random`
        in such a place, unless worker processes key its draws. A generator that such a function
        holds has to be seen to have a seed: NumPy's and PyTorch's can show that, and a
        `random.Random` can't. Before `for_rank`, positions are global, so an element's draws in
        worker processes are the same on any number of ranks. After it, or after `shard`, each
        rank's workers have draws of their own.

        **Epochs.** A pass counts as an epoch at its end, at its last batch, or at the end of a
        `take` of more than one, so a peek on one rank sets no rank apart. A third pass of one epoch
        is an error. Under PyTorch's process group, so are ranks that differ in epoch or seed. They
        compare through the group's store, and never wait for each other. A loader's workers and
        JAX's ranks don't compare.

        **States.** Without lanes, any rank's state restores all of them, on any number of ranks.
        The number is fixed only if a later stage, such as `unbatch`, counts the rank's own rows.

        **Repeated work.** Every rank has to run the maps that come before these stages:

        - `filter`, `ignore_errors`, `unique`, `pack`, buckets, groups and windows, since the values
          decide which rows a batch has. Do the heavy map afterwards.
        - `padded_batch` to the longest row, since all ranks' rows decide the width. Give
          `padded_shapes`.
        - A map of batches that mixes rows, draws or is not vectorised, since it may read any row.
          Put it after `for_rank`. Arithmetic on each row, or `parse_example`, is shared out.
        - `cache` and `snapshot`, since later epochs may give the rank any row. Put them after
          `for_rank`.
        - `interleave` in processes or on Ray, whose workers finish their datasets' elements. Give
          the executor to a map after it.

        **After `lanes`**, a rank collates and maps its own rows of each batch. A traced map that
        mixes rows has to follow `for_rank`. An untraced one can't be checked, and sees only the
        rank's rows. A rank passes over those of its lanes that have ended, so from the first lane's
        end on, the number of ranks decides which step a row comes in. Nothing is repeated.

        Where the lanes' length is unknown, `"pad"` and `"drop"` take one small collective operation
        a step, among the ranks of `group` or else among all. It runs on the thread that asks for
        the batch, also after `prefetch`. The first batch is exempt, so one rank may peek at it.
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

        Without an `address`, it takes `Options(ray_address=...)`, then `RAY_ADDRESS`, and then the
        Ray that runs on this machine. It never starts one.

        - Workers are actors, which reserve no core. They last and end as worker processes do.
        - Only finished batches reach a consumer, and each worker stays at most two pieces ahead of
          it.
        - Each worker has the whole pipeline and skips the batches of the others. So it repeats the
          same maps as a rank does under `for_rank`. With lanes, workers also run the maps right
          after them.
        - Hidden draws are keyed to the element, in every function, sequence and generator.
        - A `cache()` in memory lasts for one pass there. Give it a filename that all nodes share.
        - Arrays that the pipeline holds are sent to each worker in each pass, so keep large data in
          files.
        """
        # Pickling and processes are slow to import.
        from feedline.lanes.workers import with_maps_in_lanes, with_workers
        from feedline.ops.combining.keyed_plans import with_keys, with_seeded_sources

        count, source = integer("consumers", consumers, 1), self._node
        # The generators' keys are fixed now, so that the consumers agree wherever they are sent.
        with_keys(source := with_seeded_sources(source))
        if address is not None:
            source = WithOptions(source, Options(ray_address=address))

        def part(rank: int) -> Dataset:
            node: Node = _for_rank(source, rank, count, remainder, shares_seeds=True)
            parallel = Parallel.of(workers, executor="ray", share=count)
            assert parallel is not None
            if lanes_under(node) is not None:
                node = with_workers(with_maps_in_lanes(drop_threads(node)), parallel)
                node = dataclasses.replace(node, name=name or node.name)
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
