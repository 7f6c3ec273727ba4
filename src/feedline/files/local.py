"""Local files, which are checked for changes after each read."""

import contextlib
import errno
import io
import os
import stat
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from feedline.files import folders, patterns
from feedline.files.versions import SAMPLE_BYTES, Stamp, Version, changed, sample_of

_BUFFER_BYTES, _PAGE_BYTES = 1 << 16, 1 << 12
_ONE_READ_BYTES = 1 << 20
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_TICK = 0.005
"""How often, in seconds, the clock that dates files advances. Linux takes 4 ms by default."""
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


def describe(name: str) -> Stamp:
    return _stamp(os.stat(name))


def identify(name: str) -> Version | None:
    """The file's present version. A pipe or a device has none, and is not opened."""
    status = os.stat(name)
    if not stat.S_ISREG(status.st_mode):
        return None
    # A write within the same tick as the last one would leave the times as they are.
    if status.st_size > SAMPLE_BYTES and 0 <= (age := time.time() - status.st_ctime) < _TICK:
        time.sleep(_TICK - age)
    with io.FileIO(name) as file:
        status = os.fstat(file.fileno())
        sample = _sample(file, status.st_size)
    return Version(_stamp(status), sample, status.st_mtime_ns, status.st_ctime_ns)


def is_current(name: str, version: Version) -> bool:
    """Whether the file at `name` is still this version, with even its metadata unchanged."""
    with contextlib.suppress(OSError):
        status = os.stat(name)
        return (_stamp(status), status.st_ctime_ns) == (version.stamp, version.changed_ns)
    return False


def open_file(name: str, version: Version | None, *, reads_all: bool = True) -> BinaryIO:
    size = _BUFFER_BYTES if reads_all else _PAGE_BYTES
    return io.BufferedReader(_CheckedFile(name, version), size)


def read_all(name: str, version: Version | None) -> bytes:
    if version is None:
        return _read_as_found(name)
    with _CheckedFile(name, version) as file:
        return file.readall()


@contextlib.contextmanager
def checked_once(name: str, version: Version | None) -> Iterator[BinaryIO]:
    """Open a file for many small reads. It is checked for changes once, after the last read."""
    with _CheckedFile(name, version) as checked:
        with open(checked.fileno(), "rb", closefd=False) as file:
            yield file
        checked.check()


def entries(folder: str) -> dict[str, bool]:
    return _LocalFolders().entries(folder)


def matches(pattern: str) -> list[str]:
    """As `glob.glob` with `recursive=True`, but a folder that can't be read is an error."""
    try:
        return sorted(set(patterns.expand(pattern, _LocalFolders())))
    except OSError as error:
        error.add_note(f"Files that match {pattern!r} may be there. Narrow the pattern if none is.")
        raise


def files_below(folder: str) -> list[str]:
    return sorted(folders.files_below(folder, _LocalFolders()))


def _read_as_found(name: str) -> bytes:
    """As a `_CheckedFile` would, in half the system calls, each of which gives up the GIL."""
    descriptor = os.open(name, _READING)
    try:
        before = os.fstat(descriptor)
        is_regular, size = stat.S_ISREG(before.st_mode), before.st_size
        # Asking for a byte too many shows whether the size is true. In /proc and /sys it is not.
        data = os.read(descriptor, size + 1) if is_regular and size < _ONE_READ_BYTES else b""
        if not data or len(data) != size:
            with io.FileIO(descriptor, closefd=False) as file:
                data += file.readall()
        after = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    if is_regular and (size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise changed(name)
    return data


class _CheckedFile(io.FileIO):
    """Raises on a read if the file differs from `version`, or else from what it was when opened.

    A write sets a file's times before it changes any byte, so checking after a read is enough.
    """

    def __init__(self, name: str, version: Version | None):
        super().__init__(name)
        self._version = version
        if version is not None:
            self._expected: Any = version.stamp.size, version.modified_ns
            self._changed_ns = version.changed_ns
        else:
            status = os.fstat(self.fileno())
            is_regular = stat.S_ISREG(status.st_mode)
            self._expected = (status.st_size, status.st_mtime_ns) if is_regular else None

    def readinto(self, target: Any) -> int:
        count = super().readinto(target)
        self.check()
        return count

    def readall(self) -> bytes:
        data = super().readall()
        self.check()
        return data

    def check(self) -> None:
        status = os.fstat(self.fileno())
        if self._expected not in (None, (status.st_size, status.st_mtime_ns)):
            raise changed(str(self.name))
        # A move or chmod changes the ctime, and so does a write whose mtime was then set back.
        if self._version is not None and status.st_ctime_ns != self._changed_ns:
            if _sample(self, status.st_size) != self._version.sample:
                raise changed(str(self.name))
            self._changed_ns = status.st_ctime_ns


class _LocalFolders(patterns.FolderTree):
    paths = os.path

    def entries(self, folder: str) -> dict[str, bool]:
        with _unless_absent(), os.scandir(folder or os.curdir) as entries:
            return {entry.name: _is_folder(entry) for entry in entries}
        return {}

    def has(self, folder: str, name: str) -> bool:
        with _unless_absent():
            return bool(os.lstat(os.path.join(folder, name)))
        return False

    def identity(self, folder: str) -> str:
        return os.path.realpath(folder)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """`lost+found` does not count: only root can search it, and it holds no data."""
    with _unless_absent():
        return entry.is_dir() and entry.name != "lost+found"
    return False


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, f"{status.st_mtime_ns} {status.st_ino}")


def _sample(file: io.FileIO, size: int) -> int:
    """A checksum of the file's ends, or 0 if it has no size, as in /proc. Keeps the position."""
    position, ends = file.tell(), []
    for start in (0, max(SAMPLE_BYTES, size - SAMPLE_BYTES)):
        if start < size:
            file.seek(start)
            ends.append(file.read(SAMPLE_BYTES))
    file.seek(position)
    return sample_of(*ends) if ends else 0
