"""Makes single requests to a URL, through Arrow's file system for the scheme or else fsspec's."""

import functools
import os
import posixpath
import re
import threading
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from feedline.base.cancellation import check_cancelled
from feedline.base.errors import InvalidArgumentError
from feedline.base.redaction import redacted, without_secrets
from feedline.files.hub import HubPath
from feedline.files.versions import SAMPLE_BYTES, Stamp, sample_of
from feedline.runtime.threads import POLL_SECONDS

URL = re.compile(
    r"(?P<root>(?P<scheme>(?:\w+::)*[a-z][\w+.-]+)://[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.S
)
"""The scheme includes any of fsspec's layers, as in `simplecache::https`."""
_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "created", "updated")


class RangeResponse(NamedTuple):
    data: bytes
    is_confirmed: bool = False
    """Whether the response's own headers prove that it is from the expected version."""


Receiver = Callable[[int, RangeResponse | Exception], bool]
"""Takes a range's number and its outcome, and says whether that was a success."""


class Resource(ABC):
    """The file or folder at a URL. If there is none, its methods raise `FileNotFoundError`."""

    def __init__(self, files: Any, path: str):
        self._files, self._path = files, path

    @property
    def is_thread_safe(self) -> bool:
        """Whether threads may `read` at once, after a first read has returned."""
        return True

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def stamp(self) -> Stamp:
        """The file's present size and version, bypassing any cache."""

    @abstractmethod
    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse: ...

    def try_each(  # noqa: B027 (most clients need a thread for each request)
        self, ranges: Sequence[tuple[int, int]], stamp: Stamp, width: int, receive: Receiver
    ) -> None:
        """Ask for ranges, `width` at a time, if that needs no threads. Stops after a failure."""

    @abstractmethod
    def entries(self) -> dict[str, bool]:
        """The names in the folder, and whether each is a folder itself."""

    @abstractmethod
    def create(self) -> Any: ...

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Free what reading has opened."""


def locate(url: str, *, through_fsspec: bool = False) -> Resource:
    import fsspec  # Slow to import, and local files don't need it.

    parts, shown = URL.match(url), without_secrets(url)
    assert parts is not None
    try:
        if not shown.startswith(without_secrets(parts["root"])):
            raise ValueError("its password has a / or a ?. Write those as %2F and %3F.")
        if "::" in parts["scheme"]:
            origin = locate(url[parts["scheme"].rindex("::") + 2 :], through_fsspec=True)
            files, path = fsspec.core.url_to_fs(url)
            cache = _caches.setdefault((parts["root"], os.getpid()), _Cache(files))
            return _CachedResource(cache, path, origin)
        if parts["scheme"] == "hf" and parts["root"] != "hf://buckets":
            return _HubResource(HubPath(url), url)
        if through_fsspec or parts["scheme"] not in _ARROW_SCHEMES:
            kind = _HttpResource if parts["scheme"] in ("http", "https") else _FsspecResource
            return kind(*fsspec.core.url_to_fs(url))
        files, root = _arrow_file_system(f"{parts['root']}/{parts['query']}", os.getpid())
        return _ArrowResource(files, root.rstrip("/") + parts["path"])
    except (ImportError, ValueError) as error:
        reason = redacted(str(error), url)
    raise InvalidArgumentError(f"{shown} can't be opened: {reason}")  # Unchained, to hide secrets.


@functools.lru_cache(32)
def _arrow_file_system(url: str, process: int) -> Any:
    """Cached, since making a client may take a request, and per process, since forks break it."""
    import pyarrow.fs

    return pyarrow.fs.FileSystem.from_uri(url)


class _ArrowResource(Resource):
    _file: Any = None

    def is_file(self) -> bool:
        return bool(self._files.get_file_info(self._path).is_file)

    def stamp(self) -> Stamp:
        """Uses the ETag if there is one, since S3's times count only whole seconds."""
        self.close()
        details = {key.lower(): value for key, value in self._opened().metadata().items()}
        tag = details.get("etag", b"").decode() or self._files.get_file_info(self._path).mtime_ns
        return Stamp(self._opened().size(), str(tag))

    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        return RangeResponse(self._opened().read_at(stop - start, start))

    def entries(self) -> dict[str, bool]:
        from pyarrow.fs import FileSelector, FileType

        found = self._files.get_file_info(FileSelector(self._path.rstrip("/")))
        return {entry.base_name: entry.type == FileType.Directory for entry in found}

    def create(self) -> Any:
        return self._files.open_output_stream(self._path, compression=None)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _opened(self) -> Any:
        if self._file is None:
            self._file = self._files.open_input_file(self._path)
        return self._file


class _FsspecResource(Resource):
    @property
    def is_thread_safe(self) -> bool:
        """True of asynchronous file systems. The others, such as FTP's, may have one connection."""
        return bool(self._files.async_impl)

    def is_file(self) -> bool:
        return bool(self._details()["type"] == "file")

    def stamp(self) -> Stamp:
        return self._stamp_from(self._details())

    def _stamp_from(self, details: Any) -> Stamp:
        if details.get("size") is None:
            raise InvalidArgumentError(
                f"The server does not say how long {without_secrets(self._path)} is. Download it."
            )
        version = " ".join(str(details[key]) for key in _VERSION_KEYS if key in details)
        return Stamp(details["size"], version)

    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        return RangeResponse(self._files.cat_file(self._path, start=start, end=stop))

    def entries(self) -> dict[str, bool]:
        self._files.invalidate_cache(self._path)
        found = {x["name"].rstrip("/"): x["type"] for x in self._files.ls(self._path, detail=True)}
        found.pop(self._path.rstrip("/"), None)  # A file, or a folder's marker, lists itself.
        return {posixpath.basename(name): kind == "directory" for name, kind in found.items()}

    def create(self) -> Any:
        return self._files.open(self._path, "wb")

    def _details(self) -> Any:
        self._files.invalidate_cache(self._path)
        return self._files.info(self._path)


