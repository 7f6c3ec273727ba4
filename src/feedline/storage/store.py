"""Reads one version of a saved dataset, through memory maps."""

from __future__ import annotations

import itertools
import os
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.ipc

from feedline.base.errors import DataLossError, Failure, NotFoundError
from feedline.base.lru_cache import LruCache
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.data.spec import UNKNOWN_SPEC, Spec
from feedline.ops.sources.gather import gather_from_parts
from feedline.storage.descriptions import dtype_from, items_from, spec_from, structure_from
from feedline.storage.encoding import DecodedBatch, FileLayout, StoredLeaf
from feedline.storage.folder import read_manifest

_DECODED_BYTES = 256 << 20


class Store:
    """One version of the data. Its files are mapped at once, so a later save does not affect it."""

    def __init__(self, folder: Path, manifest: dict[str, Any]):
        self.folder = folder
        self.manifest = manifest
        data = folder / manifest["data"]
        self._batches = [batch for part in manifest["parts"] for batch in _batches(data, part)]
        self._numbers = {
            name: list(_batches(data, part))
            for name in ("order", "shards")
            if (part := manifest[name])
        }
        self._splits = splits_of([batch.rows for batch in self._batches])
        self._cache = LruCache(_DECODED_BYTES)

    @classmethod
    def open(cls, folder: Path, known: Store | None = None) -> Store | None:
        """The folder's present store, if any. `known` is reused if it has the same manifest."""
        while (manifest := read_manifest(folder)) is not None:
            try:
                return known if known and known.manifest == manifest else cls(folder, manifest)
            except FileNotFoundError as error:
                if read_manifest(folder) == manifest:  # Otherwise it has just been replaced.
                    raise DataLossError(f"{folder} lacks one of its files: {error}") from None
        return None

    def __len__(self) -> int:
        return int(self._splits[-1])

    def __bool__(self) -> bool:
        return True  # An empty store is still a store.

    @cached_property
    def spec(self) -> Spec:
        return spec_from(self.manifest["spec"])

    @cached_property
    def row_bytes(self) -> int:
        """An estimate from the first batch, which has to be decoded in case it is compressed."""
        try:
            return self._decoded(0).nbytes // self._batches[0].rows if self._batches else 0
        except DataLossError:
            return len(self._batches[0].data) // self._batches[0].rows

    def numbers(self, name: str) -> Array | None:
        """Each element's part, for `"order"`, or its shard, for `"shards"`, if that was stored."""
        if name not in self._numbers:
            return None
        block = self._numbers[name][0].decode(UNKNOWN_SPEC).take(slice(None))
        assert isinstance(block, Columns)
        return np.asarray(block.columns[0])

    def between(self, start: int, stop: int) -> Block:
        if self._places is not None:
            return self.gather(np.arange(start, stop))
        first, last = np.searchsorted(self._splits, [start, stop - 1], side="right") - 1
        spans = enumerate(itertools.pairwise(self._splits[first : last + 2].tolist()), first)
        rows = ((i, slice(max(start, a) - a, min(stop, b) - a)) for i, (a, b) in spans)
        return concatenate(list(itertools.starmap(self._take, rows)))

    def gather(self, indices: Array) -> Block:
        places = indices if self._places is None else self._places[indices]
        return gather_from_parts(self._splits, self._take, places)

    def _take(self, batch: int, rows: slice | Array) -> Block:
        try:
            return self._decoded(batch).take(rows)
        except DataLossError as error:
            count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
            return Rows([Failure(DataLossError(*error.args)) for _ in range(count)])

    def _decoded(self, batch: int) -> DecodedBatch:
        decoded: DecodedBatch = self._cache.get(
            batch, lambda: self._batches[batch].decode(self.spec)
        )
        return decoded

    @cached_property
    def _places(self) -> Array | None:
        """Each element's index in the concatenated parts, or `None` if there is only one part."""
        order = self.numbers("order")
        return None if order is None else np.argsort(np.argsort(order, kind="stable"))

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder, self.manifest["data"])


def _reopen(folder: Path, generation: str) -> Store:
    if (store := Store.open(folder)) is None or store.manifest["data"] != generation:
        raise NotFoundError(f"The dataset that was loaded from {folder} is no longer there.")
    return store


class _Batch:
    def __init__(self, path: Path, data: Any, entry: dict[str, int], part: tuple[Any, ...]):
        self.rows = entry["rows"]
        self.data = data[min(entry["start"], len(data)) : entry["stop"]]
        self._where = f"{path}, offset {entry['start']}"
        self._checksum: int | None = entry["checksum"]
        self._layout, self._schema, self._sizes = part

    def decode(self, spec: Spec) -> DecodedBatch:
        # Verify the checksum first, since Arrow does not validate what it reads.
        if self._checksum is not None and zlib.crc32(self.data) != self._checksum:
            raise DataLossError(f"{self._where}: a batch of {self.rows} elements is damaged.")
        self._checksum = None
        batch = pyarrow.ipc.read_record_batch(self.data, self._schema)
        return DecodedBatch(self._layout, self._sizes, spec, batch, self.rows)


def _batches(folder: Path, part: dict[str, Any]) -> Iterator[_Batch]:
    with pyarrow.memory_map(os.fspath(path := folder / part["file"])) as file:
        data = file.read_buffer()
    leaves = (leaf and _leaf_from(leaf) for leaf in part["leaves"])
    layout = FileLayout(structure_from(part["structure"]), tuple(leaves))
    shared = layout, layout.schema, list(map(tuple, part["sizes"]))
    return (_Batch(path, data, entry, shared) for entry in part["batches"])


def _leaf_from(description: dict[str, Any]) -> StoredLeaf:
    items = items_from(description.get("items", []))
    return StoredLeaf(dtype_from(description["dtype"]), tuple(description["shape"]), items)
