"""Where a file's records start, kept in the user's cache folder.

An index is an Arrow file with one column of int64, `offset`, which ends with the file's size. Its
metadata has `format`, `version`, the `stamp` of the file that it describes, and a `checksum`.
"""

import contextlib
import hashlib
import os
import zlib
from pathlib import Path

import pyarrow
import pyarrow.ipc

from feedline.base.atomic import replacing
from feedline.data.elements import Array
from feedline.files.locations import File
from feedline.files.versions import Stamp
from feedline.kernels.folders import cache_folder

FORMAT = "feedline offsets"
VERSION = 1


def path_for(file: File) -> Path:
    key = hashlib.sha256(os.fsencode(file.absolute().name)).hexdigest()[:32]
    return cache_folder("offsets") / f"{key}.arrow"


def read(file: File, stamp: Stamp) -> Array | None:
    """A file's cached offsets, or `None` if they are absent, damaged or out of date.

    They are not memory-mapped, since truncating a mapped file kills the process.
    """
    with contextlib.suppress(OSError, ValueError, LookupError, pyarrow.ArrowException):
        path = path_for(file)
        if file.version is not None and path.stat().st_mtime_ns < file.version.changed_ns:
            return None  # The file may have been written to, and its time set back.
        batch = pyarrow.ipc.open_file(path.read_bytes()).get_batch(0)
        batch.validate()
        offsets: Array = batch.column("offset").to_numpy()
        if batch.schema.metadata == _metadata(stamp, offsets):
            return offsets
    return None


def write(file: File, stamp: Stamp, offsets: Array) -> None:
    """Cache a file's offsets. A failure is ignored, since they can be computed again."""
    batch = pyarrow.record_batch({"offset": offsets}, metadata=_metadata(stamp, offsets))
    with contextlib.suppress(OSError):
        (path := path_for(file)).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as sink, pyarrow.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)


def _metadata(stamp: Stamp, offsets: Array) -> dict[bytes, bytes]:
    values = {
        "format": FORMAT,
        "version": VERSION,
        "stamp": f"{stamp.size} {stamp.version}",
        "checksum": zlib.crc32(offsets.data),
    }
    return {key.encode(): str(value).encode() for key, value in values.items()}
