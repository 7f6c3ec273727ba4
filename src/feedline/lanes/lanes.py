"""`lanes`: runs its input once for each part of the data, and deals the results in turn."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from feedline.base.errors import CheckpointError
from feedline.data.elements import Array
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.engine.context import Context, Lane
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.landmarks import ON_WORKER
from feedline.engine.node import Node, UnaryNode
from feedline.engine.options import Options
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits
from feedline.lanes.cursors import LANE_PLACES, AheadCursor, BlockDealer, Deal, ElementDealer
from feedline.lanes.dealing import UNENDED, share
from feedline.lanes.lengths import is_endless, lane_lengths
from feedline.lanes.replaying import replayed_places
from feedline.ops.combining.chain import Concatenate
from feedline.runtime.threads import TaskQueue

_MIN_BLOCK_BYTES = 1 << 15
_BLOCKS_A_LANE = 16
"""About how much memory a lane's stages hold, in blocks of its source."""

OpenLane = Callable[[int, int, State], Cursor]
"""Opens a lane, by its number, at a position and with the state for that."""


class LaneWorkers(Protocol):
    """Other processes that read lanes."""

    def open(self, node: Lanes, context: Context) -> tuple[int, OpenLane]:
        """How many there are, and a way to have them read a lane. `context` is for the lanes."""


class Lanes(UnaryNode):
    """Its input has been cut: see `cutting.py`. A cursor of that plan runs in one lane."""

    kind = "lanes"
    traits = Traits(
        reads="nothing",
        order="by_position",
        count="same",
        rows="same",
        copies=False,
        whole_stream=True,
    )
    forwards_leaves = True

    count: int
    rotation: Randomness
    """The epoch counter of the parts upstream."""
    rank: int = 0
    world_size: int = 1
    workers: LaneWorkers | None = field(default=None, kw_only=True, compare=False)
    leaves: frozenset[int] | None = field(default=None, kw_only=True, compare=False)
    """The projection, for workers, which rewrite the lanes' plan for themselves."""
    min_threads: int = field(default=1, kw_only=True, compare=False)
    """How many files the user has asked to be read at once."""
    written: Node | None = field(default=None, kw_only=True, compare=False)
    """The plan as it was, if the maps after this stage have been moved into the lanes."""

    @property
    def own(self) -> range:
        return range(self.rank, self.count, self.world_size)

    @cached_property
    def is_endless(self) -> bool:
        return is_endless(self.input)

    @cached_property
    def cardinality(self) -> int:
        if self.is_endless:
            return INFINITE_CARDINALITY
        lengths = self.lengths(0) if self.world_size == 1 else None
        return UNKNOWN_CARDINALITY if lengths is None else int(lengths.sum())

    def lengths(self, rotation: int) -> Array | None:
        """Each lane's length, or `None` unless they are known, and the same set in every epoch."""
        if self.is_endless:
            return np.full(self.count, UNENDED)
        # A cache holds its lane to one part, while a dataset beside it moves on.
        joins = (node for node in self.input.walk() if isinstance(node, Concatenate))
        if any(stage.fixes_epoch for node in joins for stage in node.walk()):
            return None
        return lane_lengths(self.input, rotation)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def title(self) -> str:
        own = f"{len(self.own)} of " if self.world_size > 1 else ""
        return f"lanes({own}{self.count})"

    def remark(self) -> str:
        return "each runs all of the above" + (
            "" if self.parallel is None else f", {self.parallel}"
        )

    def as_written(self) -> Node:
        return self.written or self

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        return dataclasses.replace(super().with_projection(leaves), leaves=leaves)  # type: ignore[call-arg]

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        context.files.capacity = max(context.files.capacity, 2 * len(self.own))
        if self.workers is not None and self.parallel is not None:
            threads, open_lane = self.workers.open(self, self._for_lanes(context, 1))
            threads *= 2  # Each waits for a worker, and the next request should be ready.
        else:
            threads = self._threads(context)
            inner = self._for_lanes(context, threads)
            open_lane = functools.partial(open_in_lane, self.input, inner, self.count)

        deal, places = self._restored(fields_of(state), position, open_lane)
        with contextlib.ExitStack() as opened:
            lanes = {
                number: opened.enter_context(contextlib.closing(open_lane(number, *place)))
                for number, place in places.items()
                if place is not None
            }
            opened.pop_all()
        start = share(deal.dealt, self.rank, self.world_size)
        if self.parallel is None and not all(lane.pure for lane in lanes.values()):
            return ElementDealer(self.own, lanes, deal, start).advance_to(position)
        if threads > 1:
            queue = TaskQueue(threads)
            lanes = {
                number: AheadCursor(lane, context, queue) if lane.pure else lane
                for number, lane in lanes.items()
            }
        pure = self.parallel is None or self.pure
        return BlockDealer(self.own, lanes, deal, start, context, pure=pure).advance_to(position)

    def _threads(self, context: Context) -> int:
        """How many lanes are read at once. Those with effects run on the consumer's thread."""
        if not self.input.pure or context.max_threads == 1:
            return 1
        return min(max(context.max_threads, self.min_threads), len(self.own))

    def _for_lanes(self, context: Context, threads: int) -> Context:
        """A context that gives each lane its share of the pass's memory and cores."""
        count = len(self.own)
        budget = context.ram_budget * context.queues // (_BLOCKS_A_LANE * count)
        size = min(context.block_bytes, max(budget, _MIN_BLOCK_BYTES))
        # Fewer lanes than cores may each use all, since their stages share one queue of tasks.
        cores = 1 if threads >= context.max_threads > 1 else None
        options = context.options.merge(Options(block_bytes=size, max_threads=cores))
        return dataclasses.replace(context, options=options, queues=context.queues * count)

    def _restored(
        self, state: dict[str, Any], position: int, open_lane: OpenLane
    ) -> tuple[Deal, dict[int, Any]]:
        """Where the dealing stands, and each own lane's position and state, unless it has ended."""
        deal = Deal(0, self.world_size, [[0, self.world_size]], self.is_endless)
        if not state:
            return deal, dict.fromkeys(self.own, (0, None))
        dealt, saved = state["dealt"], state[LANE_PLACES]
        if share(dealt, self.rank, self.world_size) != position:
            raise CheckpointError(
                "The state counts the steps of a for_rank, which this pipeline lacks. Put it back, "
                "with any number of ranks."
            )
        places = {lane: saved[str(lane)] for lane in self.own if str(lane) in saved}
        if missing := [lane for lane in self.own if lane not in places]:
            as_saved = deal._replace(dealt=dealt, history=state["ranks"])
            places |= replayed_places(self, self.count, missing, as_saved, open_lane)
        # Endless lanes are dealt alike on any number of ranks.
        if dealt and not self.is_endless:
            history = list(state["ranks"])
            if history[-1][1] != self.world_size:
                history.append([dealt, self.world_size])
            deal = deal._replace(history=history)
        return deal._replace(dealt=dealt), dict(sorted(places.items()))


def open_in_lane(
    plan: Node, context: Context, count: int, number: int, position: int, state: State
) -> Cursor:
    context = dataclasses.replace(context, lanes=(*context.lanes, Lane(number, count)))
    return plan.open(context, *ON_WORKER.start_for(position, state)).advance_to(position)


def lanes_under(node: Node) -> Lanes | None:
    """The lanes that all of a stream's elements come from, if it has such."""
    while not isinstance(node, Lanes):
        if len(node.inputs) != 1:
            return None
        (node,) = node.inputs
    return node
