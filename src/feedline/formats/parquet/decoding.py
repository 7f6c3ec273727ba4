"""Decodes a Parquet file on all cores, and cuts it where one core would have.

A row group can be far larger than the budget, and is often a file's only one. So it is split into
stripes of columns. In each round, a task for each stripe decodes that stripe's next rows. Small
groups have one stripe and one round, and several of those are decoded at once.

After any error, a group is decoded again on one thread, which finds the row at fault.
"""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow

from feedline.base.errors import Error
from feedline.engine.context import Context
from feedline.files.locations import File
from feedline.formats.parquet.file import ParquetFile, StoredColumn, has_dictionary
from feedline.runtime.lookahead import LIGHT_THREADS, AutomaticLookahead, Task

_FIRST_BATCHES = 2
_GROUPS_IN_BUDGET = 8
"""A stripe of at most this share of the budget may be decoded whole."""


@dataclass
class _WarmUp:
    """How many more batches a pass decodes one by one, so that a short job starts no threads."""

    batches: int = _FIRST_BATCHES


class _TooFewRowsError(ValueError):
    pass


class _Stripe:
    """Some columns of a row group, which are decoded in order by one thread at a time."""

    def __init__(self, parquet: ParquetFile, group: int, columns: list[StoredColumn], size: int):
        self.parquet = parquet
        self.nbytes = sum(column.nbytes for column in columns)
        # Not a reference to `self`, whose batches would then wait for the garbage collector.
        self._wanted = wanted = [0]
        self._batches = parquet.decode(group, columns, size, lambda: wanted[0])
        self._decoded = 0
        self._ready: deque[Any] = deque()
        self._lock = threading.Lock()

    def decode_until(self, row: int, most_bytes: int) -> None:
        """Decode the rows before `row`, unless text swells to more than `most_bytes` first."""
        with self._lock:
            while self._decoded < row and most_bytes > 0:
                most_bytes -= self._decode(row - self._decoded).get_total_buffer_size()

    def take(self, count: int) -> Any:
        """The next rows. Any that no task has decoded are decoded now."""
        parts = []
        while count:
            if not self._ready:
                with self._lock:
                    if not self._ready:
                        self._decode(count)
            batch = self._ready.popleft()
            if len(batch) > count:
                self._ready.appendleft(batch[count:])
            parts.append(batch[:count])
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else pyarrow.concat_batches(parts)

    def _decode(self, wanted: int) -> Any:
        self._wanted[0] = wanted
        if (batch := next(self._batches, None)) is None:
            raise _TooFewRowsError
        self._decoded += len(batch)
        self._ready.append(batch)
        return batch


class _Group(NamedTuple):
    stripes: list[_Stripe]
    watched: list[str]
    batch_rows: int
    joined: int
    """How many batches may be given as one."""


