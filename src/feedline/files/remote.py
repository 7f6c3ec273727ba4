"""Files behind URLs. Requests are retried, and each range is checked against the file's version.

Under random access, a block's records are fetched by up to 96 requests at a time, within a file and
across files. Records that lie within 16 kB of each other share a request. Those of fsspec's file
systems that are not asynchronous, such as FTP's, get one request at a time.
"""

import contextlib
import glob
import io
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from feedline.base.cancellation import check_cancelled
from feedline.base.errors import DataLossError, Error, InvalidArgumentError, NotFoundError
from feedline.base.redaction import redacted, without_secrets
from feedline.files import folders, patterns
from feedline.files.concurrency import allowed_requests, concurrently
from feedline.files.file_systems import URL, RangeResponse, Resource, locate
from feedline.files.versions import Stamp, Version, changed, sample_of
from feedline.runtime.threads import POLL_SECONDS

ATTEMPTS = 4
FIRST_PAUSE = 0.2
MAX_PAUSE = 60.0
_FIRST_WINDOW, _MAX_WINDOW = 1 << 18, 8 << 20
_MAX_GAP, _MAX_JOINED = 1 << 14, 1 << 20
"""Ranges share a request if at most `_MAX_GAP` bytes part them, up to `_MAX_JOINED` in all."""
_WORTH_RETRYING = (408, 425, 429)
"""Any other HTTP status from 400 to 499 says that the request itself is wrong."""

T = TypeVar("T")


class UnavailableError(Error, OSError):
    """A server has failed to answer, even after retries."""


class RefusedError(Error, PermissionError):
    """A server has refused a request, and a retry would not help."""


def is_url(name: str) -> bool:
    return URL.match(name) is not None


def matches(url: str) -> list[str]:
    tree = _RemoteFolders(url)
    is_pattern = glob.has_magic(tree.start)
    # A server may refuse a name with a wildcard, and still list its folder.
    with contextlib.suppress(NotFoundError, *[RefusedError] * is_pattern):
        if _request(url, "opened", lambda found: found.is_file()):
            return [url]
    paths = set(patterns.expand(tree.start, tree)) if is_pattern else ()
    return [tree.url(path) for path in sorted(paths) if path in tree.files]


def files_below(url: str) -> list[str]:
    tree = _RemoteFolders(url)
    return list(map(tree.url, sorted(folders.files_below(tree.start, tree))))


def entries(url: str) -> dict[str, bool]:
    tree = _RemoteFolders(url)
    return tree.entries(tree.start)


def describe(url: str) -> Stamp:
    return _request(url, "opened", lambda found: found.stamp())


def identify(url: str) -> Version:
    with _RemoteFile(url, None) as file:
        head = file.fetch(0, min(_FIRST_WINDOW, file.stamp.size))
    return Version(file.stamp, sample_of(head), head=head)


def open_file(url: str, version: Version | None) -> BinaryIO:
    return io.BufferedReader(_RemoteFile(url, version))


def read_ranges(url: str, version: Version | None, ranges: list[tuple[int, int]]) -> list[bytes]:
    """The bytes of each range, by concurrent requests. The file is checked after the last."""
    with _RemoteFile(url, version) as file:
        return file.fetch_each(ranges)


def allows_concurrency(url: str) -> bool:
    """Whether several threads may read from the URL's file system at once."""
    with contextlib.suppress(InvalidArgumentError, NotFoundError):  # Reading will report these.
        return _request(url, "opened", lambda found: found.is_thread_safe)
    return False


def create(url: str) -> BinaryIO:
    stream: BinaryIO = _request(url, "created", lambda found: found.create())
    return stream


class _RemoteFolders(patterns.FolderTree):
    """The folders of one bucket or host, each listed once."""

    def __init__(self, url: str):
        parts = URL.match(url)
        assert parts is not None
        self._root, self._query = parts["root"], parts["query"]
        self.start: str = parts["path"] or "/"
        """The path in `url`."""
        self._listed: dict[str, dict[str, bool]] = {}
        self.files: set[str] = set()

    def url(self, path: str) -> str:
        return f"{self._root}{path}{self._query}"

    def entries(self, folder: str) -> dict[str, bool]:
        folder = self.paths.join(folder, "")
        if folder not in self._listed:
            entries: dict[str, bool] = {}
            with contextlib.suppress(NotFoundError):
                entries = _request(self.url(folder), "listed", lambda found: found.entries())
            self.files |= {folder + name for name, is_folder in entries.items() if not is_folder}
            self._listed[folder] = entries
        return self._listed[folder]


