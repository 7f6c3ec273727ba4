"""The consumer's end of `distribute`, which asks workers for pieces and puts them in order."""

from __future__ import annotations

import functools
from typing import Any

from feedline.data.block import Block, Rows, concatenate
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_CLUSTER, Landmarks
from feedline.engine.node import Node
from feedline.ops.calling.remote import Landmark, Reading, job_of, persistently, repeated_failure
from feedline.ranks.deferred import Resolved
from feedline.ranks.distribute import Distribute
from feedline.runtime.scheduler import Piece, Scheduler
from feedline.runtime.worker_pool import crew_of


def _open(plan: Node, context: Context, _: None, position: int, state: State) -> Cursor:
    node: Node = context.plan_inner(plan, context.options)
    return node.open(context, position, state)


class DistributedCursor(Cursor):
    def __init__(self, node: Distribute, context: Context, position: int, start: int, state: State):
        super().__init__(position=position, pure=node.pure)
        assert node.parallel is not None
        self._node, self._crew = node, crew_of(context, node.parallel)
        opening = functools.partial(_open, Resolved(node.sent, node.is_shared), context)
        self._job = job_of(node, Reading(opening, context))
        self._scheduler = Scheduler(context, node.parallel)
        self._landmarks = Landmarks(start, state)
        self._reached: dict[int, State] = {}
        """By position, the states from workers whose pieces have yet to be handed on."""
        self._next = position
        self._has_ended = False

    def state(self, position: int) -> State:
        return ON_CLUSTER.state_at(position, *self._landmarks.before(position))

    def cancel(self) -> None:
        self._scheduler.cancel()
        super().cancel()

    def _produce(self, wanted: int) -> Block | None:
        if (result := self._scheduler.next_result(self._next_piece)) is None:
            return None
        start, block = result
        for stop in sorted(stop for stop in list(self._reached) if stop <= start + len(block)):
            self._landmarks.add(stop, self._reached.pop(stop))
        return block

    def _next_piece(self, size: int) -> Piece | None:
        if self._has_ended or 0 <= self._node.cardinality < self._next:
            return None
        start, self._next = self._next, self._next + size
        return Piece(start, functools.partial(self._read, start, size))

    def _read(self, start: int, count: int) -> Block | None:
        blocks = persistently(self._ask, self._failed, start, start + count)
        return concatenate(blocks) if blocks else None

    def _ask(self, start: int, stop: int) -> Any:
        landmark = Landmark(*self._landmarks.before(start))
        block, landmark = self._crew.call(self._job, None, None, landmark, start, stop - start)
        self._has_ended |= block is None or len(block) < stop - start
        if block is not None:
            self._reached[landmark.position] = landmark.state
        return block

    def _failed(self, position: int, cause: Exception) -> Block:
        return Rows([repeated_failure(cause, f"In {self._node}, on element {position}.")])

    def _release(self) -> None:
        self._scheduler.cancel()
