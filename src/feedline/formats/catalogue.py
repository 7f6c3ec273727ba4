"""Random access to the records of several files, in the order that a reader gives them."""

import contextlib
import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import DataLossError, Error, Failure, NotFoundError
from feedline.base.lru_cache import LruCache
from feedline.data.block import Block, Rows
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.files import local
from feedline.files.locations import File
from feedline.files.versions import changed
from feedline.formats.parser import Index, Parser
from feedline.ops.sources.gather import gather_from_parts
from feedline.runtime.threads import threads_of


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
        counts: Mapping[File, int] | None = None,
    ):
        self._files, self._parser_of = files, parser_of
        self._counts = dict(counts or {})
        """Records per file. Stages downstream rely on these counts, so they must not change."""
        self._cache = LruCache(0)

    @cached_property
    def count(self) -> int:
        return sum(self._entries[file].places.count for file in self._files)

    @cached_property
    def row_bytes(self) -> int:
        return sum(self._entries[file].places.nbytes for file in self._files) // max(self.count, 1)

    def refresh(self) -> None:
        """Index again each file that has changed. A pass that is under way keeps the old index."""
        for file, entry in self._entries.items():
            if entry.is_outdated:
                with contextlib.suppress(NotFoundError):  # Reading will report the error.
                    self._entries[file] = self._entry(file)

    def gatherer(
        self, files: Sequence[File], cycle_length: int, context: Context, note: str
    ) -> Gatherer:
        """Fetches records by position in a pass that interleaves `cycle_length` of the files."""
        self._cache.budget = context.ram_budget
        entries, threads = [self._entries[file] for file in files], threads_of(context)
        for entry in entries:
            entry.parser.file.record(context)
        counts = [entry.places.count for entry in entries]
        splits = splits_of(counts)

        def take(part: int, numbers: Array) -> Block:
            entry = entries[part]
            try:
                with cancelled_when(lambda: threads.is_cancelled):
                    records = entry.places.take(numbers, self._cache)
            except (Error, OSError) as error:
                if len(runs := entry.places.read_together(numbers)) > 1:
                    return concatenate([take(part, run) for run in runs])
                failure = Failure(error, note)
                return Rows([failure.again() for _ in numbers])
            return concatenate(list(entry.parser.blocks(records, note)))

        in_files = _InterleavedOrder(counts, cycle_length) if cycle_length > 1 else np.asarray
        return lambda indices: gather_from_parts(splits, take, in_files(indices), in_order=True)

    @cached_property
    def _entries(self) -> dict[File, _Entry]:
        return {file: self._entry(file) for file in self._files}

    def _entry(self, file: File) -> _Entry:
        parser = self._parser_of(file.identified(keeps_head=False))
        if not parser.has_index:
            raise changed(file.name)
        if (index := parser.index()).damage is not None:
            raise index.damage
        if self._counts.setdefault(file, index.count) != index.count:
            raise DataLossError(
                f"{file} has changed: it had {self._counts[file]} records when it was indexed, "
                f"and has {index.count}. Build the dataset again."
            )
        return _Entry(parser, index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalogue, (self._files, self._parser_of, self._counts)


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
