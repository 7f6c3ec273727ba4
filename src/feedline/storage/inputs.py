"""Finds out which files a pass depends on, and whether they have changed since.

The inputs are the files that feedline or Python opens during the pass, and the files that the
pipeline names. If code may open files unseen, all files in the folders that it names count too.
"""

import contextlib
import functools
import hashlib
import os
import stat
import string
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from feedline.base.errors import is_own_file
from feedline.engine.node import Node
from feedline.files.file_list import FileList
from feedline.files.locations import File, observers
from feedline.fingerprint.value_hasher import Dependencies, unsigned
from feedline.formats.reader import Reader
from feedline.kernels.folders import cache_folder
from feedline.storage.folder import is_stored_data
from feedline.storage.masking import SecretMasks
from feedline.tracing.inspection.bytecode import is_installed

_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
"""Opening a file with one of these flags gives no access to its earlier contents."""

_READERS_OF_SOURCE = ("importlib", "_frozen_importlib", "linecache", "tokenize", "numba")


class InputWatcher:
    """Records the files used inside its `with` blocks, and on feedline's threads started there."""

    def __init__(self, dependencies: Dependencies):
        _install_hook()
        self.unkeyable: list[str] = []
        """Describes an input whose changes a later pass could not detect, if there is one."""
        self._dependencies, self._masks = dependencies, SecretMasks(dependencies)
        with unwatched():
            self._named = _named_files(dependencies)
            self._own_cache = os.path.join(cache_folder(""), "")
            """Where feedline keeps kernels and indexes, which change no element."""
        self._read: dict[str, str] = {}
        self._written: set[str] = set()

    def __enter__(self) -> None:
        self._token = observers.set((*observers.get(), self))

    def __exit__(self, *_: object) -> None:
        observers.reset(self._token)

    def __call__(self, file: File, writes: bool) -> None:
        """Record a file. A relative name stays relative, as it depends on the working folder."""
        if file.name.startswith(self._own_cache):
            return
        if writes:
            self._written.add(file.absolute().name)
        elif file.name not in self._read and not self._is_named(file):
            if file.is_remote and self._masks.hide(file.name) is None:
                self.unkeyable = [f"the URL {file}, whose credentials it works out as it runs"]
            with unwatched():
                self._read[file.name] = _version(file)

    def _is_named(self, file: File) -> bool:
        """A file that the pipeline names needs no entry of its own, and there may be millions."""
        return file.name in self._dependencies.strings and os.path.abspath(file.name) in self._named

    def description(self) -> dict[str, Any]:
        """For the manifest: the version that each input had when it was first seen."""
        written = {name for name in self._written if os.path.exists(name)}
        if self._dependencies.opens_unseen:  # A named file that has appeared since is an output.
            written |= _files_among(self._dependencies.literals) - self._named.keys()
        read = {
            name: version
            for name, version in self._read.items()
            if File(name).absolute().name not in self._written and self._masks.hide(name)
        }
        listed = {self._masks.hide(name): version for name, version in read.items()}
        outputs = sorted(filter(None, map(self._masks.hide, written)))
        named = _summary(self._named, written, self._masks.urls, read)
        return {"read": listed, "written": outputs, "named": named}


def changed_input(description: Mapping[str, Any], dependencies: Dependencies) -> str | None:
    """A phrase for an input that has changed since `description` was made, or `None`."""
    masks = SecretMasks(dependencies)
    read = {masks.reveal(name): version for name, version in description["read"].items()}
    with unwatched():
        for name, version in read.items():
            if _version(File(name)) != version:
                return str(File(name))
        written = set(map(masks.reveal, description["written"]))
        if _summary(_named_files(dependencies), written, masks.urls, read) != description["named"]:
            return "a file that the pipeline names"
    # A store that is being filled from this one depends on the same files.
    for name in read if observers.get() else ():
        File(name).note()
    return None


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    token = observers.set(())
    try:
        yield
    finally:
        observers.reset(token)


def note_urls(plan: Node) -> None:
    """Notes the listed URLs that a pass may not reach, or may open only in another process."""
    has_processes = any(node.is_remote for node in plan.walk())
    for node in plan.walk():
        lists = node.inputs if has_processes or isinstance(node, Reader) else ()
        listed = (file for names in lists if isinstance(names, FileList) for file in names.files)
        for file in (*listed, *map(File, node.own_files)):
            if file.is_remote:
                file.note()


def _version(file: File) -> str:
    """A digest of the stamps of the files that the name matches, even if there are none."""
    try:
        matches = file.matches()
        if file.is_remote and not matches:  # It may be a folder.
            matches = file.data_files("text")
        stamps = [(match.base_name, *_stamp(match)) for match in matches]
    except FileNotFoundError:
        stamps = []
    except OSError:
        # An unreachable server counts as a change, so its version never matches.
        return os.urandom(8).hex() if file.is_remote else "unreadable"
    if file.name.endswith("-wal"):  # SQLite's readers leave an empty log behind, and touch it.
        stamps = [(name, size, written) for name, size, written, *_ in stamps if size]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]


