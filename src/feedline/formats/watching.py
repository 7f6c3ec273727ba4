"""Finds out which files a pass depends on."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from feedline.core.errors import is_own_file
from feedline.formats.locations import File, observers, version_of
from feedline.tracing.bytecode import is_installed

_SYSTEM = ("/dev/", "/proc/", "/sys/")
_WRITING = os.O_WRONLY | os.O_CREAT


class Watcher:
    """Its inputs are the files that feedline or Python reads, and those that the pipeline names.

    Names count because code in C opens files unseen. A file that the pass writes is no input.
    """

    def __init__(self, strings: Iterable[str]):
        _install_hook()
        self._read: dict[str, str] = {}
        self._written: set[str] = set()
        named = (File(name).absolute() for name in strings if os.path.isfile(name))
        self._named = {file.name: version_of(file) for file in named}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Here, and on the threads that feedline starts from here."""
        token = observers.set((*observers.get(), self._observe))
        try:
            yield
        finally:
            observers.reset(token)

    def inputs(self) -> dict[str, str]:
        """The version that each had when it was first seen, by name."""
        inputs = self._named | self._read
        return {name: version for name, version in inputs.items() if name not in self._written}

    def _observe(self, file: File, writes: bool) -> None:
        if writes:
            self._written.add(file.absolute().name)
        elif (name := file.absolute().name) not in self._read:
            token = observers.set(())
            try:
                self._read[name] = version_of(file)
            finally:
                observers.reset(token)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir") or not observers.get():
        return
    target = arguments[0] or "."
    importing = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    if importing or not isinstance(target, str | bytes | os.PathLike):
        return
    name = os.path.abspath(os.fsdecode(target))
    if not (name.startswith(_SYSTEM) or is_own_file(name) or is_installed(name)):
        File(name).note(writes=event == "open" and bool(arguments[2] & _WRITING))
