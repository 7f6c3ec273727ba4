"""Hashes data and objects. Whatever a digest might not fully cover is recorded as unkeyable."""

import collections
import copyreg
import enum
import hashlib
import itertools
import marshal
import os
import pathlib
import re
import types
import urllib.parse
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.base.redaction import without_secrets
from feedline.fingerprint import libraries
from feedline.fingerprint.provenance import module_of, owner_of, package_of

ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), type(...)})
_CONTAINERS = frozenset({tuple, list, dict})
_HOLDERS = ("argparse", "builtins", "collections", "functools", "operator", "types")
"""The modules whose objects only hold what the user put in them."""
_MAX_NESTING = 8
_MAX_LITERALS = 100
_MAX_PATH = 4096
_STRIP_BYTES = 1 << 24
_SIGNATURE = re.compile(
    r"x-(amz|goog|oss)-(algorithm|credential|date|expires|security-token|signature|signedheaders)"
    r"|(access_|api_?)?token|api_?key|awsaccesskeyid|expires|googleaccessid|key-pair-id|policy"
    r"|sig(nature)?|s(e|ip|p|pr|r|rt|s|t|v)|sk(e|oid|s|t|tid|v)",
    re.IGNORECASE,
)
"""The options by which S3, Google's storage, CloudFront and Azure sign a URL."""


@dataclass
class Dependencies:
    """What a pipeline may depend on besides its digest: files, the environment, and the unknown."""

    strings: set[str] = field(default_factory=set)
    """The strings and paths that are short enough to name files."""
    literals: set[str] = field(default_factory=set)
    """The `strings` that are settings, and so are neither bulk data nor a library's own."""
    mapped_files: set[str] = field(default_factory=set)
    """The files of read-only memory maps, whose contents were not hashed."""
    environment: dict[str, str] = field(default_factory=dict)
    """The environment variables that the user's code reads, with their values."""
    opens_unseen: bool = False
    """Whether some code may open files without Python's `open`, or in another process."""
    unkeyable: list[str] = field(default_factory=list)
    """A phrase for each thing that the digest does not cover."""


class Hashed(NamedTuple):
    value: Any
    """The object is kept alive, so that no other object gets its address."""
    digest: bytes
    unkeyable: list[str]


def combined(tag: str, *parts: bytes) -> bytes:
    """The digest of a kind of thing and of its parts."""
    return hashlib.sha256(marshal.dumps((tag, *parts), 2)).digest()


def unsigned(text: str) -> str:
    """A URL without its credentials and signature. Options that select the data are kept."""
    if "://" not in text or not ("?" in text or "@" in text) or re.search(r"\s", text):
        return text
    options = urllib.parse.parse_qsl(text.partition("?")[2], keep_blank_values=True)
    kept = [option for option in options if not _SIGNATURE.fullmatch(option[0])]
    return without_secrets(text) + ("?" + urllib.parse.urlencode(kept) if kept else "")


