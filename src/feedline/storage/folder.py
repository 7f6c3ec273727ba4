"""A saved dataset's folder, and how a new version replaces the old one atomically.

The manifest names the subfolder that holds the data. Each writer fills a subfolder of its own, and
commits by replacing the manifest. Meanwhile it holds a lock in that subfolder, which the system
frees if the writer dies. Any other subfolder that can be locked is a leftover, and is removed.

The format is version 2. A saved dataset's folder, and each subfolder of a cache or snapshot, holds:

    feedline.json          The manifest.
    data-<32 hex digits>/
        part-0.arrow ...   An Arrow IPC file for each layout of element. Each leaf is a column.
        order.arrow        With several parts: the part that each element is in.
        shards.arrow       With a shard_func: the shard that each element is in.

The manifest has these keys:

- `format` and `version` are `"feedline dataset"` and 2. A later version is refused.
- `data` names the subfolder that holds the data.
- `spec` has the structure, and each leaf's dtype and shape, if they were known.
- `parts` has an entry for each file: its structure and leaves, and the rows, byte range and CRC-32
  of each batch. A batch has about 2 MB, and is verified when it is first read.
- `order` and `shards` have such an entry for those two files, or are `null`.
- `seeds`, in a cache or snapshot, has the seed of each random stage that made the elements.
- `origin`, in a cache or snapshot, has its `stages`, the versions of its `inputs`, and the `report`
  of what its pass left out.
- `checksum` is the CRC-32 of the other keys as JSON, sorted.

A leaf of one shape is a fixed-size list, and any other is a struct of `shape` and `values`. Dtypes
that Arrow lacks are fixed-size binary. Python's lists are stored in one of two ways:

- A list of one class of number or string, or of lists or arrays of one shape, is stored as the
  array that it forms, with the class as `items` in the manifest. Python's integers take 32 bits
  where they fit.
- Any other list is binary, with the dtype `object`: a line of JSON, and then the raw bytes of its
  arrays. What JSON lacks is written as `{"$": [tag, ...]}`.

Version 1 stored each list as an array. `Dataset.load` opens it, and gives those arrays.
"""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from feedline.base.atomic import replacing, sync_folder, when_free
from feedline.base.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from feedline.data.json_values import checksum_of
from feedline.files.locations import File

FORMAT = "feedline dataset"
VERSION = 2
"""Version 1 is a subset, in which each list was stored as an array."""
MANIFEST = "feedline.json"
_GENERATION = re.compile(r"data-[0-9a-f]{32}")
_KEY = re.compile(r"[0-9a-f]{32}")


def folder_of(path: Any) -> Path:
    if (file := File.of(path)).is_remote:
        raise InvalidArgumentError(f"Datasets are stored in local folders, which {file} is not.")
    if not file.name or os.path.isfile(file.name):
        raise InvalidArgumentError(f"Expected the path of a folder, but {file.name!r} is none.")
    return Path(file.absolute().name)


def read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads(when_free((folder / MANIFEST).read_bytes))
    except FileNotFoundError:
        return None
    except ValueError:
        manifest = None
    if isinstance(manifest, dict) and manifest.get("format") == FORMAT:
        if manifest.get("version") not in range(1, VERSION + 1):
            raise FailedPreconditionError(
                f"{folder} has format version {manifest.get('version')}, and this feedline reads "
                f"versions up to {VERSION}. Upgrade feedline."
            )
        if manifest.get("checksum") == checksum_of(manifest):
            return manifest
    raise DataLossError(f"{folder / MANIFEST} is damaged.")


def keyed_folders(folder: Path) -> Iterator[Path]:
    """The subfolders that `cache` and `snapshot` have made, one for each pipeline."""
    with contextlib.suppress(OSError):
        yield from (path for path in folder.iterdir() if _KEY.fullmatch(path.name))


def is_stored_data(name: str) -> bool:
    """Whether a name is one that feedline gives to a manifest or to a folder of stored data."""
    return name == MANIFEST or bool(_KEY.fullmatch(name) or _GENERATION.fullmatch(name))


def remove_leftovers(folder: Path) -> None:
    for path in folder.glob("data-*"):
        if _GENERATION.fullmatch(path.name) and not _is_current(path):
            with contextlib.suppress(OSError):
                _remove_unless_in_use(path)


def _remove_unless_in_use(generation: Path) -> None:
    with (lock := _lock_of(generation)).acquire(blocking=False):
        if _is_current(generation):  # Its writer may have committed just now.
            return
        shutil.rmtree(generation, ignore_errors=True)
    # Windows keeps what is open: the lock until now, and a reader's files until a later call.
    Path(lock.lock_file).unlink(missing_ok=True)
    generation.rmdir()


class Generation:
    """A locked subfolder for a new version of the data. `close` removes it unless committed."""

    def __init__(self, folder: Path):
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        remove_leftovers(folder)
        while True:  # Until it is locked, another writer may take it for a leftover.
            self.path = folder / f"data-{uuid.uuid4().hex}"
            self.path.mkdir()
            self._lock = _lock_of(self.path)
            with contextlib.suppress(FileNotFoundError):
                self._lock.acquire()
                if os.path.exists(self._lock.lock_file):
                    break
                self._lock.release()

    def commit(self, contents: dict[str, Any]) -> None:
        manifest = {"format": FORMAT, "version": VERSION, "data": self.path.name, **contents}
        sync_folder(self.path)
        with replacing(self._folder / MANIFEST, os.fspath(self.path)) as file:
            file.write(json.dumps({**manifest, "checksum": checksum_of(manifest)}).encode())

    def close(self) -> None:
        self._lock.release()
        with contextlib.suppress(OSError):
            os.remove(self._lock.lock_file)
        remove_leftovers(self._folder)


def _is_current(generation: Path) -> bool:
    try:
        return (read_manifest(generation.parent) or {}).get("data") == generation.name
    except (DataLossError, FailedPreconditionError):
        return True  # With an unreadable manifest, keep everything until a new one is in place.


def _lock_of(generation: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(generation / "lock", thread_local=False)
