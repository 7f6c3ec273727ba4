"""`save` and `load`: writing a dataset to a folder, and the source that reads it back."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterable
from dataclasses import field
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows, raise_failures
from feedline.data.elements import Array
from feedline.data.spec import Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import IndexedSource, Slices
from feedline.storage.copies import without_tensors
from feedline.storage.folder import MANIFEST, keyed_folders
from feedline.storage.store import Store
from feedline.storage.writer import StoreWriter

# Arrow's files have these two codecs: one that is small, and one that is fast.
_CODECS = {
    **dict.fromkeys(["", "NONE", "AUTO"]),
    **dict.fromkeys(["ZSTD", "GZIP", "ZLIB"], "zstd"),
    **dict.fromkeys(["LZ4", "SNAPPY"], "lz4"),
}
_POLL_SECONDS = 0.2


def codec_of(compression: str | None) -> str | None:
    if (name := str(compression or "").upper()) not in _CODECS:
        raise InvalidArgumentError(
            f"compression must be None or one of {list(_CODECS)[1:]}, but is {compression!r}."
        )
    return _CODECS[name]


def save(blocks: Iterable[Block], spec: Spec, folder: Path, codec: str | None, keyed: bool) -> None:
    """Write the blocks to a folder. If `keyed`, they hold pairs of shard number and element."""
    shards = [np.empty(0, np.int64)]
    with contextlib.closing(StoreWriter(folder, spec, codec)) as writer:
        for block in raise_failures(blocks):
            if keyed:
                numbers, block = _unkeyed(block)
                shards.append(numbers)
            writer.add(without_tensors(block))
        writer.commit({}, np.concatenate(shards) if keyed else None)


class Loaded(IndexedSource):
    kind = "load"

    store: Store = field(compare=False)
    contents: str
    """A digest of the manifest, so that a saved state survives a move but not a change."""

    @classmethod
    def of(cls, store: Store) -> Self:
        manifest = store.manifest
        described = json.dumps([manifest[key] for key in ("spec", "parts", "order", "shards")])
        return cls(store, hashlib.sha256(described.encode()).hexdigest()[:16])

    @property
    def spec(self) -> Spec:
        return self.store.spec

    @property
    def cardinality(self) -> int:
        return len(self.store)

    @property
    def row_bytes(self) -> int:
        return self.store.row_bytes

    def arguments(self) -> dict[str, Any]:
        return {"length": self.cardinality, "contents": self.contents}

    def title(self) -> str:
        return f"load({self.store.folder.name})"

    def between(self, start: int, stop: int) -> Block:
        return self.store.between(start, stop)

    def gatherer(self, context: Context) -> Gatherer:
        return self.store.gather

    def shards(self) -> list[Node]:
        if (shards := self.store.numbers("shards")) is None:
            return [self]
        members = (np.flatnonzero(shards == shard) for shard in np.unique(shards))
        return [Gather((self, Slices.of(indices))) for indices in members]


def load(folder: Path, *, wait: bool) -> Loaded:
    while (store := Store.open(_holder_of_data(folder))) is None:
        if (folder / "snapshot.metadata").exists():
            raise InvalidArgumentError(
                f"{folder} was saved by TensorFlow. Load it there, and save what "
                "Dataset.from_generator(that.as_numpy_iterator) gives."
            )
        if not wait:
            raise NotFoundError(f"No dataset has been saved in {folder}.")
        time.sleep(_POLL_SECONDS)
    return Loaded.of(store)


def _holder_of_data(folder: Path) -> Path:
    """The folder itself, or its subfolder if just one pipeline has been cached there."""
    if (folder / MANIFEST).exists():
        return folder
    found = sorted(path for path in keyed_folders(folder) if (path / MANIFEST).exists())
    if len(found) > 1:
        raise InvalidArgumentError(
            f"{folder} holds the data of {len(found)} pipelines, ranks or shards. Load one of its "
            f"subfolders, such as {found[0].name}, or read it through the pipeline's own cache."
        )
    return found[0] if found else folder


def _unkeyed(block: Block) -> tuple[Array, Block]:
    keys: Any
    if isinstance(block, Columns):
        keys, rest = block.columns[0], block.columns[1:]
        is_leaf = block.structure.children[0] == nest.LEAF
        block = Columns(block.structure.children[1], rest, len(block))
    else:
        keys, elements = zip(*block.elements(), strict=True)
        is_leaf = all(isinstance(key, np.integer) for key in keys)
        keys, block = np.array(keys if is_leaf else ()), Rows(list(elements))
    is_vector = is_leaf and isinstance(keys, np.ndarray) and keys.ndim == 1
    if not (is_vector and keys.dtype.kind in "iu"):
        raise InvalidTypeError("shard_func has to return one integer.")
    return keys.astype(np.int64), block
