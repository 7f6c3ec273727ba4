"""`distribute`: every worker has the whole pipeline, and makes only some of its batches.

A worker skips the other batches, whose postponed maps never run. So the order is the pipeline's
own, the workers share nothing, and any worker can take over from another.
"""

import functools
from dataclasses import field

from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_CLUSTER
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import WORKERS, Requirement
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits
from feedline.ranks.deferred import Resolved
from feedline.runtime.lookahead import Task, TaskCursor


class Distribute(UnaryNode):
    kind = "distribute"
    traits = Traits(
        reads="values", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    in_checkpoint = False

    sent: Node = field(compare=False)
    """The input as the user wrote it. Each worker analyses and rewrites that plan for itself."""
    is_shared: bool = field(compare=False)
    """Whether more than one worker may run the pipeline."""

    @property
    def requirement(self) -> Requirement | None:
        return WORKERS if self.is_shared else None

    def remark(self) -> str:
        return f"all of the above {self.parallel}" if self.parallel else ""

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        start, state = ON_CLUSTER.start_for(position, state)
        if self.parallel is None:
            return self.input.open(context, start, state).advance_to(position)
        return _DistributedCursor(self, context, position, start, state)


class _DistributedCursor(TaskCursor):
    def __init__(self, node: Distribute, context: Context, position: int, start: int, state: State):
        # Pickling and processes are slow to import.
        from feedline.ops.calling import remote, remote_reading
        from feedline.ops.combining.keyed_plans import with_keys
        from feedline.runtime.worker_pool import worker_pool_of

        super().__init__(position=position, pure=node.pure)
        assert node.parallel is not None
        plan = Resolved(node.sent, node.is_shared)
        opening = functools.partial(_open, plan, with_keys(node.sent), context)
        self._reader = remote_reading.RemoteReader(
            worker_pool_of(context, node.parallel),
            remote.job_of(node, remote_reading.ReadingJob(opening, context)),
            remote_reading.RemoteDataset(),
            remote_reading.Landmark(start, state),
            ON_CLUSTER,
            lambda at: f"In {node}, on element {at}.",
        )
        self._length, self._next = node.cardinality, position
        self._work_ahead(context, node.parallel)

    def state(self, position: int) -> State:
        return self._reader.state(position)

    def _next_task(self, wanted: int) -> Task[Block] | None:
        if not self._reader.has(self._next) or 0 <= self._length < self._next:
            return None
        start, self._next = self._next, self._next + wanted
        return Task(functools.partial(self._reader.read, start, wanted), start=start)

    def _handing_on(self, start: int, block: Block) -> None:
        self._reader.handed_on(start + len(block))


def _open(
    plan: Node, drawing: set[Randomness], context: Context, _: object, position: int, state: State
) -> Cursor:
    from feedline.ops.combining.keyed_plans import keyed_plan  # It is slow to import.

    node: Node = context.plan_inner(keyed_plan(plan, drawing), context.options)
    return node.open(context, position, state)
