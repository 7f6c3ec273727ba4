"""Where a file's records start: the stored format of an index, and its copy in the user's cache.

Version 2 is an Arrow IPC file with a row for each record, and a last row for the file's end. A
record's extent reaches to the next row's offset. Each column has the smallest unsigned type that
holds it, and a column of zeros is left out.

- `offset` is where the record starts. In the last row it is the file's size.
- `gap` is how many bytes at the extent's end are blank lines.
- `skipped_lines` is how many lines above the record start no record.
- `checksum` is the CRC-32 of the extent. Only an index beside the data has it.

The metadata has these keys:

- `format` and `version` are `feedline offsets` and `2`.
- `key` says how the file was cut into records.
- `checksum` is a CRC-32 of the other metadata and of the columns.
- In the cache, `stamp` is the file's size with its time and inode or its ETag, and `sample` is a
  CRC-32 of its ends.
- Beside the data, `size` is the file's size, `whole` is the CRC-32 of all of it, and `samples` is
  that of the samples. `place` is a hash of the path or URL that was indexed, `written` has its
  times or ETag, and `modified` is its modification time.

Version 1 describes TFRecord files in the cache, and still opens. It has `offset` as int64, a
`stamp`, and a `checksum` of the column alone.
"""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.ipc

from feedline.data.elements import Array
from feedline.files.locations import File
from feedline.kernels.folders import cache_folder

FORMAT = "feedline offsets"
VERSION = 2

_COLUMNS = "offset", "gap", "skipped_lines", "checksum"


@dataclass(frozen=True, slots=True)
class Offsets:
    """Columns with a row for each record, and a last one for the file's end.

    A record's extent reaches to the next row's offset.
    """

    offset: Array
    gap: Array | None = None
    """How many bytes at the extent's end are blank lines. `None` stands for zeros."""
    skipped_lines: Array | None = None
    """How many of the lines above the record start no record. `None` stands for zeros."""
    checksum: Array | None = None
    """The CRC-32 of the extent, in an index that has yet to prove that it fits its file."""

    def __len__(self) -> int:
        return len(self.offset) - 1

    def columns(self) -> dict[str, Array]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}


def encoded(offsets: Offsets, facts: Mapping[str, str]) -> bytes:
    """An index file. `facts` say which file it describes, and how that was cut into records."""
    metadata = {"format": FORMAT, "version": str(VERSION), **facts}
    metadata["checksum"] = _checksum(offsets, metadata)
    batch = pyarrow.record_batch(offsets.columns(), metadata=metadata)
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def decoded(data: bytes) -> tuple[Offsets, dict[str, str]] | None:
    """The offsets and the facts, or `None` if the index is damaged or of an unknown version."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, pyarrow.ArrowException):
        batch = pyarrow.ipc.open_file(data).get_batch(0)
        batch.validate()
        metadata = {k.decode(): v.decode() for k, v in (batch.schema.metadata or {}).items()}
        offsets = Offsets(**{x: batch.column(x).to_numpy().copy() for x in batch.schema.names})
        is_intact = metadata.pop("checksum") == _checksum(offsets, metadata)
        if is_intact and metadata.pop("format") == FORMAT and metadata.pop("version") in ("1", "2"):
            return offsets, metadata
    return None


def path_for(file: File, key: str) -> Path:
    digest = hashlib.sha256(os.fsencode(file.absolute().name) + key.encode()).hexdigest()
    return cache_folder("offsets") / f"{digest[:32]}.arrow"


def read(file: File, key: str) -> Offsets | None:
    """A file's cached offsets, or `None` if they are absent, damaged or out of date.

    They are not memory-mapped: truncating a mapped file kills the process, and maps are limited.
    """
    with contextlib.suppress(OSError):
        path = path_for(file, key)
        if file.version is not None and path.stat().st_mtime_ns < file.version.changed_ns:
            return None  # The file may have been written to, and its time set back.
        if (found := decoded(path.read_bytes())) is not None:
            offsets, facts = found
            if "stamp" in facts and facts.items() <= _facts(file, key).items():
                return offsets
    return None


def write(file: File, key: str, offsets: Offsets) -> None:
    """Cache a file's offsets. A failure is ignored, since they can be computed again.

    Nothing is flushed to disk, which would take longer than indexing a small file. The checksum
    shows an index that a crash has cut short.
    """
    path = path_for(file, key)
    temporary = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(encoded(offsets, _facts(file, key)))
            temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def narrowed(values: Array) -> Array:
    """Numbers that are not negative, in the smallest type that holds them."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _facts(file: File, key: str) -> dict[str, str]:
    size, version = file.stamp()
    # Some servers give no version, and then only the sample can show a change.
    sample = file.version and file.version.sample
    return {"stamp": f"{size} {version}", "key": key, "sample": str(sample)}


def _checksum(offsets: Offsets, metadata: Mapping[str, str]) -> str:
    columns, checksum = offsets.columns(), 0
    if metadata["version"] != "1":
        types = {name: column.dtype.name for name, column in columns.items()}
        checksum = zlib.crc32(json.dumps([metadata, types], sort_keys=True).encode())
    for column in columns.values():
        checksum = zlib.crc32(column.data, checksum)
    return str(checksum)