class _Cache:
    """One of fsspec's caches, for all threads. fsspec would give each its own folder."""

    def __init__(self, files: Any):
        self.files = files
        self._downloads: dict[str, threading.Lock] = {}

    def open(self, path: str) -> Any:
        with self._downloads.setdefault(path, threading.Lock()):
            return self.files.open(path, "rb")


_caches: dict[tuple[str, int], _Cache] = {}
"""The caches, by the URL's root and the process id."""


class _CachedResource(_FsspecResource):
    """A file behind one of fsspec's caches. It is the cached copy that is measured and read."""

    def __init__(self, cache: _Cache, path: str, origin: Resource):
        super().__init__(cache.files, path)
        self._cache, self._origin = cache, origin

    def is_file(self) -> bool:
        return self._origin.is_file()

    def stamp(self) -> Stamp:
        with self._cache.open(self._path) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            return Stamp(size, str(sample_of(file.read(SAMPLE_BYTES))))

    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        with self._cache.open(self._path) as file:
            file.seek(start)
            return RangeResponse(file.read(stop - start), is_confirmed=True)

    def entries(self) -> dict[str, bool]:
        return self._origin.entries()


class _HubResource(Resource):
    _files: HubPath

    def is_file(self) -> bool:
        return bool(self.stamp())  # To the Hub, a folder is a file that is missing.

    def stamp(self) -> Stamp:
        return self._files.stamp()

    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        data, version = self._files.read(start, stop)
        return RangeResponse(data, version == stamp.version)

    def entries(self) -> dict[str, bool]:
        return self._files.entries()

    def create(self) -> Any:
        import fsspec

        return fsspec.filesystem("hf").open(self._path, "wb")


class _HttpResource(_FsspecResource):
    """Uses the coroutines of fsspec's file system, since those can be cancelled."""

    _whole: tuple[Stamp, bytes] | None = None
    """The file, if it had to be fetched to learn its size."""

    def is_file(self) -> bool:
        """A folder answers with a page of links, at an address that ends in a slash."""
        details = self._details()
        address = str(details.get("url", self._path)).partition("?")[0]
        return not (address.endswith("/") and details.get("mimetype") == "text/html")

    def stamp(self) -> Stamp:
        if (details := self._details()).get("size") is not None:
            return self._stamp_from(details)
        data = self._wait(self._files._cat_file(self._path))
        self._whole = Stamp(len(data), str(zlib.crc32(data))), data
        return self._whole[0]

    def read(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        if self._whole is not None and self._whole[0] == stamp:
            return RangeResponse(self._whole[1], is_confirmed=True)
        return self._wait(self._get(start, stop, stamp))  # type: ignore[no-any-return]

    def try_each(
        self, ranges: Sequence[tuple[int, int]], stamp: Stamp, width: int, receive: Receiver
    ) -> None:
        """Avoids fsspec's `cat_ranges`, which drops the headers that prove a file's version."""
        import asyncio  # Slow to import, and local files don't need it.

        waiting = deque(enumerate(ranges))

        async def work() -> None:
            while waiting:
                number, (start, stop) = waiting.popleft()
                try:
                    is_sound = receive(number, await self._get(start, stop, stamp))
                except Exception as error:
                    is_sound = receive(number, error)
                if not is_sound:
                    waiting.clear()

        async def all_work() -> None:
            await asyncio.gather(*(work() for _ in range(min(width, len(ranges)))))

        self._wait(all_work())

    def entries(self) -> dict[str, bool]:
        links = self._wait(self._files._ls(self._path, detail=False))
        names = (link.removeprefix(self._path.rstrip("/") + "/") for link in links)
        return {x.rstrip("/"): x.endswith("/") for x in names if re.fullmatch(r"[^/?#]+/?", x)}

    def _details(self) -> Any:
        try:
            return self._wait(self._files._info(self._path))
        except FileNotFoundError as error:  # fsspec reports every failure as a missing file.
            if getattr(error.__cause__, "status", None) in (404, 410):
                raise
            raise error.__cause__ or error from None

    async def _get(self, start: int, stop: int, stamp: Stamp) -> RangeResponse:
        options = dict(self._files.kwargs)
        ranged = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **ranged}
        session = await self._files.set_session()
        async with session.get(self._files.encode_url(self._path), **options) as response:
            response.raise_for_status()
            data, headers = await response.read(), response.headers
        place = headers.get("Content-Range", f"bytes 0-{len(data) - 1}/{len(data)}")
        if response.status == 206 and not place.startswith(f"bytes {start}-"):
            raise OSError(f"the server sent {place}")
        version = " ".join(headers[key] for key in ("ETag", "Last-Modified") if key in headers)
        found = place.rpartition("/")[2], version
        return RangeResponse(data, found == (str(stamp.size), stamp.version))

    def _wait(self, request: Coroutine[Any, Any, Any]) -> Any:
        import asyncio  # Slow to import, and local files don't need these.
        import concurrent.futures

        future = asyncio.run_coroutine_threadsafe(request, self._files.loop)
        try:
            while not concurrent.futures.wait([future], POLL_SECONDS).done:
                check_cancelled()
            return future.result()
        finally:
            future.cancel()
