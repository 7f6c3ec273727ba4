"""The datasets of an interleave, read by processes or by Ray's workers."""

import functools
from typing import Any

from feedline.data.elements import Element, preview
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_WORKER
from feedline.ops.calling.rekeying import draws
from feedline.ops.calling.remote import detached, job_of
from feedline.ops.calling.remote_reading import (
    Landmark,
    ReadingJob,
    RemoteCursor,
    RemoteDataset,
    RemoteReader,
)
from feedline.ops.combining.keyed_plans import keyed_stage
from feedline.runtime.tuning import TaskSizer
from feedline.runtime.worker_pool import worker_pool_of


class RemoteDatasets:
    """Assigns each of an interleave's datasets to the worker that has the fewest open."""

    def __init__(self, node: Any, context: Context, width: int):
        opening = _InnerOpener(node, context)
        self._node, self._pool = node, worker_pool_of(context, node.parallel)
        self._job = job_of(node, ReadingJob(opening, context))
        self._loads = [0] * width

    def cursor(
        self, source: int, element: Element, position: int, state: State, sizer: TaskSizer
    ) -> Cursor:
        def note(at: int) -> str:
            return f"In {node}, on item {at} of element {source}'s dataset: {shown}"

        node, shown, slot = self._node, preview(element), self._loads.index(min(self._loads))
        dataset, first = RemoteDataset(source, (source, element), slot), Landmark(position, state)
        reader = RemoteReader(self._pool, self._job, dataset, first, ON_WORKER, note)
        return _CountedCursor(reader, position, sizer, self._loads, slot)


class _InnerOpener:
    """In a worker, opens the dataset of an input element."""

    def __init__(self, node: Any, context: Context):
        self._sent, self._context = detached(node, context), context
        self._draws = draws(node)

    def __call__(self, argument: Any, position: int, state: State) -> Cursor:
        source, element = argument
        context = self._context.within(source)
        cursor: Cursor = self._node.open_inner(context, element, position, state)
        return cursor

    @functools.cached_property
    def _node(self) -> Any:
        return keyed_stage(self._sent) if self._draws else self._sent


class _CountedCursor(RemoteCursor):
    """Counts as an open dataset of its worker."""

    def __init__(
        self, reader: RemoteReader, position: int, sizer: TaskSizer, loads: list[int], slot: int
    ):
        super().__init__(reader, position, sizer)
        self._loads, self._slot = loads, slot
        loads[slot] += 1

    def _release(self) -> None:
        self._loads[self._slot] -= 1
        super()._release()
