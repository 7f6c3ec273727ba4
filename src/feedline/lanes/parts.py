"""The stages that give a lane its part of a source."""

import contextlib
import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import borrow
from feedline.data.elements import Array
from feedline.data.spec import UNKNOWN_CARDINALITY, Spec, TensorSpec
from feedline.engine.capabilities import Gatherer, RandomUse
from feedline.engine.context import Context, Lane
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.seeds import Randomness
from feedline.engine.traits import PASS_THROUGH, SOURCE, STORE, Traits
from feedline.files.parts import part_of, whole_files
from feedline.ops.sources.endless import Counter
from feedline.ops.sources.sequence import as_indices

_ORDERS_KEPT = 3
"""Lanes end a round of a `repeat` at different times, so the orders of a few are kept."""


class LanePart(Node, kw_only=True):
    """One of `count` parts. Each epoch, and each round of a `repeat`, moves a lane on by one."""

    count: int
    rotation: Randomness
    """The epoch counter by which lanes move on. Its seed is unused."""

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def random_source(self) -> Randomness:
        return self.rotation

    def random_use(self) -> RandomUse:
        return RandomUse(seeded=True, each_epoch=True)

    def title(self) -> str:
        return f"part(1 of {self.count})"

    def remark(self) -> str:
        return "each lane gets a different one"

    def number(self, context: Context) -> int:
        return (context.lanes[-1].number + rotation_of(self.rotation, context)) % self.count


def rotation_of(rotation: Randomness, context: Context) -> int:
    """How many parts every lane has moved on."""
    return context.draws[rotation].epoch + sum(context.path)


class IndexPart(LanePart):
    """A run of the indices below `length`. The first runs are longer by one, if they differ."""

    kind = "index_part"
    traits = SOURCE

    length: int
    is_spread: bool = False
    """Whether the empty runs lie between the others, so that few lanes move on to any one index."""

    @property
    def spec(self) -> Spec:
        return TensorSpec((), np.int64)

    @property
    def lengths(self) -> Array:
        if self.is_spread:
            return np.diff(-(-np.arange(self.count + 1) * self.length // self.count))
        return self.length // self.count + (np.arange(self.count) < self.length % self.count)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        number, lengths = self.number(context), self.lengths
        start = int(lengths[:number].sum())

        def indices(first: int, stop: int) -> Block:
            return Columns(nest.LEAF, [np.arange(start + first, start + stop)], stop - first)

        return _PartCursor(indices, int(lengths[number]), context, position)


class FilesPart(UnaryNode, LanePart):
    """A run of the files whose names its input has, of about the same size as the other runs."""

    kind = "files_part"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="same",
        copies=False,
        whole_stream=False,
    )
    cardinality = UNKNOWN_CARDINALITY

    sizes: Mapping[str, int] = field(compare=False)
    """Each file's size by its name, as it was when the pipeline was built."""
    slack: float | None
    """For a reader, how uneven whole files may make the parts. `None` if files can't be cut."""
    digest: str
    """A hash of `sizes`, which binds states and caches to the parts that they were made with."""

    @staticmethod
    def digest_of(sizes: Mapping[str, int]) -> str:
        return f"{zlib.crc32(repr(list(sizes.values())).encode()):08x}"

    def arguments(self) -> dict[str, Any]:
        return {"sizes": self.digest}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        gather, number = self.input.gatherer(context.outside_lane()), self.number(context)
        listed = gather(np.arange(self.input.cardinality))
        names = list(listed.elements())
        sizes = np.fromiter(map(self.sizes.__getitem__, names), np.int64, len(names))
        if self.slack is None:
            own = listed.take(np.arange(*whole_files(sizes, self.count)[number : number + 2]))
        else:
            own = Rows(list(part_of(names, sizes, number, self.count, self.slack)))
        return _PartCursor(lambda start, stop: own[start:stop], len(own), context, position)


class _PartCursor(Cursor):
    def __init__(
        self, between: Callable[[int, int], Block], length: int, context: Context, position: int
    ):
        super().__init__(position=position, pure=True)
        self._between, self._length, self._context = between, length, context

    def _produce(self, wanted: int) -> Block | None:
        count = self._skip(self._context.block_rows(8, wanted, self.position))
        return self._between(self.position, self.position + count) if count else None

    def _skip(self, count: int) -> int:
        return max(0, min(count, self._length - self.position))


class CounterPart(Counter):
    """Every nth number of a counter, so that the lanes together count as it would."""

    kind = "counter_part"

    def title(self) -> str:
        return f"counter(start={self.start}, step={self.step})"

    def remark(self) -> str:
        return "the lanes take its numbers in turn"

    def between(self, context: Context, start: int, stop: int) -> Array:
        lane = context.lanes[-1]
        return (np.arange(start, stop) * lane.total + lane.number) * self.step + self.start


class RotatedCache(UnaryNode):
    """Has a lane move on through the caches of all parts, as it would through the parts themselves.

    A cache keeps its input in the first round. Repeating that would oversample the small parts.
    """

    kind = "rotated_cache"
    traits = PASS_THROUGH
    in_checkpoint = False
    forwards_leaves = True

    rotation: Randomness

    def title(self) -> str:
        return "one_cache_for_each_part()"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        *outer, (number, total) = context.lanes
        lane = Lane((number + rotation_of(self.rotation, context)) % total, total)
        return self.input.open(dataclasses.replace(context, lanes=(*outer, lane)), position, state)


class BeforeCut(UnaryNode):
    """Has a source with random access draw the same numbers in every lane."""

    kind = "before_cut"
    traits = PASS_THROUGH
    in_checkpoint = False
    random_access = True

    def title(self) -> str:
        return "same_in_all_lanes()"

    def gatherer(self, context: Context) -> Gatherer:
        return self.input.gatherer(context.outside_lane())

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return self.input.open(context.outside_lane(), position, state)


class StoredIndices(UnaryNode):
    """Gives random access to a stream of indices, such as a shuffle's. Lanes share the array."""

    kind = "stored_indices"
    traits = STORE
    in_checkpoint = False
    random_access = True

    def title(self) -> str:
        return "keep_indices_in_memory()"

    def gatherer(self, context: Context) -> Gatherer:
        key = (StoredIndices, id(self.history))
        lock, orders = context.resources.shared(key, lambda: (threading.Lock(), dict[Any, Array]()))
        draws = tuple(context.draws[source] for source in self.random_sources())
        with lock:
            if (order := orders.get(of_round := (draws, context.path))) is None:
                order = orders[of_round] = self._whole(context)
                for old in list(orders)[:-_ORDERS_KEPT]:
                    del orders[old]
        return functools.partial(Columns.take, Columns(nest.LEAF, [borrow(order)], len(order)))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return self.input.open(context, position, state)

    def _whole(self, context: Context) -> Array:
        with contextlib.closing(self.input.open(context)) as cursor:
            blocks = list(map(as_indices, iter(cursor.read_ready, None)))
        return np.concatenate([np.empty(0, np.int64), *blocks])
