"""Works on a stage's next few blocks at once, and hands their results on in order.

There is one loop, and two policies for it: `AutomaticLookahead` for pure stages, and
`RequestedLookahead` for stages that were given `num_parallel_calls` or an executor.
"""

import functools
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from feedline.base.arguments import AUTOTUNE
from feedline.base.cancellation import cancelled_when
from feedline.base.errors import Cancelled
from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor
from feedline.engine.parallel import Parallel
from feedline.runtime.threads import Executor, TaskQueue
from feedline.runtime.tuning import TaskSizer, ThreadTuner

T = TypeVar("T")

LIGHT_THREADS = 4
"""How many threads short tasks get. More would only wait for memory or for the GIL."""
_SECONDS_A_THREAD = 0.0005
"""A task that takes n times this long gets n threads, since each hand-over holds the GIL."""
_TIMED_TASKS = 32
_WARM_UP = 2
"""How many large tasks in a row run on the caller's thread, so that a short job starts none."""


class Task(NamedTuple, Generic[T]):
    """Work that may run on any thread. A result of `None` is skipped."""

    run: Callable[[], T | None]
    nbytes: int = 0
    """The size of the data that it works on."""
    start: int = 0
    """The position of its first element, for a stage that needs to know it with the result."""
    scratch: int = 0
    """The memory that it takes beyond `nbytes`, which counts against the budget too."""