class ParallelDecoder:
    """Gives the batches of some row groups, which have to be asked for in order."""

    def __init__(
        self,
        file: File,
        parquet: ParquetFile,
        groups: list[int],
        names: list[str],
        size: int,
        context: Context,
    ):
        self._file, self._parquet, self._names, self._size = file, parquet, names, size
        self._context = context
        has_categories = any(has_dictionary(parquet.types[name]) for name in names)
        self._most_joined = 1 if has_categories else context.blocks_at_once(len(names))
        self._warm_up = context.resources.shared(_WarmUp, _WarmUp)
        self._lookahead = AutomaticLookahead[bool](context, warm_up=0, is_heavy=True)
        self._tasks = self._tasks_of(groups)
        self._started: deque[_Group] = deque()
        self.seams = range(0)
        """Where in the file the batches start that the latest one was joined from."""
        self._sources = contextlib.ExitStack()
        self._idle: list[ParquetFile] = []
        """Open copies of the file that no stripe is using."""

    def batches(self, group: int, skip: int) -> Iterator[Any]:
        """As `ParquetFile.batches`, but a wide table's are joined, a few at a time."""
        parquet, text_bytes, given = self._parquet, self._parquet.text_bytes, 0
        if not self._lookahead.closed:
            try:
                for batch in parquet.expanded(self._compact(group), self._names, self._size, skip):
                    given += len(batch)
                    yield batch
                return
            except (Error, OSError, ValueError, pyarrow.ArrowException):
                self.close()
        # A task works on many batches at once. Only decoding them singly shows which one fails.
        parquet.text_bytes, self.seams = text_bytes, range(0)
        yield from parquet.batches(group, self._names, self._size, skip + given)

    def close(self) -> None:
        self._lookahead.close()
        self._tasks.close()
        self._started.clear()
        self._idle.clear()
        self._sources.close()

    def _compact(self, number: int) -> Iterator[Any]:
        parquet, row, ready = self._parquet, 0, self._next_result()
        stripes, watched, most, joined = self._started.popleft()
        count, finished, schema = parquet.metadata.row_group(number).num_rows, 1, None
        while row < count:
            rows = min(parquet.next_rows(most, watched, self._size), count - row)
            while ready < row + rows or finished % len(stripes):
                ready, finished = self._next_result(), finished + 1
            if joined > 1:
                rows, start = min(joined * most, ready - row), int(parquet.splits[number]) + row
                self.seams = range(start, start + rows, most)
            parts = [stripe.take(rows) for stripe in stripes]
            schema = schema or pyarrow.schema(field for part in parts for field in part.schema)
            batch = parts[0] if len(parts) == 1 else _side_by_side(parts, schema)
            parquet.watch(batch, watched)
            row += rows
            yield batch
        self._idle += (stripe.parquet for stripe in stripes)

    def _next_result(self) -> int:
        """Wait for one more task, and return the row at which its round ends."""
        result = self._lookahead.next_result(lambda _: next(self._tasks, None))
        assert result is not None
        return result[0]

    def _tasks_of(self, groups: list[int]) -> Generator[Task[bool]]:
        parquet, size, threads = self._parquet, self._size, self._context.max_threads
        for number in groups:
            count = parquet.metadata.row_group(number).num_rows
            columns = parquet.stored_columns(number, self._names)
            most = parquet.rows_in(size, number, columns)
            # One more than the threads, so that a thread that has finished has another to start.
            parts = _balanced(
                columns, min(threads + 1, self._context.ram_budget // (2 * size)), size
            )
            stripes = [_Stripe(self._open(), number, part, size) for part in parts]
            is_plain = not any(x.is_watched or x.repeating for x in columns)
            joined = self._most_joined if is_plain else 1
            watched = [column.name for column in columns if column.is_watched]
            self._started.append(_Group(stripes, watched, most, joined))

            largest, stop = max(1, *(stripe.nbytes for stripe in stripes)), 0
            step = joined * most * max(1, size * count // (largest * joined * most))
            is_small = largest <= self._context.ram_budget // _GROUPS_IN_BUDGET
            if len(stripes) < threads and is_small and number != groups[-1]:
                step = count  # The other threads can then start on the next groups.
            if sum(x.nbytes for x in columns) > self._context.ram_budget // _GROUPS_IN_BUDGET:
                self._warm_up.batches = 0  # Even its first batch takes a page of every column.
            while (start := stop) < count:
                is_warm = self._warm_up.batches <= 0
                self._warm_up.batches -= 1
                stop = min(count, start + (step if is_warm else most))
                for stripe in stripes:
                    nbytes = stripe.nbytes * (stop - start) // count
                    run = functools.partial(self._decode, stripe, stop, 2 * max(nbytes, size))
                    yield Task(run, nbytes * is_warm, stop)

    def _decode(self, stripe: _Stripe, stop: int, most_bytes: int) -> bool:
        if self._context.max_threads > LIGHT_THREADS:
            # Arrow's allocator keeps freed memory for each thread, which would pass the budget.
            pyarrow.default_memory_pool().release_unused()
        stripe.decode_until(stop, most_bytes)
        return True

    def _open(self) -> ParquetFile:
        if self._idle:
            return self._idle.pop()
        return ParquetFile(self._sources.enter_context(self._file.open()), self._parquet.metadata)


def is_worth_threads(file: File, parquet: ParquetFile, names: list[str], size: int) -> bool:
    """Small row groups take more of Python's time than of Arrow's. A server is asked only once."""
    if file.is_remote or not (names and parquet.metadata.num_row_groups):
        return False
    return 2 * sum(column.nbytes for column in parquet.stored_columns(0, names)) >= size


def _balanced(columns: list[StoredColumn], most: int, size: int) -> list[list[StoredColumn]]:
    """Up to `most` stripes of about equal size, none much smaller than `size` or than a column."""
    largest = max(size, *(column.nbytes for column in columns))
    count = max(1, min(most, round(sum(column.nbytes for column in columns) / largest)))
    stripes: list[list[StoredColumn]] = [[] for _ in range(count)]
    sizes = [0] * count
    for column in sorted(columns, key=lambda column: -column.nbytes):
        lightest = sizes.index(min(sizes))
        stripes[lightest].append(column)
        sizes[lightest] += column.nbytes
    return stripes


def _side_by_side(parts: list[Any], schema: Any) -> Any:
    return pyarrow.RecordBatch.from_arrays(
        [x for part in parts for x in part.columns], schema=schema
    )