def _stamp(file: File) -> tuple[Any, ...]:
    """Includes a local file's ctime, since `cp -p` and `tar` set the mtime back."""
    if file.is_remote:
        return file.stamp()
    status = os.stat(file.name)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _summary(
    named: Mapping[str, Any], written: set[str], urls: list[str], read: Mapping[str, str]
) -> str:
    """A digest of the named files. A URL that was never opened is data, signature and all."""
    files = sorted(entry for entry in named.items() if entry[0] not in written)
    data = sorted(url for url in urls if url not in read and unsigned(url) != url)
    return hashlib.sha256(ascii([files, data]).encode()).hexdigest()[:16]


def _named_files(dependencies: Dependencies) -> dict[str, Any]:
    """The stamp of each file that the pipeline names, by absolute path."""
    names = _files_among(dependencies.strings) | dependencies.mapped_files
    for folder in _folders_among(dependencies.literals) if dependencies.opens_unseen else ():
        for parent, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if not _is_no_input(name)]
            names.update(os.path.join(parent, name) for name in files if not _is_no_input(name))
    found = {}
    for name in names:
        with contextlib.suppress(OSError):
            found[name] = _stamp(File(name))
    return found


def _files_among(strings: Iterable[str]) -> set[str]:
    """The files that the strings name. A check of each one's prefix saves most system calls."""
    starts = {*os.listdir(), "", ".", "..", "~", *(f"{x}:" for x in string.ascii_letters)}
    paths = (x for x in strings if x.partition("/")[0].partition("\\")[0] in starts)
    files = filter(os.path.isfile, map(os.path.expanduser, paths))
    return {os.path.abspath(name) for name in files if not _is_system(name)}


def _folders_among(literals: set[str]) -> set[Path]:
    """The folders that the strings name or begin with, as `images/{}.png` does."""
    names = {os.path.expanduser(x) for x in literals if x.strip("./\\") and "://" not in x}
    starts = {x if os.path.exists(x) else os.path.dirname(x.partition("{")[0]) for x in names}
    folders = {Path(os.path.abspath(x)) for x in starts if x and os.path.isdir(x)}
    # A project's root holds code, logs and checkpoints, so only the parts that are named count.
    roots = {*Path.cwd().parents, Path.cwd(), Path.home()}
    parts = {root / x.strip("/") for root in folders & roots for x in names}
    folders |= set(filter(os.path.isdir, parts))
    return {x for x in folders - roots if not _is_system(f"{x}/") and not is_installed(str(x))}


def _is_no_input(name: str) -> bool:
    return name.startswith((".", "__pycache__")) or is_stored_data(name)


def _is_system(path: str) -> bool:
    """Whether a path is one of the kernel's, or a device such as `/dev/urandom`."""
    if path.startswith("/dev/"):
        with contextlib.suppress(OSError):
            return stat.S_ISCHR(os.stat(path).st_mode)
    return path.startswith(("/proc/", "/sys/"))


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and observers.get():
        _HANDLERS[event](sys._getframe(1), *arguments)


def _on_open(caller: FrameType, target: Any, _mode: Any = None, flags: int = 0) -> None:
    target = target or "."
    if not isinstance(target, str | bytes | os.PathLike):
        return
    path = os.path.abspath(name := os.fsdecode(target))
    if _is_system(path) or is_own_file(path) or is_installed(path) or "__pycache__" in path:
        return
    if not caller.f_globals.get("__name__", "").startswith(_READERS_OF_SOURCE):
        File(name).note(writes=bool(flags & _WRITING))


def _on_unpickling(caller: FrameType, module: str, _name: str) -> None:
    """A pickle names the user's classes and functions, and so brings in code that no key covers."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        _on_open(caller, file)


def _on_database(caller: FrameType, database: Any) -> None:
    name = os.fsdecode(database).removeprefix("file:").partition("?")[0]
    if _is_users_call(caller):
        for suffix in ("", "-wal"):
            _on_open(caller, name + suffix)


def _on_command(caller: FrameType, _program: Any, command: Any, *_: Any) -> None:
    given = [command] if isinstance(command, str | bytes | os.PathLike) else command
    words = list(map(os.fsdecode, given)) if _is_users_call(caller) else []
    for name in _files_among([*words, *" ".join(words).split()]):
        _on_open(caller, name)


def _on_network(caller: FrameType, _connection: Any, target: Any) -> None:
    if not isinstance(target, str) and _is_users_call(caller):  # A string names a local socket.
        for observer in observers.get():
            if isinstance(observer, InputWatcher):
                observer.unkeyable = ["the network"]


def _is_users_call(frame: FrameType | None) -> bool:
    """Whether the nearest caller outside the libraries is the user's code, and not feedline's."""
    while frame is not None and not is_own_file(frame.f_code.co_filename):
        if not is_installed(frame.f_code):
            return True
        frame = frame.f_back
    return False


_HANDLERS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir"), _on_open),
    **dict.fromkeys(("socket.connect", "http.client.send"), _on_network),
    "pickle.find_class": _on_unpickling,
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_command,
}
