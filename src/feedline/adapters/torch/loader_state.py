"""Values that a process shares with the workers of its `DataLoader`s.

A loader tells a dataset nothing of epochs, and may start new workers for each. So the workers count
epochs themselves, in small files. Each training process has separate files, because ranks that were
given copies of one dataset must not advance each other's epochs.

`to_torch` swaps the cell that holds each stage's seed and counter for one of these values. The
first worker to arrive starts a pass, and the others join it.
"""

import contextlib
import json
import multiprocessing
import multiprocessing.util
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

import filelock
from torch.utils.data import get_worker_info

from feedline.engine.seeds import Cell


class LoaderSharedState:
    """A temporary folder, created by the first worker and removed when this object is collected."""

    def __init__(self) -> None:
        self._root = Path(tempfile.gettempdir(), f"feedline-{uuid.uuid4().hex}")
        # Unlike `weakref.finalize`, it does nothing in a forked child.
        multiprocessing.util.Finalize(self, shutil.rmtree, (self._root, True), exitpriority=0)

    def path(self, name: str) -> Path:
        parent = get_worker_info() and multiprocessing.parent_process()
        return self._root / f"{parent.pid if parent else os.getpid()}-{name}"

    def exists(self) -> bool:
        return self._root.exists()

    def read(self, name: str, default: Any = None) -> Any:
        with contextlib.suppress(FileNotFoundError):
            return json.loads(self.path(name).read_text())
        return default

    def write(self, name: str, value: Any) -> None:
        self._root.mkdir(0o700, exist_ok=True)
        (draft := self.path(f"{os.getpid()}.draft")).write_text(json.dumps(value))
        draft.replace(self.path(name))

    def lock(self) -> filelock.BaseFileLock:
        self._root.mkdir(0o700, exist_ok=True)
        return filelock.FileLock(self.path("lock"), poll_interval=0.002)


class SharedCell(Cell):
    """A `Cell` for a JSON value, kept in memory until a worker moves it to a shared file."""

    def __init__(self, value: Any, shared: LoaderSharedState, name: str | None = None):
        self._value, self._shared, self._name = value, shared, name or uuid.uuid4().hex

    @property
    def value(self) -> Any:
        self._value = self._shared.read(self._name, self._value)
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._value = value
        if get_worker_info() or self._shared.path(self._name).exists():
            self._shared.write(self._name, value)

    def post(self) -> None:
        """Create the shared file, so that this worker sees the training process's later changes."""
        if not self._shared.path(self._name).exists():
            self._shared.write(self._name, self._value)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return Cell, (self.value,)
        return SharedCell, (self.value, self._shared, self._name)
