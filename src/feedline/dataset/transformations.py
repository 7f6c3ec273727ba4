"""The methods that add a stage which calls no function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.base.arguments import AUTOTUNE, integer, require_callable, seed_of, tunable
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.dataset.base import why_no_length, with_random_access, wrap
from feedline.engine.handle import Handle, node_of
from feedline.engine.mode import builds_datasets
from feedline.engine.options import Options
from feedline.engine.seeds import Randomness
from feedline.leaks import cuts
from feedline.ops.combining.chain import Concatenate, Repeat
from feedline.ops.combining.zip import Zip
from feedline.ops.elementwise.ignore_errors import IgnoreErrors
from feedline.ops.elementwise.unique import Unique
from feedline.ops.ordering.global_shuffle import GlobalShuffle, Permutation
from feedline.ops.ordering.selection import Shard, Skip, Take
from feedline.ops.ordering.shuffle import Shuffle
from feedline.ops.ordering.split import Part, split_node
from feedline.ops.passthrough.annotations import WithOptions
from feedline.ops.passthrough.assert_cardinality import AssertCardinality
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ops.passthrough.progress import Progress
from feedline.ops.sources.endless import Counter

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
class Transformations(Handle):
    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draw each element at random from a buffer of the next `buffer_size`.

        Without a size the buffer takes the whole dataset, whose length must be known;
        `UNKNOWN_CARDINALITY` takes it whatever its length. A seed gives the same orders on every
        machine and in every release.

        >>> next(iter(Dataset.range(8).shuffle(seed=1).batch(8)))
        array([4, 3, 7, 5, 2, 1, 0, 6])
        """
        length = self._node.cardinality
        if buffer_size is not None and integer("buffer_size", buffer_size) != UNKNOWN_CARDINALITY:
            size = integer("buffer_size", buffer_size, minimum=1)
        elif length == INFINITE_CARDINALITY or (buffer_size is None and length < 0):
            reason = why_no_length(self._node)
            whole = (
                " To shuffle all of it, use global_shuffle, or hold it in memory with "
                "shuffle(fl.UNKNOWN_CARDINALITY)."
            )
            raise InvalidArgumentError(
                f"shuffle needs a buffer_size here, since {reason}."
                + whole * (length != INFINITE_CARDINALITY)
            )
        else:
            size = None
        each_epoch = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        randomness = Randomness.create("shuffle", seed)
        return wrap(Shuffle(self._node, size, randomness, each_epoch, name=name))

    def global_shuffle(
        self,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """A permutation of the whole dataset, with no buffer.

        It needs random access. Arrays, sequences, uncompressed files of text, CSV, JSON Lines, tar
        or records, Parquet and saved datasets have that, and stages such as `map`, `batch` and
        `concatenate` keep it. Otherwise the error names the stage that prevents it.

        `zip`, `split`, `take`, `skip`, `shard`, `prefetch` and a finite `repeat` keep it too.
        `cache()` gives it to any dataset of known length, and is filled by the first look-up.
        """
        source = with_random_access("global_shuffle", self._node)
        randomness = Randomness.create("global_shuffle", seed)
        order = Permutation(source.cardinality, randomness, bool(reshuffle_each_iteration))
        return wrap(GlobalShuffle((source, order), name=name))

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        name: str | None = None,
        *,
        key: Callable[..., Any] | None = None,
    ) -> tuple[Dataset, ...]:
        """Random parts that are disjoint, complete, in order, and the same in every epoch.

        An element's position decides its part, and the sizes are exact where the length is known.
        So the order has to be the same in every pass and process, or it is an `fl.LeakError`.

        >>> train, test = Dataset.range(50).split([0.8, 0.2])
        >>> len(train), len(test)
        (40, 10)

        With a `key`, a hash of `key(element)` decides. That holds after any stage and when data is
        added, and equal keys stay together. A key is numbers, text or dates, or a nest of them.

        >>> visits = Dataset.from_tensor_slices(["ann", "bo", "ann", "cy", "bo"])
        >>> [list(part) for part in visits.split([0.5, 0.5], key=lambda patient: patient)]
        [['ann', 'ann', 'cy'], ['bo', 'bo']]

        A split by position is refused after a shuffle that has no seed or reshuffles, a random
        filter, or a stage that repeats rows. A draw in a `map` counts only if a later stage, such
        as `filter`, orders by value. Splitting windows that overlap gives an `fl.LeakWarning`.

        With random access, a part starts at once, and takes 0.16 bytes for each row that it has
        passed. A look-up that lies over `2**32` rows ahead is refused.
        """
        are_shares = np.ndim(fractions) == 1 and min(fractions, default=-1) >= 0
        if not (are_shares and np.isclose(sum(fractions), 1)):
            raise InvalidArgumentError(f"Expected fractions that add up to 1, but got {fractions}.")
        bounds = [min(float(total), 1.0) for total in itertools.accumulate(fractions[:-1])]
        pairs, length = itertools.pairwise([0.0, *bounds, 1.0]), self._node.cardinality
        if key is not None:
            require_callable("key", key)
            lots = [Part(*pair, seed_of(seed), UNKNOWN_CARDINALITY) for pair in pairs]
            from feedline.functions.keyed_split import KeyedSplit  # It is slow to import.

            return tuple(wrap(KeyedSplit.of(self._node, key, part, name)) for part in lots)
        parts = [split_node(self._node, Part(*pair, seed_of(seed), length), name) for pair in pairs]
        cuts.check_stage(parts[0])
        return tuple(map(wrap, parts))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The dataset `count` times over, or for ever. Each time is a new epoch for a shuffle."""
        times = -1 if count is None else max(-1, integer("count", count))
        return wrap(Repeat(self._node, times, name=name))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """At most the first `count` elements. -1 takes all."""
        node = Take(self._node, max(-1, integer("count", count)), name=name)
        cuts.check_cut(node)
        return wrap(node)

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements. -1 skips all.

        Using both `take(n)` and `skip(n)` of an order that differs between passes is an
        `fl.LeakError`. If their counts differ, it is an `fl.LeakWarning`.

        An error in an element that `skip`, `shard` or a part of `split` passes over is not raised,
        unless it cost more than that element: the rest of a file or a generator, an inner dataset,
        or a batch that is taken apart.

        After `repeat`, it reads one epoch and jumps over the others, also through `batch`. It reads
        them all if a function has effects, if epochs may differ in length, or in lanes.
        """
        node = Skip(self._node, max(-1, integer("count", count)), name=name)
        cuts.check_cut(node)
        return wrap(node)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`th element, starting with the one at `index`.

        An order that has no seed, or that depends on `np.random` or `random`, is an `fl.LeakError`,
        since the shards of different processes would overlap.

        >>> next(iter(Dataset.range(8).shard(3, 1).batch(3)))
        array([1, 4, 7])
        """
        shards, first = integer("num_shards", num_shards, 1), integer("index", index, 0)
        if first >= shards:
            raise InvalidArgumentError(f"index must be below num_shards, {shards}, but is {first}.")
        node = Shard(self._node, shards, first, name=name)
        cuts.check_stage(node)
        return wrap(node)

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """This dataset, then another of the same structure and dtypes."""
        ours = self._node
        parts = ours.parts if isinstance(ours, Concatenate) and ours.name is None else (ours,)
        node = Concatenate((*parts, node_of("concatenate", dataset)), name=name)
        node.spec  # noqa: B018 (raises if the two don't fit)
        return wrap(node)

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Pairs of a count from `start` and an element.

        >>> list(Dataset.from_tensor_slices(["a", "b"]).enumerate(1))
        [(np.int64(1), 'a'), (np.int64(2), 'b')]
        """
        counter = Counter(np.dtype(np.int64), integer("start", start), 1)
        return wrap(Zip((counter, self._node), nest.structure_of((0, 0)), name=name))

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """Declare the length. A pass that proves it wrong ends with a `FailedPreconditionError`."""
        expected = integer("expected_cardinality", expected_cardinality, INFINITE_CARDINALITY)
        return wrap(AssertCardinality(self._node, expected, name=name))

    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None, *, max_errors: int | None = None
    ) -> Dataset:
        """Drop the elements that failed, and end with one `DataWarning` that counts them.

        `log_warning` logs each error. Errors beyond the first `max_errors` are raised.

        A long pass also reports as it goes, each time that the count has grown tenfold.
        """
        limit = None if max_errors is None else integer("max_errors", max_errors, 0)
        return wrap(IgnoreErrors(self._node, bool(log_warning), limit, name=name))

    def unique(self, name: str | None = None) -> Dataset:
        """Drop repeats, among integers or strings. A saved state holds every value seen so far."""
        return wrap(Unique(self._node, name=name))

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Dataset:
        """Prepare elements on another thread, `buffer_size` ahead or as many as prove useful.

        Without a size, the queue deepens while that helps, up to `Options.ram_budget`.
        """
        return wrap(Prefetch(self._node, tunable("buffer_size", buffer_size, 0), name=name))

    def progress(self, name: str | None = None) -> Dataset:
        """Show a progress bar for each pass, labelled `name`."""
        return wrap(Progress(self._node, name=name))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Set options for the whole pipeline. If an option is set twice, the later value wins."""
        if not isinstance(options, Options):
            raise InvalidTypeError(f"Expected fl.Options, but got a {type(options).__name__}.")
        return wrap(WithOptions(self._node, Options().merge(options), name=name))
