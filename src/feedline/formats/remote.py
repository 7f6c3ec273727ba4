"""Files behind URLs, by Arrow's file systems where it has one and otherwise by fsspec's."""

from __future__ import annotations

import functools
import glob
import io
import os
import re
import time
from typing import Any, BinaryIO

from feedline.core.errors import InvalidArgumentError
from feedline.core.redaction import without_secrets

ATTEMPTS = 4
FIRST_PAUSE = 0.2
_FIRST_WINDOW, _MAX_WINDOW = 1 << 18, 8 << 20
_URL = re.compile(r"(?P<root>(?P<scheme>[a-z][\w+.-]+)://[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.S)
_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def matches(url: str) -> list[str]:
    files, path = _resolve(url)
    parts = _parts(url)
    try:
        return [url] if files.info(path)["type"] == "file" else []
    except FileNotFoundError:
        if not glob.has_magic(parts["path"]):
            return []
    root = path.removesuffix(parts["path"].lstrip("/"))
    found = sorted(p for p, info in files.glob(path, detail=True).items() if info["type"] == "file")
    return [f"{parts['root']}/{name.removeprefix(root)}{parts['query']}" for name in found]


def describe(url: str) -> tuple[int, str]:
    """A file's size, and all else that its file system says of its version."""
    files, path = _resolve(url)
    details = files.info(path)
    if details.get("size") is None:
        raise OSError(f"The server does not say how long {without_secrets(url)} is.")
    keys = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "created", "updated")
    return details["size"], " ".join(str(details[key]) for key in keys if key in details)


def open_url(url: str) -> BinaryIO:
    return io.BufferedReader(_RemoteFile(url))


def create_url(url: str) -> BinaryIO:
    files, path = _resolve(url)
    stream: BinaryIO = files.open(path, "wb")
    return stream


class _RemoteFile(io.RawIOBase):
    """Reads by ranges, which grow while they follow on. One that comes short is fetched again."""

    def __init__(self, url: str):
        self.name, self._url = without_secrets(url), url
        self._size, self._version = describe(url)
        self._position = self._start = 0
        self._window = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        end = self._start + len(self._window)
        if self._position < self._size and not self._start <= self._position < end:
            ahead = max(2 * len(self._window), _FIRST_WINDOW) if self._position == end else 0
            stop = min(self._position + max(len(target), min(ahead, _MAX_WINDOW)), self._size)
            self._window, self._start = self._fetch(self._position, stop), self._position
        piece = memoryview(self._window)[self._position - self._start :][: len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, start: int, stop: int) -> bytes:
        files, path = _resolve(self._url)
        for attempt in range(ATTEMPTS):
            time.sleep(FIRST_PAUSE * (2**attempt - 1))
            try:
                data: bytes = files.cat_file(path, start, stop)
            except Exception as error:  # Each file system has its own.
                problem = str(error) or repr(error)
                continue
            # A server that knows no ranges answers with the whole file.
            if len(data) == stop - start or (start, len(data)) == (0, self._size):
                break
            problem = f"{len(data)} bytes came"
        else:
            raise OSError(f"bytes {start} to {stop} were asked for {ATTEMPTS} times: {problem}")
        if start and stop == self._size and describe(self._url) != (self._size, self._version):
            raise OSError("it was replaced while it was being read")
        return data


def _parts(url: str) -> re.Match[str]:
    parts = _URL.match(url)
    assert parts is not None
    return parts


def _resolve(url: str) -> tuple[Any, str]:
    """A file system with fsspec's methods, and the path within it."""
    import fsspec  # Local files should not wait for it.

    parts = _parts(url)
    try:
        if parts["scheme"] not in _ARROW_SCHEMES:
            files, path = fsspec.core.url_to_fs(url)
            return files, path
        files, root = _arrow_file_system(f"{parts['root']}/{parts['query']}", os.getpid())
    except (ImportError, ValueError) as error:
        reason = str(error).replace(parts["root"], without_secrets(parts["root"]))
        raise InvalidArgumentError(f"{without_secrets(url)} can't be opened: {reason}") from None
    return files, root.rstrip("/") + parts["path"]


@functools.lru_cache(32)
def _arrow_file_system(url: str, process: int) -> tuple[Any, str]:
    """Kept, since making one may ask a server for its region. Connections don't survive a fork."""
    import pyarrow.fs
    from fsspec.implementations.arrow import ArrowFSWrapper

    class Ranged(ArrowFSWrapper):  # type: ignore[misc]
        def cat_file(self, path: str, start: int, end: int) -> Any:
            """fsspec's own can't read a range that starts at 0."""
            with self.fs.open_input_file(path) as file:
                return file.read_at(end - start, start)

    files, root = pyarrow.fs.FileSystem.from_uri(url)
    return Ranged(files), root
