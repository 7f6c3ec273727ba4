"""Datasets that are leaves of elements, as `window` and `group_by_window` make."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.data.block import Block
from feedline.data.column import Packed
from feedline.data.elements import Array, object_array
from feedline.data.joining import concatenate
from feedline.data.ragged import ranges, splits_of
from feedline.data.spec import DatasetSpec, Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.handle import as_dataset
from feedline.ops.sources.indexed import IndexedSource


class WindowSource(IndexedSource):
    """One window as a dataset: the elements of a block in memory."""

    kind = "window"
    row_bytes = 0

    block: Block
    description: Spec

    @property
    def spec(self) -> Spec:
        return self.description

    @property
    def cardinality(self) -> int:
        return len(self.block)

    def between(self, start: int, stop: int) -> Block:
        return self.block[start:stop].borrowed()

    def gatherer(self, context: Context) -> Gatherer:
        return lambda indices: self.block.take(indices).borrowed()


class Windows(Packed):
    """A column of datasets. Row i has `lengths[i]` elements of `block`, from `starts[i]` on.

    A window's elements are `stride` apart. Windows may overlap, so they go out read-only.
    """

    def __init__(self, block: Block, starts: Array, lengths: Array, spec: Spec, stride: int = 1):
        self.block = block
        self.starts = starts
        self.lengths = lengths
        self.stride = stride
        self._element_spec = spec

    @classmethod
    def concatenate(cls, parts: Sequence[Windows]) -> Windows:
        block = concatenate([part.compact() for part in parts])
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(block, splits_of(lengths)[:-1], lengths, parts[0]._element_spec)

    @property
    def spec(self) -> DatasetSpec:
        return DatasetSpec(self._element_spec)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes * int(self.lengths.sum()) // len(self.block)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Windows:
        starts, lengths = self.starts[rows], self.lengths[rows]
        return Windows(self.block, starts, lengths, self._element_spec, self.stride)

    def take(self, indices: Array) -> Windows:
        return self[indices]

    def borrowed(self) -> Windows:
        return self

    def blocks(self) -> Iterable[Block]:
        stops = self.starts + (self.lengths - 1) * self.stride + 1
        steps = itertools.repeat(self.stride)
        return map(self.block.__getitem__, map(slice, self.starts.tolist(), stops.tolist(), steps))

    def stacked(self) -> Any:
        # Each window gets a copy, so that keeping it does not keep the whole block alive.
        copies = (block.take(np.arange(len(block))) for block in self.blocks())
        return object_array([as_dataset(WindowSource(x, self._element_spec)) for x in copies])

    def compact(self) -> Block:
        """The elements of all the windows, one window after another."""
        if self.stride == 1 and np.array_equal(self.starts, splits_of(self.lengths)[:-1]):
            return self.block[: int(self.lengths.sum())].borrowed()
        offsets = ranges(0, self.lengths) * self.stride
        return self.block.take(np.repeat(self.starts, self.lengths) + offsets)