class _RemoteFile(io.RawIOBase):
    """Reads by range requests. The lookahead doubles while reads are sequential."""

    def __init__(self, url: str, version: Version | None):
        self.name, self._url = without_secrets(url), url
        self._resource: Resource | None = None
        self._is_checked = True
        self._position = self._start = 0
        self._window = b"" if version is None else version.head
        self.stamp = self._stamp_now() if version is None else version.stamp

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stamp.size)[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        end, size = self._start + len(self._window), self.stamp.size
        if self._position < size and not self._start <= self._position < end:
            ahead = max(2 * len(self._window), _FIRST_WINDOW) if self._position == end else 0
            stop = min(self._position + max(len(target), min(ahead, _MAX_WINDOW)), size)
            self._window = self.fetch(self._position, stop)
            self._start = 0 if len(self._window) == size else self._position
        piece = memoryview(self._window)[self._position - self._start :][: len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def fetch(self, start: int, stop: int) -> bytes:
        """The bytes of a range or, from a server that knows no ranges, those of the whole file."""
        if start == stop:
            return b""

        with self._checked():
            return self._fetched(start, stop)

    def fetch_each(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        runs = _nearby(ranges)
        spans = [(run[0][0], run[-1][1]) for run in runs]
        pieces: dict[int, list[bytes]] = {}
        failed: dict[int, RangeResponse | Exception] = {}

        def keep(number: int, data: bytes, first: int) -> None:
            pieces[number] = [data[start - first : stop - first] for start, stop in runs[number]]

        def fetch(number: int) -> None:
            start, stop = spans[number]
            if stop > max(start, len(self._window)):
                data = self._fetched(start, stop, failed.get(number))
                if len(data) < self.stamp.size:
                    return keep(number, data, start)
                self._window = data
            return keep(number, self._window, 0)

        def receive(after_first: int, outcome: RangeResponse | Exception) -> bool:
            start, stop = spans[number := after_first + 1]
            if isinstance(outcome, Exception) or len(outcome.data) != stop - start:
                failed[number] = outcome
                return False
            keep(number, self._data_of(outcome), start)
            return True

        with self._checked():
            if runs:  # The first goes alone, since a server that knows no ranges sends all it has.
                fetch(0)
            if runs[1:] and len(self._window) < self.stamp.size and self._located().is_thread_safe:
                self._located().try_each(spans[1:], self.stamp, allowed_requests(), receive)
                concurrently(fetch, [x for x in range(len(runs)) if x not in pieces])
            else:
                for number in range(1, len(runs)):
                    fetch(number)
        return [piece for number in range(len(runs)) for piece in pieces[number]]

    def check(self) -> None:
        """Raises unless all that has been fetched is from the version that was opened."""
        if self._is_checked:
            return
        with contextlib.suppress(NotFoundError):
            self._is_checked = self._stamp_now() == self.stamp
        if not self._is_checked:
            raise changed(self._url)

    def close(self) -> None:
        super().close()
        if self._resource is not None:
            self._resource.close()

    def _fetched(
        self, start: int, stop: int, attempted: RangeResponse | Exception | None = None
    ) -> bytes:
        """`attempted` is the outcome of a first attempt, if one has been made."""
        outcomes = [] if attempted is None else [attempted]

        def read() -> RangeResponse:
            response = outcomes.pop() if outcomes else self._located().read(start, stop, self.stamp)
            if isinstance(response, Exception):
                raise response
            if len(response.data) not in (stop - start, self.stamp.size):
                raise OSError(f"{len(response.data)} bytes came")
            return response

        return self._data_of(_retried(self._url, f"read from byte {start} to {stop}", read))

    def _data_of(self, response: RangeResponse) -> bytes:
        if not response.is_confirmed:
            self._is_checked = False
        return response.data

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        """Raises `DataLossError` if the requests within fail, or may be of another version."""
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError):
                self._is_checked = False
                self.check()  # A file that has been replaced or removed fails in many ways.
            raise DataLossError(str(error)) from None
        self.check()

    def _stamp_now(self) -> Stamp:
        return _retried(self._url, "opened", lambda: self._located().stamp())

    def _located(self) -> Resource:
        self._resource = self._resource or locate(self._url)
        return self._resource


def _nearby(ranges: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """The ranges in their order, in runs that are cheaper to fetch as one."""
    runs: list[list[tuple[int, int]]] = []
    for start, stop in ranges:
        if (
            runs
            and 0 <= start - runs[-1][-1][1] <= _MAX_GAP
            and stop - runs[-1][0][0] <= _MAX_JOINED
        ):
            runs[-1].append((start, stop))
        else:
            runs.append([(start, stop)])
    return runs


def _request(url: str, done: str, request: Callable[[Resource], T]) -> T:
    def once() -> T:
        with contextlib.closing(locate(url)) as resource:
            return request(resource)

    return _retried(url, done, once)


def _retried(url: str, done: str, request: Callable[[], T]) -> T:
    """Run the request with retries. `done` completes the message "... can't be", as "opened" does.

    The error has no chained cause, since a client's own errors hold the URL with its secrets.
    """
    what, pause = f"{without_secrets(url)} can't be {done}", 0.0
    for attempt in range(1, ATTEMPTS + 1):
        _wait(pause)
        try:
            return request()
        except Exception as error:  # Each file system raises its own classes.
            problem = _problem(error, url, what)
            asked = _retry_after(error)
        if not isinstance(problem, UnavailableError):
            break
        pause = min(max(asked, FIRST_PAUSE * (2**attempt - 1)), MAX_PAUSE)
    raise problem


def _problem(error: Exception, url: str, what: str) -> Error:
    if isinstance(error, FileNotFoundError):
        return NotFoundError(f"The file {without_secrets(url)} does not exist.")
    if isinstance(error, InvalidArgumentError):
        return InvalidArgumentError(str(error))
    if isinstance(status := getattr(error, "status", None), int):
        cause = redacted(f"HTTP {status} {getattr(error, 'message', '')}".strip(), url)
        if 400 <= status < 500 and status not in _WORTH_RETRYING:
            cure = " Check the credentials, and whether they have expired." * (status in (401, 403))
            return RefusedError(f"{what}: the server answered {cause}.{cure}")
    else:
        cause = redacted(f"{type(error).__name__}: {error}", url)
    return UnavailableError(f"{what}, after {ATTEMPTS} attempts: {cause}")


def _retry_after(error: Exception) -> float:
    """The seconds to wait by the `Retry-After` header, which holds a number or a date."""
    import email.utils  # Slow to import, and local files don't need it.

    value = (getattr(error, "headers", None) or {}).get("Retry-After", "0").strip()
    with contextlib.suppress(ValueError):
        if value.isdecimal():
            return int(value)
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _wait(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    check_cancelled()
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        check_cancelled()
