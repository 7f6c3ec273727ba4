"""Detects a file that changes during a pass, or between saving and restoring."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from feedline.base.errors import CheckpointError, DataLossError
from feedline.base.redaction import without_secrets

MAX_SAVED = 24
"""How many files a state has marks for: the latest, since a restore reads those again."""
_MAX_REMEMBERED = 1024

FileReadKey = tuple[str, tuple[int, ...]]
"""A file's name and its cursor's `Context.path`, so that each round of a `repeat` starts afresh."""


class OpenedFiles:
    """Holds a pass, and any pass restored from its state, to one version of each file.

    A mark is a short hash of a `FileReadKey`, plus one of the size and some sampled bytes. Marks
    omit timestamps, so files may be copied. There is no lock, since a signal handler may save.
    """

    def __init__(self, saved_marks: Iterable[str] = (), digests: dict[str, str] | None = None):
        self.sizes: dict[str, int] = {}
        """The size that each file had when the pass first opened it."""
        self.digests = digests
        """The digest of each list of file names in the pipeline, cached by the first save."""
        self.capacity = MAX_SAVED
        """How many marks a state has. Lanes raise it, since each has a file open."""
        self._saved = list(saved_marks)
        self._contents: OrderedDict[FileReadKey, tuple[int, int]] = OrderedDict()

    def add(self, reading: FileReadKey, size: int, sample: int) -> None:
        """Record an opened file. Raises if this pass or its saved state saw another version."""
        name, content = reading[0], (size, sample)
        if self.expects(reading) and _mark(reading, content) not in self._saved:
            raise changed_since_saved(name)
        if self._contents.setdefault(reading, content) != content:
            raise DataLossError(changed_while_read(name))
        self.sizes.setdefault(name, size)
        if len(self._contents) > max(_MAX_REMEMBERED, self.capacity):
            self._contents.popitem(last=False)

    def expects(self, reading: FileReadKey) -> bool:
        """Whether the state that this pass was restored from has a mark for the reading."""
        key = _key(reading) if self._saved else ""
        return any(mark.startswith(key) for mark in self._saved)

    def marks(self) -> list[str]:
        latest = list(self._contents.items())[-self.capacity :]
        marks = dict.fromkeys([*self._saved, *(_mark(*entry) for entry in latest)])
        return list(marks)[-self.capacity :]

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenedFiles, (self._saved,)


def changed_while_read(name: str) -> str:
    return (
        f"{without_secrets(name)} has changed since it was opened or indexed. Leave a file as it "
        "is while a pass reads it, and build the dataset again to read the new one."
    )


def changed_since_saved(name: str) -> CheckpointError:
    return CheckpointError(
        f"The state is from other files: {without_secrets(name)} has changed since the saved pass "
        "opened it. Put the old file back, or start a new pass."
    )


def _key(reading: FileReadKey) -> str:
    return _hashed((without_secrets(reading[0]), *map(int, reading[1])), 5)


def _mark(reading: FileReadKey, content: tuple[int, int]) -> str:
    return _key(reading) + _hashed(content, 3)


def _hashed(value: tuple[Any, ...], length: int) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=length).hexdigest()
