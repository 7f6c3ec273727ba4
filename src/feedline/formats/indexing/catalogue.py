"""Random access to the records of several files, in the order that a reader gives them."""

import contextlib
import dataclasses
import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import DataLossError, Error, Failure, NotFoundError
from feedline.base.lru_cache import LruCache
from feedline.data.block import Block, Rows
from feedline.data.elements import Array, copy_of_value
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.files import local
from feedline.files.locations import File, for_files
from feedline.files.spill import SpillError
from feedline.files.versions import changed
from feedline.formats.group_cache import GroupCache
from feedline.formats.parser import Index, Parser, RawRecords
from feedline.runtime.threads import threads_of

_CHECKED_AT_ONCE = 256
"""How many files a pass or a look-up checks at its start. Others are checked when first read."""


class _Entry(NamedTuple):
    """One version of a file, and its index."""

    parser: Parser[Any]
    places: Index

    @property
    def is_outdated(self) -> bool:
        """Whether a local file has changed. Remote files are checked on each read instead."""
        file = self.parser.file
        if file.version is None or file.is_remote:
            return False
        return not local.is_current(file.name, file.version)


class Catalogue:
    """The files' indexes, made when first needed. Rewritten copies of a node share it."""

    def __init__(
        self,
        files: Sequence[File],
        parser_of: Callable[[File], Parser[Any]],
        buffer_size: int | None = None,
        counts: Mapping[File, int] | None = None,
    ):
        self.files = files
        self._parser_of, self._buffer_size = parser_of, buffer_size
        self._counts = dict(counts or {})
        """Records per file. Stages downstream rely on these counts, so they must not change."""
        self._cache = LruCache(0)
        self._last_order: _Order | None = None

    @cached_property
    def count(self) -> int:
        return sum(self._entries[file].places.count for file in self.files)

    @cached_property
    def row_bytes(self) -> int:
        return sum(self._entries[file].places.nbytes for file in self.files) // max(self.count, 1)

    def refresh(self) -> None:
        """Index again the files that have changed. A pass that is under way keeps the old index."""
        for file in self.files[-_CHECKED_AT_ONCE:]:
            self._current(file)

    def gatherer(
        self,
        files: Sequence[File],
        cycle_length: int,
        context: Context,
        note: str,
        parser_of: Callable[[File], Parser[Any]] | None = None,
    ) -> Gatherer:
        """Fetches records by position in a pass that interleaves `cycle_length` of the files.

        `parser_of` parses them, if the pass reads only some of their columns.
        """
        self._cache.budget = context.ram_budget * context.queues  # Whole, since lanes share it.
        groups = context.resources.get(self._cache, lambda: GroupCache(self._cache))
        order, threads = self._order(files, cycle_length), threads_of(context)
        entries: dict[int, _Entry] = {}
        parsers: dict[int, Parser[Any]] = {}

        def entry_of(part: int) -> _Entry:
            """The version of a file that this pass reads, fixed on first use."""
            if part not in entries:
                entries.setdefault(part, self._current(files[part])).parser.file.record(context)
            return entries[part]

        def fetched(request: tuple[int, Array]) -> list[RawRecords | Rows]:
            part, numbers = request
            entry = entries[part]
            try:
                with cancelled_when(lambda: threads.is_cancelled):
                    if parser_of is not None and part not in parsers:
                        parsers[part] = parser_of(entry.parser.file)
                    return [entry.places.take(numbers, groups)]
            except SpillError:
                raise
            except (Error, OSError) as error:
                if len(runs := entry.places.read_together(numbers)) > 1:
                    return [found for run in runs for found in fetched((part, run))]
                failure = Failure(error, note)
                return [Rows([failure.again() for _ in numbers])]

        def parsed(part: int, records: RawRecords | Rows) -> Iterable[Block]:
            if isinstance(records, Rows):
                return [records]
            return parsers.get(part, entries[part].parser).blocks(records, note)

        def gather(positions: Array) -> Block:
            requests, rows = order.requests(positions)
            needed = [entry_of(part) for part, _ in requests]
            # A file without records is never asked for, so all of these have one format's index.
            if needed[0].places.reads_only_records:
                results: Iterable[Any] = for_files(
                    fetched, requests, [x.parser.file for x in needed]
                )
            else:
                results = map(fetched, requests)
            pairs = zip(requests, results, strict=True)
            blocks = [b for (part, _), found in pairs for x in found for b in parsed(part, x)]
            return _rows_of(concatenate(blocks), rows)

        for part in range(len(files))[-_CHECKED_AT_ONCE:]:
            entry_of(part)
        return gather

    def _order(self, files: Sequence[File], cycle_length: int) -> "_Order":
        """The order of a pass. The latest is cached, so a look-up need not visit every file."""
        order = self._last_order
        if order is None or (order.files, order.cycle_length) != (files, cycle_length):
            counts = [self._entries[file].places.count for file in files]
            order = self._last_order = _Order(files, counts, cycle_length)
        return order

    @cached_property
    def _entries(self) -> dict[File, _Entry]:
        files = list(dict.fromkeys(self.files))
        return dict(zip(files, for_files(self._entry, files, files), strict=True))

    def _current(self, file: File) -> _Entry:
        if self._entries[file].is_outdated:
            with contextlib.suppress(NotFoundError):  # Reading will report the error.
                self._entries[file] = self._entry(file)
        return self._entries[file]

    def _entry(self, file: File) -> _Entry:
        parser = self._parser_of(file.identified())
        if not parser.has_index:
            raise changed(file.name)
        if (index := parser.whole_index(self._buffer_size)).damage is not None:
            raise index.damage
        if self._counts.setdefault(file, index.count) != index.count:
            raise DataLossError(
                f"{file} has changed: it had {self._counts[file]} records when it was indexed, "
                f"and has {index.count}. Build the dataset again."
            )
        # Drop a remote file's cached first bytes. Kept for every file, they would fill the memory.
        if (version := parser.file.version) is not None and version.head:
            version = dataclasses.replace(version, head=b"")
            parser.file = dataclasses.replace(parser.file, version=version)
        return _Entry(parser, index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalogue, (self.files, self._parser_of, self._buffer_size, self._counts)


def _rows_of(block: Block, rows: Array) -> Block:
    """The block's rows in another order, which has each at least once."""
    if len(rows) == len(block):
        return block.take(rows)
    if not isinstance(block := block.borrowed().take(rows), Rows):
        return block
    copies = [x.again() if type(x) is Failure else copy_of_value(x) for x in block.elements()]
    return Rows(copies, block.origins)


class _Order:
    """Finds the files and the record numbers of some positions in a pass."""

    def __init__(self, files: Sequence[File], counts: Sequence[int], cycle_length: int):
        self.files, self.cycle_length = files, cycle_length
        self._splits = splits_of(counts)
        self._end_to_end = (
            _InterleavedOrder(counts, cycle_length) if cycle_length > 1 else np.asarray
        )

    def requests(self, positions: Array) -> tuple[list[tuple[int, Array]], Array]:
        """The distinct records that are needed of each file, and each position's row among all."""
        indices, rows = np.unique(self._end_to_end(positions), return_inverse=True)
        owners = np.searchsorted(self._splits, indices, side="right") - 1
        parts, firsts = np.unique(owners, return_index=True)
        numbers = np.split(indices - self._splits[owners], firsts[1:])
        return list(zip(parts.tolist(), numbers, strict=True)), rows


class _InterleavedOrder:
    """Maps a position in the interleaved files to the position in the same files end to end.

    A file occupies one slot of the cycle for a run of rounds, and the slot idles for a round before
    its next file. The set of files that take turns changes only where a file starts or ends.
    """

    def __init__(self, counts: Sequence[int], cycle_length: int):
        free, runs = [(0, slot) for slot in range(min(cycle_length, len(counts)))], []
        for count, offset in zip(counts, splits_of(counts).tolist(), strict=False):
            start, slot = free[0]
            heapq.heapreplace(free, (start + count + 1, slot))
            runs.append((slot, start, start + count, offset))
        rounds = np.unique([run[1:3] for run in runs])
        firsts = np.full((len(rounds) - 1, len(free)), -1)
        for slot, start, stop, offset in runs:
            spans = slice(*np.searchsorted(rounds, [start, stop]))
            firsts[spans, slot] = rounds[spans] - start + offset
        self._widths = (firsts >= 0).sum(1)
        self._firsts, self._first_splits = firsts[firsts >= 0], splits_of(self._widths)
        self._starts = splits_of(self._widths * np.diff(rounds))

    def __call__(self, positions: Array) -> Array:
        span = np.searchsorted(self._starts, positions, side="right") - 1
        rounds, turn = np.divmod(positions - self._starts[span], self._widths[span])
        indices: Array = self._firsts[self._first_splits[span] + turn] + rounds
        return indices
