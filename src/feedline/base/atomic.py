"""Atomic file writes."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, TypeVar

_PAUSES = (0.001, 0.01, 0.05, 0.2, 0.5, 1.0)

T = TypeVar("T")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], folder: str | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. A crash keeps `path`.

    The temporary file is hidden, so that no reader takes it for data. It is created beside `path`,
    or in `folder` if that is given.
    """
    beside, name = os.path.split(path)
    temporary = os.path.join(folder or beside, f".{name}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        with _claimed(temporary):
            with open(temporary, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            when_free(lambda: os.replace(temporary, path))
        sync_folder(beside or ".")
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


def remove_abandoned(path: str) -> None:
    """Remove the temporary files that killed writers of `path` have left beside it."""
    beside, name = os.path.split(path)
    ours = re.compile(rf"\.?{re.escape(name)}\.\d+\.\d+\.tmp")
    with contextlib.suppress(OSError):
        for found in filter(ours.fullmatch, os.listdir(beside or ".")):
            with contextlib.suppress(OSError):  # Its writer is still at work.
                _remove_unless_claimed(os.path.join(beside, found))


def when_free(access: Callable[[], T]) -> T:
    """Retry for two seconds, since Windows won't let a file be read and replaced at once."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return access()
        time.sleep(pause)
    return access()


if sys.platform == "win32":  # An open file can't be removed there, so it needs no lock.
    _claimed, _remove_unless_claimed = contextlib.nullcontext, os.remove
else:
    import fcntl

    @contextlib.contextmanager
    def _claimed(path: str) -> Iterator[None]:
        """Create the file, and hold a lock on it, which the system frees if the process dies."""
        while True:
            with open(path, "ab") as file:
                with contextlib.suppress(OSError):  # Without locks, no one can remove it either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.path.exists(path):  # Until it was locked, it looked abandoned.
                    yield
                    return

    def _remove_unless_claimed(path: str) -> None:
        with open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.remove(path)


def sync_folder(path: str | os.PathLike[str]) -> None:
    """Flush a folder's entries to disk, where the system allows that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
