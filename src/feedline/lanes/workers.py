"""Has other processes read the lanes. Each lane stays with one worker, which keeps its cursor."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_WORKER
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.lanes.lanes import Lanes, OpenLane, lanes_under, open_in_lane
from feedline.ops.calling.remote import job_of
from feedline.ops.calling.remote_reading import (
    Landmark,
    ReadingJob,
    RemoteCursor,
    RemoteDataset,
    RemoteReader,
)
from feedline.ops.calling.user_function import Dealt
from feedline.ops.combining.keyed_plans import keyed_plan, with_keys
from feedline.ops.elementwise.map import Map
from feedline.runtime.lookahead import width_of
from feedline.runtime.tuning import TaskSizer
from feedline.runtime.worker_pool import Callee, worker_pool_of


@dataclass(frozen=True)
class Workers:
    """Our own processes, or Ray's actors."""

    plan: Node
    """The lanes' plan, with no threads or workers of its own. Each worker analyses it anew."""
    drawing: tuple[bool, ...]
    """For each of the plan's sources of randomness, whether its stage has hidden draws."""

    @classmethod
    def of(cls, plan: Node, *others: Any) -> Self:
        drawing = with_keys(plan)
        plan = plan.transform(lambda node: dataclasses.replace(node, parallel=None))
        return cls(plan, tuple(source in drawing for source in plan.random_sources()), *others)

    def open(self, node: Lanes, context: Context) -> tuple[int, OpenLane]:
        assert node.parallel is not None
        pool, count = self._pool(node.parallel, context)
        count = min(count, len(node.own))
        opener = _LaneOpener(self, node, context)
        job = job_of(node, ReadingJob(opener, opener.context))
        sizer = TaskSizer(context, node.parallel.executor)

        def open_lane(number: int, position: int, state: State) -> Cursor:
            def note(at: int) -> str:
                return f"In {node}, on element {at} of lane {number}."

            slot = number // node.world_size % count
            if self._is_this_process(slot):
                return open_in_lane(node.input, context, node.count, number, position, state)
            lane, first = RemoteDataset(number, number, slot), Landmark(position, state)
            return RemoteCursor(
                RemoteReader(pool, job, lane, first, ON_WORKER, note), position, sizer
            )

        return count, open_lane

    def sent(self) -> Any:
        """What a worker unpickles as the plan."""
        return self.plan

    def _pool(self, parallel: Parallel, context: Context) -> tuple[Callee, int]:
        return worker_pool_of(context, parallel), width_of(context, parallel, 1)

    def _is_this_process(self, slot: int) -> bool:
        return False


class _LaneOpener:
    """In a worker, opens a lane by its number."""

    def __init__(self, workers: Workers, node: Lanes, context: Context):
        self._sent, self._drawing = workers.sent(), workers.drawing
        self._count, self._leaves = node.count, node.leaves
        self._draws = [context.draws[source] for source in workers.plan.random_sources()]
        options = context.options.merge(Options(max_threads=1))
        self.context = dataclasses.replace(context, options=options, draws={}, own_rows=None)

    def __call__(self, number: Any, position: int, state: State) -> Cursor:
        return self._open(number, position, state)

    @cached_property
    def _open(self) -> OpenLane:
        sources = self._sent.random_sources()
        drawing = {x for x, draws in zip(sources, self._drawing, strict=True) if draws}
        plan = self.context.plan_inner(keyed_plan(self._sent, drawing), self.context.options)
        draws = dict(zip(sources, self._draws, strict=True))
        context = dataclasses.replace(self.context, draws=draws)
        plan = plan.with_projection(self._leaves)
        return functools.partial(open_in_lane, plan, context, self._count)


def with_workers(
    plan: Node, parallel: Parallel, workers_for: Callable[[Node], Workers] = Workers.of
) -> Node:
    """The plan, with its lanes read by workers."""
    target = lanes_under(plan)

    def rule(node: Node) -> Node:
        if node is not target or target is None:
            return node
        return dataclasses.replace(target, parallel=parallel, workers=workers_for(target.input))

    return plan.transform(rule)


def with_maps_in_lanes(plan: Node) -> Node:
    """The plan, with the maps right after its lanes moved into them, for workers to run too."""

    def rule(node: Node) -> Node:
        if not (isinstance(node, Map) and isinstance(lanes := node.input, Lanes)):
            return node
        moved = dataclasses.replace(node, input=lanes.input, dealt=Dealt(None, lanes.count))
        return dataclasses.replace(lanes, input=moved, written=node.with_inputs(lanes.as_written()))

    return plan.transform(rule)