class ValueHasher(ABC):
    """Computes the digests of values. Each object is hashed once, however often it is reached."""

    def __init__(self, adjust: Callable[[Hashable, bytes], bytes]):
        self.dependencies = Dependencies()
        self.hashed: MutableMapping[Hashable, Hashed] = {}
        """Every object that has been hashed, by address."""
        self._adjust = adjust
        self._open: dict[Hashable, int] = {}
        """The depth of each object that is still being hashed, to detect cycles."""
        self._plain: set[int] = set()
        """The addresses of arrays, and of containers that hold only numbers and text."""
        self._sentinels: dict[int, int] = {}
        self._library_depth = 0
        self._variable = ""

    @abstractmethod
    def _of_code(self, value: Any) -> bytes | None:
        """The digest of a function, class or module, or `None` for any other value."""

    def digest(self, value: Any) -> bytes:
        if type(value) is str:
            self._note_strings([value])
            return marshal.dumps(unsigned(value), 2)
        if type(value) in ATOMS:
            return marshal.dumps(value, 2)  # This version of the format has no back-references.
        is_method = type(value) is types.MethodType  # Each look-up makes a new object.
        address = (id(value.__func__), id(value.__self__)) if is_method else id(value)
        if address in self._open:
            return combined("cycle", b"%d" % (len(self._open) - self._open[address]))
        if (known := self.hashed.get(address)) is not None:
            self.dependencies.unkeyable += known.unkeyable
            return known.digest
        self._open[address], mark = len(self._open), len(self.dependencies.unkeyable)
        try:
            digest = self._of_data(value) or self._of_code(value) or self._of_object(value)
        except (AttributeError, LookupError):  # A proxy may not even tell its class.
            digest = self._refuse_object(value)
        finally:
            del self._open[address]
        digest = self._adjust(address, digest)
        self.hashed[address] = Hashed(value, digest, self.dependencies.unkeyable[mark : mark + 1])
        return digest

    def _of_all(self, tag: str, values: Iterable[Any]) -> bytes:
        return combined(tag, *map(self.digest, values))

    def _of_attributes(self, attributes: Mapping[str, Any]) -> bytes:
        names = sorted(attributes)
        return self._of_all(" ".join(["attributes", *names]), map(attributes.get, names))

    def _refuse(self, what: str) -> bytes:
        """Record `what` as unkeyable. It must not quote a value, which may be a password."""
        through = self._variable and f", through {self._variable}"
        self.dependencies.unkeyable.append(what + through)
        return combined("unkeyable")

    def _refuse_object(self, value: Any) -> bytes:
        return self._refuse(f"an object of type {type(value).__name__}")

    def _note_strings(self, strings: list[str]) -> None:
        short = [text for text in strings if len(text) < _MAX_PATH]
        self.dependencies.strings.update(short)
        if len(strings) <= _MAX_LITERALS and not self._library_depth:
            self.dependencies.literals.update(short)

    def _of_data(self, value: Any) -> bytes | None:
        kind = type(value)
        if kind in _CONTAINERS:
            items = itertools.chain(*value.items()) if kind is dict else value
            return self._of_plain(value) or self._of_all(kind.__name__, items)
        if kind in (set, frozenset):
            return self._of_set(value)
        if kind is types.MappingProxyType:
            return self._of_all("mapping", [dict(value)])
        if kind in (range, slice):
            return self._of_all(kind.__name__, (value.start, value.stop, value.step))
        if kind in (bytearray, memoryview):
            whole = value if memoryview(value).c_contiguous else bytes(value)
            return combined(kind.__name__, hashlib.sha256(whole).digest())
        if kind in (np.ndarray, np.memmap):
            return self._of_array(value)
        if isinstance(value, np.generic) and kind.__module__ == "numpy":
            return combined("scalar", self._of_array(np.asarray(value)))
        if isinstance(value, np.dtype):
            return combined("dtype", str(value).encode())
        if isinstance(value, pathlib.PurePath) and owner_of(value) == "python":
            depth, self._library_depth = self._library_depth, 0  # A path is always a setting.
            digest, self._library_depth = self._of_all("path", [os.fspath(value)]), depth
            return digest
        if kind is object:
            number = self._sentinels.setdefault(id(value), len(self._sentinels))
            return combined("sentinel", b"%d" % number)
        return None

    def _of_plain(self, container: Any) -> bytes | None:
        """Hash nested lists, tuples and dicts of numbers and text in bulk, or else give `None`."""
        level, strings = [container], []
        for _ in range(_MAX_NESTING):
            kinds = set(map(type, level))
            if not kinds <= ATOMS | _CONTAINERS:
                return None
            if str in kinds:
                strings += [x for x in level if type(x) is str]
            if kinds <= ATOMS:
                data = marshal.dumps(container, 2)
                if b"://" in data and any(unsigned(text) != text for text in strings):
                    return None
                self._note_strings(strings)
                self._plain.add(id(container))
                return combined("plain", hashlib.sha256(data).digest())
            inner = [x for x in level if type(x) in _CONTAINERS]
            values = (x.values() for x in inner if type(x) is dict) if dict in kinds else ()
            level = list(itertools.chain(*inner, *values))
        return None

    def _of_set(self, items: Any) -> bytes:
        """A set's order differs between processes, so no item may affect another's digest."""
        if (kinds := set(map(type, items))) <= {str} or kinds == {int}:
            return self._of_all("set", [sorted(items)])
        for kind in sorted(kinds - ATOMS, key=lambda kind: (kind.__qualname__, kind.__module__)):
            self.digest(kind)
        hashed, digests = self.hashed, []
        try:
            for item in items:
                self.hashed = collections.ChainMap({}, hashed)
                digests.append(self.digest(item))
        finally:
            self.hashed = hashed
        return combined("set", *sorted(digests))

    def _of_array(self, array: Any) -> bytes:
        head = f"array {array.dtype} {array.shape}"
        if array.dtype.names:  # The padding between fields holds anything.
            return self._of_all(head, (array[name] for name in array.dtype.names))
        if array.dtype.kind in "OTU":
            return self._of_all(head, [array.ravel().tolist()])
        self._plain.add(id(array))
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename:
            self.dependencies.mapped_files.add(name := os.fspath(whole.filename))
            start = whole.offset + array.ctypes.data - whole.ctypes.data
            return self._of_all(head, [name, start, array.strides])
        array, digest = np.atleast_1d(array), hashlib.sha256()
        rows = max(1, _STRIP_BYTES * len(array) // max(array.nbytes, 1))
        for start in range(0, len(array) if array.nbytes else 0, rows):
            digest.update(np.ascontiguousarray(array[start : start + rows]).view(np.uint8).data)
        return combined(head, digest.digest())

    def _of_object(self, value: Any) -> bytes:
        """Hash an object by its class and by what pickling it would write."""
        if libraries.is_global_generator(value):
            return combined("global generator")
        if libraries.is_sink(value) or (libraries.is_lock(value) and not self._library_depth):
            return combined("no bearing")
        kind, mark = self.digest(type(value)), len(self.dependencies.unkeyable)
        is_foreign = owner_of(value) in ("python", "library")
        is_foreign = is_foreign and package_of(module_of(value)) not in _HOLDERS
        self._library_depth += is_foreign
        try:
            state = self._of_state(value)
        finally:
            self._library_depth -= is_foreign
        if is_foreign and len(self.dependencies.unkeyable) > mark:
            # Beside a connection, a library keeps counters and times, which differ in each run.
            del self.dependencies.unkeyable[mark:]
            state = self._refuse_object(value)
        return combined("object", kind, state)

    def _of_state(self, value: Any) -> bytes:
        attributes = getattr(value, "__dict__", None)
        if isinstance(value, enum.Enum):
            extras = {k: v for k, v in vars(value).items() if not k.startswith("_")}
            return combined("member", self.digest(value.value), self._of_attributes(extras))
        if libraries.is_opaque(value):
            return self._refuse_object(value)
        try:
            essence = libraries.essence_of(value)
            reducer = copyreg.dispatch_table.get(type(value), lambda x: x.__reduce_ex__(4))
            reduced = reducer(value) if essence is None else None
            # The user's own `__getstate__` may leave out what is large, or can be made again.
            whole = object.__getstate__(value) if owner_of(value) == "user" else None
        except RecursionError:
            raise
        except Exception:  # An object that can't be pickled may raise anything.
            return self._refuse_object(value)
        if essence is not None:
            return self._of_all("essence", [*essence, whole])
        if isinstance(reduced, str):
            if attributes or whole:
                return self._refuse_object(value)
            return combined("singleton", reduced.encode())
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]  # type: ignore[misc]
        parts = [make, arguments, list(items or ()), list(pairs or ())]
        states = [x for y in (state, whole) for x in (y if type(y) is tuple else [y])]
        return combined("pickle", *map(self.digest, parts), *map(self._of_one_state, states))

    def _of_one_state(self, state: Any) -> bytes:
        """Hash a pickled state, ignoring the order in which attributes were set."""
        is_attributes = type(state) is dict and set(map(type, state)) == {str}
        if not is_attributes:
            return self.digest(state)
        return self._of_attributes({k: v for k, v in state.items() if k not in libraries.ADDRESSES})
