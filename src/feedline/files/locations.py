"""Files by path or by URL: finding them, opening them, and telling when they have changed."""

from __future__ import annotations

import contextlib
import contextvars
import glob
import itertools
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

from feedline.base.errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from feedline.base.redaction import redacted, without_secrets
from feedline.data.elements import Array
from feedline.engine.context import Context
from feedline.engine.opened_files import FileReadKey
from feedline.files import local, remote
from feedline.files.concurrency import concurrently
from feedline.files.folders import is_marker, of_one_format
from feedline.files.versions import Stamp, Version, changed

_NUMBERED = re.compile(r"\{(\d+)\.\.(\d+)\}")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")

T = TypeVar("T")
R = TypeVar("R")

observers: contextvars.ContextVar[tuple[Callable[[File, bool], None], ...]] = (
    contextvars.ContextVar("observers", default=())
)
"""Callbacks that get each file that is opened or looked for, and whether it is to be written."""


@dataclass(frozen=True)
class File:
    name: str
    version: Version | None = field(default=None, compare=False)
    """Once the file is `identified`, reading any other version of it is a `DataLossError`."""
    span: range | None = field(default=None, compare=False)
    """A lane reads the records that start within these bytes, and counts lines from the first."""

    @classmethod
    def of(cls, name: Any) -> File:
        if not isinstance(name, str | bytes | os.PathLike):
            shown = redacted(repr(name))
            raise InvalidTypeError(f"Expected the name of a file, but got {shown:.80}.")
        # A plain `str`: given NumPy's subclass, `os.scandir` lists names as bytes.
        name = str.__str__(os.fsdecode(name))
        if name.startswith("file://"):
            from urllib.request import url2pathname  # It brings in an HTTP client.

            return cls(url2pathname(urllib.parse.urlsplit(name).path))
        return cls(os.path.expanduser(name))

    @property
    def is_remote(self) -> bool:
        return remote.is_url(self.name)

    @property
    def base_name(self) -> str:
        return os.path.basename(str(self))

    @property
    def is_local_folder(self) -> bool:
        return not self.is_remote and os.path.isdir(self.name)

    def absolute(self) -> File:
        return self if self.is_remote else File(os.path.abspath(self.name))

    def identified(self) -> File:
        """This file, pinned to its present version. A URL's first bytes are kept with it."""
        self.note()
        with self._found():
            if self.is_remote:
                return File(self.name, remote.identify(self.name))
            return File(self.name, local.identify(self.name))

    def open(self) -> BinaryIO:
        """Open for reading. Each read checks that the file has not changed."""
        self.note()
        with self._found():
            if self.is_remote:
                return remote.open_file(self.name, self.version)
            return local.open_file(self.name, self.version, reads_all=self.span is None)

    def read(self) -> bytes:
        """All of the file's bytes."""
        if self.is_remote:
            with self.open() as file:
                return file.read()
        self.note()
        with self._found():
            return local.read_all(self.name, self.version)

    def between(self, start: int, stop: int) -> File:
        return File(self.name, self.version, range(start, stop))

    @property
    def stop(self) -> int:
        """Records that start here or later are another lane's."""
        return sys.maxsize if self.span is None else self.span.stop

    def reading(self, context: Context) -> FileReadKey:
        return self.absolute().name, context.path

    def record(self, context: Context) -> None:
        """Tell the pass which version it reads. Raises if the pass has seen another version."""
        if self.version is not None:
            context.files.add(self.reading(context), self.version.stamp.size, self.version.sample)

    def size_of(self, opened: BinaryIO) -> int:
        """The size of a stream from `open`, which must be at position 0."""
        if not self.is_remote:
            return os.fstat(opened.fileno()).st_size
        size = opened.seek(0, os.SEEK_END)
        opened.seek(0)
        return size

    def read_ranges(self, starts: Array, stops: Array) -> bytes:
        """Read several ranges of bytes, and concatenate them."""
        self.note()
        ranges = list(zip(starts.tolist(), stops.tolist(), strict=True))
        with self._found():
            if self.is_remote:
                parts = remote.read_ranges(self.name, self.version, ranges)
            else:
                with local.checked_once(self.name, self.version) as file:
                    parts = []
                    for start, stop in ranges:
                        file.seek(start)
                        parts.append(file.read(stop - start))
        if len(data := b"".join(parts)) < (stops - starts).sum():
            raise changed(self.name)
        return data

    def create(self) -> BinaryIO:
        return remote.create(self.name) if self.is_remote else open(self.name, "wb")

    def stamp(self) -> Stamp:
        """The stamp of the pinned version, or else of the file as it is now."""
        if self.version is not None:
            return self.version.stamp
        with self._found():
            return (remote.describe if self.is_remote else local.describe)(self.name)

    def matches(self) -> list[File]:
        """What the name matches as a pattern, sorted. A name that exists is no pattern."""
        if not self.is_remote and os.path.exists(self.name):
            return [self]
        if numbered := _NUMBERED.search(self.name):
            return self._numbered(numbered)
        path = self.name.partition("?")[0] if self.is_remote else self.name
        if alternatives := _ALTERNATIVES.search(path):
            return self._alternatives(alternatives)
        return list(map(File, (remote.matches if self.is_remote else local.matches)(self.name)))

    def data_files(self, wanted: str | None) -> list[File]:
        """The files that a reader of the `wanted` format finds in this file, pattern or folder."""
        if not self.is_local_folder:
            if (matches := self.matches()) == [self]:
                return matches
            # Braces alone name each path, so a folder among those is meant to be read.
            if matches and not self._has_wildcards:
                return [x for match in matches for x in match._or_contents(wanted)]
            if matches or not self.is_remote or self._has_wildcards:
                return [x for x in matches if not (x.is_local_folder or is_marker(x.base_name))]
        files = list(map(File, (remote if self.is_remote else local).files_below(self.name)))
        kept = of_one_format(str(self), [file.base_name for file in files], wanted)
        return list(itertools.compress(files, kept))

    def note(self, *, writes: bool = False) -> None:
        """Tell the `observers` that the pass uses this file."""
        for observe in observers.get():
            observe(self, writes)

    def __str__(self) -> str:
        start = f" from byte {self.span.start}" if self.span and self.span.start else ""
        return without_secrets(self.name) + start

    def __repr__(self) -> str:
        return f"File({str(self)!r})"

    @property
    def _has_wildcards(self) -> bool:
        return glob.has_magic(str(self))

    def _or_contents(self, wanted: str | None) -> list[File]:
        return find_files(self.name, wanted) if self.is_local_folder else [self]

    def _alternatives(self, braces: re.Match[str]) -> list[File]:
        """The files of `{train,test}.csv`, where each has to be there, or of `*.{csv,tsv}`."""
        before, after = self.name[: braces.start()], self.name[braces.end() :]
        names = [before + word + after for word in braces[1].split(",")]
        if File(before)._has_wildcards:
            found = {file for name in names for file in File(name).matches()}
            return sorted(found, key=lambda file: file.name)
        return list(dict.fromkeys(find_files(names, folders=True)))

    def _numbered(self, numbered: re.Match[str]) -> list[File]:
        """The files of a name such as `shard-{00..15}.tar`. Each has to be there."""
        (first, last), (start, stop) = numbered.groups(), numbered.span()
        numbers = (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
        names = (self.name[:start] + number + self.name[stop:] for number in numbers)
        return find_files(names, folders=True)

    @contextlib.contextmanager
    def _found(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            error.filename = str(self)  # The error stays chained, and a mistyped URL has secrets.
            raise NotFoundError(f"The file {self} does not exist.") from None
        except IsADirectoryError:
            raise InvalidArgumentError(
                f"Expected a file, but {self} is a folder. Pass it to the reader itself, or in a "
                "list, and not in a dataset of paths."
            ) from None


def find_files(filenames: Any, wanted: str | None = None, *, folders: bool = False) -> list[File]:
    """The files that paths, URLs, patterns or folders name. Raises if one of them gives none.

    A folder gives its files of the `wanted` format. With `folders`, every match is given as it is,
    even a folder or a marker.
    """
    single = isinstance(filenames, str | bytes) or not isinstance(filenames, Iterable)
    found: list[File] = []
    for pattern in map(File.of, [filenames] if single else filenames):
        pattern.note()
        if not (files := pattern.matches() if folders else pattern.data_files(wanted)):
            if pattern.is_local_folder:
                raise NotFoundError(f"The folder {pattern} holds no data files.")
            within = "" if pattern == pattern.absolute() else f" in {os.getcwd()}"
            raise NotFoundError(f"No file is named, or matches, {str(pattern)!r}{within}.")
        found += files
    if not found:
        raise InvalidArgumentError("Expected at least one file, but got none.")
    return found


def for_files(request: Callable[[T], R], items: Sequence[T], files: Sequence[File]) -> list[R]:
    """Call `request` on each item, concurrently if all `files` are remote and allow that."""
    if len(files) > 1 and all(file.is_remote for file in files):
        examples = {file.name.partition("://")[0]: file.name for file in files}
        if all(map(remote.allows_concurrency, examples.values())):
            return concurrently(request, items)
    return list(map(request, items))
