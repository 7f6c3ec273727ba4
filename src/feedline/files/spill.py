"""Temporary files that stand in for memory."""

import mmap
import tempfile
import threading
from typing import IO, NamedTuple

from feedline.base.errors import Cancelled, Error

_MIN_FILE_BYTES = 64 << 20


class SpillError(Error):
    """The temporary folder is full. The data is sound, so this never becomes a failed element."""


class Spilled(NamedTuple):
    """Some bytes of a mapped file. The file lasts for as long as anything refers to them."""

    memory: mmap.mmap
    start: int
    size: int

    @property
    def view(self) -> memoryview:
        return memoryview(self.memory)[self.start : self.start + self.size]

    def unload(self) -> None:
        """Leave the pages to the system's cache, so that they don't add up in this process."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.memory.madvise(mmap.MADV_DONTNEED, self.start, self.size)


class Spill:
    """Appends to files that have no name, so that even a killed process leaves none behind.

    Each file is mapped once, and is half as large as all before it, so few maps are needed.
    """

    def __init__(self) -> None:
        self._last: tuple[IO[bytes], mmap.mmap] | None = None
        self._used = self._total = 0
        self._lock = threading.Lock()
        self._is_closed = False

    def append(self, data: memoryview) -> Spilled:
        size = data.nbytes
        with self._lock:
            if self._is_closed:
                raise Cancelled
            try:
                if self._last is None or self._used + size > len(self._last[1]):
                    self._last = self._new_file(max(size, self._total // 2, _MIN_FILE_BYTES))
                file, memory = self._last
                # On a full disk, writing through the map would kill the process.
                file.seek(start := self._used)
                while data:
                    data = data[file.write(data) :]
            except OSError as error:
                raise SpillError(
                    f"The data is larger than ram_budget, and can't be written to "
                    f"{tempfile.gettempdir()}: {error}. Set TMPDIR to a folder with room for it, "
                    "or use shuffle with a buffer in place of global_shuffle."
                ) from None
            self._used += size + -size % mmap.PAGESIZE
            self._total += size
        return Spilled(memory, start, size)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._close_last()

    def _new_file(self, size: int) -> tuple[IO[bytes], mmap.mmap]:
        self._close_last()
        file = tempfile.TemporaryFile(buffering=0, prefix="feedline-")  # noqa: SIM115
        try:
            file.truncate(size)
            return file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        except OSError:
            file.close()
            raise

    def _close_last(self) -> None:
        if self._last is not None:
            self._last[0].close()
        self._last, self._used = None, 0
