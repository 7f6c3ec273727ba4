"""Writes a stream of blocks to a folder."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.ipc

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Rows
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_SPEC, Spec, spec_from_sample
from feedline.storage.descriptions import (
    describe_dtype,
    describe_items,
    describe_spec,
    describe_structure,
)
from feedline.storage.encoding import FileLayout, StoredLeaf, encode, shapes_in
from feedline.storage.folder import Generation

_BATCH_BYTES = 2 << 20
_BLOCK_OVERHEAD = 200
_MAX_LAYOUTS = 200
_NUMBERS = FileLayout(nest.LEAF, (StoredLeaf(np.dtype(np.int64), ()),))


class StoreWriter:
    """Writes one version of a dataset. It shows only after `commit`, or else `close` removes it."""

    def __init__(self, folder: Path, spec: Spec, codec: str | None):
        self._folder, self._spec, self._codec = folder, spec, codec
        self._opened = contextlib.ExitStack()
        self._generation: Generation | None = None
        self._pending: list[Block] = []
        self._pending_bytes = 0
        self._parts: dict[FileLayout, _ArrowFile] = {}
        self._runs: list[list[int]] = []
        """Run lengths: the number of a part, and how many consecutive elements went to it."""
        self._sampled: Spec = UNKNOWN_SPEC

    def add(self, block: Block) -> None:
        """Queue a block for writing. It must not change until the next `commit` or `close`."""
        if is_sampled := (self._spec is UNKNOWN_SPEC and self._sampled is UNKNOWN_SPEC):
            self._sampled = spec_from_sample(next(iter(block[:1].borrowed().elements())))
        self._pending.append(block)
        self._pending_bytes += block.nbytes + _BLOCK_OVERHEAD
        if is_sampled or self._pending_bytes >= _BATCH_BYTES:
            self._flush()

    def commit(self, notes: dict[str, Any], shards: Array | None = None) -> None:
        self._flush()
        order = np.repeat(*np.transpose(self._runs)) if len(self._parts) > 1 else None
        are_alike = order is None and all(part.has_one_type for part in self._parts.values())
        spec = self._sampled if self._spec is UNKNOWN_SPEC and are_alike else self._spec
        contents = {
            "spec": describe_spec(spec),
            "parts": [part.finish() for part in self._parts.values()],
            "order": self._numbers("order", order),
            "shards": self._numbers("shards", shards),
        }
        self._started().commit(contents | notes)

    def close(self) -> None:
        self._pending = []
        self._opened.close()

    def _started(self) -> Generation:
        if self._generation is None:
            self._generation = Generation(self._folder)
            self._opened.callback(self._generation.close)
        return self._generation

    def _open_part(self, name: str, layout: FileLayout) -> _ArrowFile:
        part = _ArrowFile(self._started().path / f"{name}.arrow", layout, self._codec)
        self._opened.callback(part.close)
        return part

    def _numbers(self, name: str, numbers: Array | None) -> dict[str, Any] | None:
        if numbers is None:
            return None
        part = self._open_part(name, _NUMBERS)
        part.write([pyarrow.array(numbers, pyarrow.int64())], len(numbers))
        return part.finish()

    def _flush(self) -> None:
        blocks, self._pending, self._pending_bytes = self._pending, [], 0
        pieces = defaultdict(list)
        for is_rows, run in itertools.groupby(blocks, lambda block: isinstance(block, Rows)):
            for block in [concatenate(list(run))] if is_rows else run:
                numbers = np.empty(len(block), np.int64)
                for piece in encode(block, self._spec):
                    numbers[piece.rows] = self._number_of(piece.layout)
                    pieces[piece.layout].append(piece)
                self._extend_runs(numbers)
        for layout, alike in pieces.items():
            columns = zip(*(piece.arrays for piece in alike), strict=True)
            arrays = [x[0] if len(x) == 1 else pyarrow.concat_arrays(x) for x in columns]
            self._parts[layout].write(arrays, sum(len(piece.rows) for piece in alike))

    def _number_of(self, layout: FileLayout) -> int:
        if layout not in self._parts:
            if len(self._parts) == _MAX_LAYOUTS:
                raise InvalidArgumentError(
                    f"A stored dataset has at most {_MAX_LAYOUTS} combinations of structure, "
                    "dtypes and ranks. Give its elements the same keys."
                )
            self._parts[layout] = self._open_part(f"part-{len(self._parts)}", layout)
        return list(self._parts).index(layout)

    def _extend_runs(self, numbers: Array) -> None:
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        counts = np.diff(starts, append=len(numbers))
        for number, count in zip(numbers[starts].tolist(), counts.tolist(), strict=True):
            if self._runs and self._runs[-1][0] == number:
                self._runs[-1][1] += count
            else:
                self._runs.append([number, count])


class _SummingFile(io.BufferedWriter):
    checksum = 0

    def write(self, data: Any) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return super().write(data)


class _ArrowFile:
    """An Arrow file of the elements that have one layout."""

    def __init__(self, path: Path, layout: FileLayout, codec: str | None):
        self._name, self._layout, self._schema = path.name, layout, layout.schema
        self._structure = describe_structure(layout.structure)
        self._leaves = [leaf for leaf in layout.leaves if leaf]
        self.has_one_type = not any(leaf.is_object for leaf in self._leaves)
        """Whether one element shows the dtypes of all. An empty list has none."""
        self._sizes: dict[int, list[int | None]] = {}
        self._batches: list[dict[str, int]] = []
        self._file = _SummingFile(io.FileIO(path, "w"))
        options = pyarrow.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        self._writer = pyarrow.ipc.new_file(self._file, self._schema, options=options)

    def write(self, arrays: list[Any], rows: int) -> None:
        if not self._batches:  # Arrow writes its header with the first batch.
            self._writer.write_batch(pyarrow.RecordBatch.from_pylist([], self._schema))
        start, self._file.checksum = self._file.tell(), 0
        self._writer.write_batch(pyarrow.record_batch(arrays, schema=self._schema))
        place = {"start": start, "stop": self._file.tell()}
        self._batches.append({"rows": rows, **place, "checksum": self._file.checksum})
        for index, (leaf, array) in enumerate(zip(self._leaves, arrays, strict=True)):
            if leaf.has_own_shapes:
                shapes = shapes_in(array)
                self.has_one_type &= not leaf.items or bool(shapes[:, 0].all())
                known = self._sizes.get(index, shapes[0].tolist())
                pairs = zip(known, shapes.T, strict=True)
                self._sizes[index] = [n if (axis == n).all() else None for n, axis in pairs]

    def finish(self) -> dict[str, Any]:
        """Put the file safely on disk, and give its entry in the manifest."""
        self._writer.close()
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        leaves = [leaf and _described(leaf) for leaf in self._layout.leaves]
        sizes = [self._sizes.get(i, list(leaf.shape)) for i, leaf in enumerate(self._leaves)]
        layout = {"structure": self._structure, "leaves": leaves, "sizes": sizes}
        return {"file": self._name, **layout, "batches": self._batches}

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


def _described(leaf: StoredLeaf) -> dict[str, Any]:
    items = {"items": describe_items(leaf.items)} if leaf.items else {}
    return {"dtype": describe_dtype(leaf.dtype), "shape": list(leaf.shape), **items}
