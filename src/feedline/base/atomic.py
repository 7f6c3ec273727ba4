"""Atomic file writes."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], folder: str | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. A crash keeps `path`.

    The temporary file is created beside `path`, or in `folder` if that is given.
    """
    beside, name = os.path.split(path)
    temporary = os.path.join(folder or beside, f"{name}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with open(temporary, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
        sync_folder(beside or ".")
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Flush a folder's entries to disk, where the system allows that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
