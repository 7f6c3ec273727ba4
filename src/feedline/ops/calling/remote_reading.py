"""Has workers read a dataset in blocks. If a worker dies, another resumes from a saved state."""

import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from feedline.data.block import Block, Rows
from feedline.data.joining import concatenate
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ReplayOffset
from feedline.engine.replay import Replaying
from feedline.ops.calling.remote import repeated_failure, retry_on_worker_death
from feedline.runtime.tuning import TaskSizer
from feedline.runtime.worker_pool import Callee, Job


class Landmark(NamedTuple):
    position: int
    state: State


class RemoteDataset(NamedTuple):
    """Which of a job's datasets to read, and in which worker."""

    key: Hashable = None
    argument: object = None
    """What the job opens the dataset from."""
    slot: int | None = None
    """`None` for any worker that is free."""


class RemoteReader(Replaying[State]):
    """The consumer's end of a dataset that workers read. Several threads may `read` at once."""

    def __init__(
        self,
        pool: Callee,
        job: Job,
        dataset: RemoteDataset,
        first: Landmark,
        offset: ReplayOffset,
        note: Callable[[int], str],
    ):
        """`note` gives the error note for the position of an element that keeps killing workers."""
        self._pool, self._job, self._dataset = pool, job, dataset
        self._offset, self._note = offset, note
        self._reached: dict[int, State] = {}
        """By position, the states that came with blocks which have yet to be handed on."""
        self._stop: int | None = None
        """A position at or beyond the dataset's end, once a read has reached the end."""
        self._start_marking(*first)

    def has(self, position: int) -> bool:
        return self._stop is None or position < self._stop

    def read(self, start: int, count: int) -> Block | None:
        blocks = retry_on_worker_death(self._ask, self._failed, start, start + count)
        return concatenate(blocks) if blocks else None

    def handed_on(self, position: int) -> None:
        for stop in sorted(stop for stop in list(self._reached) if stop <= position):
            self.mark(stop, self._reached.pop(stop))

    def close(self) -> None:
        """Drop the input element, since a closed cursor may be kept for its state."""
        self._dataset = self._dataset._replace(argument=None)

    def _state_from(self, start: int, landmark: State, position: int) -> State:
        return self._offset.state_at(position, start, landmark)

    def _ask(self, start: int, stop: int) -> Block | None:
        if not self.has(start):
            return None
        request = self._dataset, Landmark(*self._landmarks.before(start)), start, stop - start
        reply: tuple[Block | None, Landmark] = self._pool.call(
            self._job, *request, slot=self._dataset.slot
        )
        block, reached = reply
        if block is None or len(block) < stop - start:
            self._stop = start + len(block or ())
        if block is not None:
            self._reached[reached.position] = reached.state
        return block

    def _failed(self, position: int, cause: Exception) -> Block:
        # A whole pipeline can skip the element. An inner dataset would rerun it, and so ends here.
        if ends := self._dataset.key is not None:
            self._stop = position + 1
        return Rows([repeated_failure(cause, self._note(position), truncates=ends)])


class RemoteCursor(Cursor):
    """A dataset that one worker reads. It counts as pure, since the user asked for workers."""

    def __init__(self, reader: RemoteReader, position: int, sizer: TaskSizer):
        super().__init__(position=position, pure=True)
        self._reader, self._sizer = reader, sizer

    def state(self, position: int) -> State:
        return self._reader.state(position)

    def _produce(self, wanted: int) -> Block | None:
        start = time.perf_counter()
        if (block := self._reader.read(self.position, self._sizer.size)) is not None:
            self._sizer.observe(block, time.perf_counter() - start)
            self._reader.handed_on(self.position + len(block))
        return block

    def _release(self) -> None:
        self._reader.close()


class ReadingJob:
    """The worker's end of a `RemoteReader`. Keeps each dataset's cursor for the next request.

    A worker without that cursor opens one at the landmark, so any worker can take over.
    """

    def __init__(self, open: Callable[[object, int, State], Cursor], context: Context):
        self._open, self._context = open, context
        self._cursors: dict[Hashable, Cursor] = {}

    def __call__(
        self, dataset: RemoteDataset, landmark: Landmark, start: int, count: int
    ) -> tuple[Block | None, Landmark]:
        cursor = self._cursors.pop(dataset.key, None)
        if cursor is not None and cursor.position > start:
            cursor.close()
            cursor = None
        cursor = cursor or self._open(dataset.argument, *landmark)
        cursor.skip(start - cursor.position)
        block = cursor.read_exactly(count)
        if not cursor.closed or dataset.key is None:
            self._cursors[dataset.key] = cursor
        return block, Landmark(cursor.position, cursor.state(cursor.position))

    def close(self) -> None:
        for cursor in self._cursors.values():
            cursor.close()
        self._context.resources.release()
