"""One file of the kernel cache, and the lock by which processes take turns to make it."""

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_POLL_INTERVAL = 0.02
_MAX_WAIT = 15.0
"""The most seconds to wait for another process, which may have been suspended."""

unsaved: dict[Path, bytes] = {}
"""The code that could not be written, for want of room or permission. This process still has it."""


class CacheFile:
    """A checksum and then the code. It is replaced atomically, so reading needs no lock."""

    def __init__(self, path: Path):
        self.path = path

    def read(self) -> bytes | None:
        return unsaved.get(self.path) or self.read_from_disk()

    def read_from_disk(self) -> bytes | None:
        """The code, or `None` if it is missing or damaged. LLVM would abort on that, or run it."""
        with contextlib.suppress(OSError):
            contents = self.path.read_bytes()
            checksum, code = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
            if checksum == self._checksum(code):
                return code
        return None

    def write(self, code: bytes) -> None:
        temporary = self.path.with_suffix(f".{os.urandom(16).hex()}.tmp")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(self._checksum(code) + code)
            temporary.replace(self.path)
        except OSError:
            unsaved[self.path] = code
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()

    def lock(self, suffix: str) -> IO[bytes] | None:
        """Open a file beside this one, locked until it is closed, or raise `BlockingIOError`.

        A lock only saves work, so where there can be none this returns `None`.
        """
        if sys.platform == "win32":
            return None
        with contextlib.ExitStack() as unless_locked:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                file = unless_locked.enter_context(self.path.with_suffix(suffix).open("a+b", 0))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                return None
            unless_locked.pop_all()
            return file

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait while another process compiles this code. If it is still missing, others wait."""
        deadline, lock = time.monotonic() + _MAX_WAIT, None
        while self.read() is None and time.monotonic() < deadline:
            try:
                lock = self.lock(".lock")
                break
            except BlockingIOError:
                time.sleep(_POLL_INTERVAL)
        try:
            yield
        finally:
            if lock is not None:
                with lock, contextlib.suppress(OSError):
                    os.remove(lock.name)

    def _checksum(self, code: bytes) -> bytes:
        """A checksum that covers the file name too, so a renamed file is never loaded."""
        return hashlib.sha256(self.path.name.encode() + code).digest()