class Lookahead(Generic[T]):
    """Runs a cursor's tasks ahead. The cursor cancels and closes it along with its inputs."""

    def __init__(self, context: Context, width: int, asked: Parallel | None):
        self.width, self.closed = width, False
        self._context, self._asked = context, asked
        self._in_order = True
        self._executor: Executor[tuple[Task[T], T | None, float]] | None = None
        self.pending = 0
        """How many tasks have been started, and their results not yet taken."""
        self._depth = width
        """How many tasks may be pending. Each policy keeps it up to date."""

    def next_result(
        self, next_task: Callable[[int], Task[T] | None], wanted: int = 1
    ) -> tuple[int, T] | None:
        """The oldest task's `start` and result, or `None` if there are no more tasks.

        `next_task` gets the number of elements to aim for, and returns `None` at the end.
        """
        result: T | None = None
        while result is None:
            if (task := self._fill(next_task, wanted)) is not None:
                with cancelled_when(lambda: self.closed):
                    _, result, seconds = _timed(task)
                self._note_duration(task, seconds)
            elif self.pending:
                assert self._executor is not None
                asked, self.pending = time.perf_counter(), self.pending - 1
                task, result, seconds = self._executor.result(in_order=self._in_order)
                self._note_duration(task, seconds)
                if result is not None:
                    self._observe(task, result, seconds, time.perf_counter() - asked)
                    self._executor.queue.width = self.width
            else:
                return None
        assert task is not None
        return task.start, result

    def all_results(self, next_task: Callable[[int], Task[T] | None]) -> list[T]:
        """Run every task, for a stage that is read by index and so can't work ahead."""
        return [result for _, result in iter(functools.partial(self.next_result, next_task), None)]

    def each(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        tasks = (Task[T](call) for call in calls)
        return self.all_results(lambda _: next(tasks, None))

    def close(self) -> None:
        self.closed = True
        if self._executor is not None:
            self._executor.cancel()

    cancel = close

    def _fill(self, next_task: Callable[[int], Task[T] | None], wanted: int) -> Task[T] | None:
        """Start tasks while there is room. Return a task that should run on this thread."""
        while self.pending < self._depth and (task := next_task(self._task_size(wanted))):
            if self._runs_here(task):
                return task
            if self._executor is None:
                queue = for_all_lanes(self._context, self._asked, TaskQueue, self.width)
                self._executor = Executor(self._context, queue)
            self._executor.submit(functools.partial(_timed, task))
            self.pending += 1
            if self.closed:  # By another thread, before there was an executor to cancel.
                self._executor.cancel()
                raise Cancelled
        return None

    def _task_size(self, wanted: int) -> int:
        return wanted

    def _runs_here(self, task: Task[T]) -> bool:
        return False

    def _note_duration(self, task: Task[T], seconds: float) -> None:
        """Called for every task, on whichever thread it ran."""

    def _observe(self, task: Task[T], result: T, seconds: float, waited: float) -> None:
        """Called with a worker's result, and how long the consumer waited for it."""


class AutomaticLookahead(Lookahead[T]):
    """Uses threads only for large tasks, which release the GIL. Long ones get every core."""

    def __init__(
        self,
        context: Context,
        asked: Parallel | None = None,
        *,
        warm_up: int = _WARM_UP,
        is_heavy: bool = False,
    ):
        """Work that `is_heavy`, such as parsing, gets every core however short its tasks are."""
        count = AUTOTUNE if asked is None else asked.count
        super().__init__(context, context.max_threads if count == AUTOTUNE else count, asked)
        self._warm_up, self._takes_all = warm_up, is_heavy or asked is not None
        self._streak = 0
        """How many blocks' worth of large tasks have come in a row."""
        self._was_large = False
        self._costs: deque[float] = deque(maxlen=_TIMED_TASKS)
        """The seconds per byte of the latest large tasks."""

    def _runs_here(self, task: Task[T]) -> bool:
        is_large = self._is_large(task)
        if is_large:
            self._streak += max(1, task.nbytes // self._context.block_bytes)
            fitting = self._context.ram_budget // (task.nbytes + task.scratch)
            self._depth = 1 + min(self._useful_threads(task), fitting)
        elif not self._was_large:  # One small task, as at the end of a file, breaks no streak.
            self._streak, self._depth = 0, 1
        self._was_large = is_large
        return not self.pending and (self.width == 1 or self._streak <= self._warm_up)

    def _is_large(self, task: Task[T]) -> bool:
        return task.nbytes >= max(1, self._context.block_bytes // 4)

    def _useful_threads(self, task: Task[T]) -> int:
        if self._takes_all or not self._costs:
            return self.width
        # The lower quartile, since threads that wait for each other make a task seem longer.
        seconds = sorted(self._costs)[len(self._costs) // 4] * task.nbytes
        return min(self.width, max(LIGHT_THREADS, int(seconds / _SECONDS_A_THREAD)))

    def _note_duration(self, task: Task[T], seconds: float) -> None:
        if self._is_large(task):
            self._costs.append(seconds / task.nbytes)


class RequestedLookahead(Lookahead[Block]):
    """Keeps every worker supplied. It tunes the tasks' size and, under `AUTOTUNE`, the threads."""

    def __init__(self, context: Context, parallel: Parallel):
        self._parallel = parallel
        self._sizer = for_all_lanes(context, parallel, TaskSizer, context, parallel.executor)
        self._tuner = None
        if parallel.count == AUTOTUNE and not parallel.is_remote:
            last = parallel.across_passes.threads
            self._tuner = for_all_lanes(context, parallel, ThreadTuner, context, last)
        width = width_of(context, parallel, self._tuner.width if self._tuner else 1)
        super().__init__(context, width, parallel)
        self._in_order = parallel.in_order
        self._depth = min(width, context.max_threads) if self._tuner else width

    def _task_size(self, wanted: int) -> int:
        return self._sizer.size

    def _observe(self, task: Task[Block], result: Block, seconds: float, waited: float) -> None:
        self._sizer.observe(result, seconds, task.nbytes)
        if (tuner := self._tuner) is not None:
            tuner.observe(len(result), waited)
            self.width, self._parallel.across_passes.threads = tuner.width, tuner.settled
        # With as many tasks waiting as running, no worker is idle while the consumer is away.
        least = 1 if self._parallel.count == AUTOTUNE else self.width
        fitting = self._context.ram_budget // self._sizer.size // self._sizer.row_bytes
        self._depth = max(least, min(2 * self.width, fitting))


class TaskCursor(Cursor):
    """A cursor whose blocks are the results of tasks. A subclass writes `_next_task`."""

    _lookahead: Lookahead[Block]

    def _work_ahead(self, context: Context, requested: Parallel | None = None) -> None:
        """Set up the lookahead. The subclass's constructor calls this once."""
        self._lookahead = self._own(
            RequestedLookahead(context, requested) if requested else AutomaticLookahead(context)
        )

    @abstractmethod
    def _next_task(self, wanted: int) -> Task[Block] | None:
        """Read the input for about `wanted` more elements, and return the work that makes them."""

    def _handing_on(self, start: int, block: Block) -> None:
        """Called with each result, and the `start` of its task."""

    def _produce(self, wanted: int) -> Block | None:
        if (result := self._lookahead.next_result(self._next_task, wanted)) is None:
            return None
        self._handing_on(*result)
        return result[1]


def for_all_lanes(
    context: Context, stage: Parallel | None, make: Callable[..., T], *arguments: object
) -> T:
    """`make(*arguments)`. The cursors that one stage has in a process's lanes get the same object.

    So a stage has as many threads or workers as it would have without lanes.
    """
    if not context.lanes:
        return make(*arguments)
    key = make, stage and stage.across_passes
    return context.resources.shared(key, functools.partial(make, *arguments))


def width_of(context: Context, parallel: Parallel, if_threads: int) -> int:
    """How many tasks run at once. `if_threads` is what `AUTOTUNE` means for threads."""
    if parallel.count != AUTOTUNE:
        return parallel.count
    if not parallel.is_remote:
        return if_threads
    # Pickling and processes are slow to import.
    from feedline.runtime.worker_pool import worker_pool_of

    return max(1, worker_pool_of(context, parallel).cores // parallel.share)


def _timed(task: Task[T]) -> tuple[Task[T], T | None, float]:
    start = time.perf_counter()
    return task, task.run(), time.perf_counter() - start
