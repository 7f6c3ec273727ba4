"""Random access to the records of several files, in the order that a reader gives them."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core.block import Block, Rows, concatenate
from feedline.core.elements import Array
from feedline.core.errors import Error, Failure
from feedline.core.node import Gatherer
from feedline.core.ragged import splits_of
from feedline.core.shelf import Shelf
from feedline.formats.locations import File
from feedline.formats.parser import Index, Parser
from feedline.ops.gather import gather_from_parts


class Catalogue:
    """The files' indexes, made when first needed. Rewritten copies of a node share it."""

    def __init__(self, parsers: Sequence[Parser[Any]]):
        self._parsers = parsers
        self._shelf = Shelf(0)

    @cached_property
    def count(self) -> int:
        return sum(self._indexes[parser.file].count for parser in self._parsers)

    @cached_property
    def row_bytes(self) -> int:
        return sum(self._indexes[p.file].nbytes for p in self._parsers) // max(self.count, 1)

    def gatherer(
        self, files: Sequence[File], cycle_length: int, budget: int, note: str
    ) -> Gatherer:
        """For a pass that reads the files in this order, `cycle_length` at a time."""
        self._shelf.budget = budget
        counts = [self._indexes[file].count for file in files]
        splits, parsers = splits_of(counts), {parser.file: parser for parser in self._parsers}

        def take(part: int, numbers: Array) -> Block:
            file = files[part]
            try:
                records = self._indexes[file].take(numbers, self._shelf)
            except (Error, OSError) as error:
                if len(numbers) == 1:
                    return Rows([Failure(error, note)])
                return concatenate([take(part, half) for half in np.array_split(numbers, 2)])
            return concatenate(list(parsers[file].blocks(records, note)))

        in_files = _Turns(counts, cycle_length) if cycle_length > 1 else np.asarray
        return lambda indices: gather_from_parts(splits, take, in_files(indices), in_order=True)

    @cached_property
    def _indexes(self) -> dict[File, Index]:
        indexes = {parser.file: parser.index() for parser in self._parsers}
        for index in indexes.values():
            if index.damage is not None:
                raise index.damage
        return indexes

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalogue, (self._parsers,)


class _Turns:
    """From a position among files that take turns, to that among the same files end to end.

    Each file has a slot for a run of rounds, and the slot loses a round before its next file.
    Between one file's start or end and the next, the same files take turns.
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
