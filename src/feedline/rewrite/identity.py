"""A digest of all that decides a pipeline's elements: stages, data, code and captured values."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import pathlib
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import InvalidArgumentError, is_own_file
from feedline.core.handle import Handle, node_of
from feedline.core.node import Node
from feedline.core.seeds import Randomness
from feedline.tracing.bytecode import is_installed, scan
from feedline.tracing.sandbox import captured_value, is_bound

_ATOMS = (bool, int, float, complex, str, type(None), type(...), range, slice, np.dtype)
_STRIP_BYTES = 1 << 24
_MAX_PATH = 4096
_FLAGS = 0x3EF
"""Of a code object's flags, all but those for being nested and for `__future__` imports."""


class Identity(NamedTuple):
    digest: bytes
    """Equal for two pipelines, in any process, only if they give the same elements."""
    strings: set[str]
    """The strings and paths in it that are short enough to name files."""

    @classmethod
    def of(cls, plan: Node) -> Identity:
        hasher = _Hasher()
        hasher.add(plan)
        return cls(hasher.hash.digest(), hasher.strings)


class _Hasher:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.strings: set[str] = set()
        self._open: list[Any] = []
        """The objects that the one at hand is a part of, since it may refer back to them."""
        self._sources: list[Randomness] = []

    def add(self, value: Any) -> None:
        while isinstance(value, Node) and not (value.shapes_stream or value.cuts_elements):
            value = value.inputs[0]
        if isinstance(value, str | pathlib.PurePath) and len(text := str(value)) < _MAX_PATH:
            self.strings.add(text)
        if isinstance(value, _ATOMS) and type(value).__module__.startswith(("builtins", "numpy")):
            self._write(repr(value).encode(errors="backslashreplace"))
        elif isinstance(value, bytes | bytearray | memoryview):
            self._write(b"b", value)
        elif depths := [depth for depth, outer in enumerate(self._open) if outer is value]:
            self._write(b"again %d" % depths[0])
        else:
            self._open.append(value)
            parts = self._parts(value)
            self._write(f"{type(value).__qualname__} {len(parts)}".encode())
            for part in parts:
                self.add(part)
            self._open.pop()

    def _write(self, *pieces: Any) -> None:
        for piece in pieces:
            self.hash.update(b"%d:" % memoryview(piece).nbytes)
            self.hash.update(piece)

    def _parts(self, value: Any) -> list[Any]:
        if dataclasses.is_dataclass(value) and _is_described_by_fields(value):
            fields = (field.name for field in dataclasses.fields(value) if field.compare)
            return [getattr(value, name) for name in fields]
        if isinstance(value, Handle):
            return [node_of("A fingerprint", value)]
        if isinstance(value, Randomness):
            if value not in self._sources:
                self._sources.append(value)
            return [self._sources.index(value), value.seed if value.chosen else None]
        if type(value) in (np.ndarray, np.memmap):
            return self._of_array(value)
        if type(value) in (tuple, list):
            return list(value)
        if type(value) is dict or isinstance(value, types.MappingProxyType):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(_digest_of, value))
        return _of_code(value) or _of_object(value)

    def _of_array(self, array: Any) -> list[Any]:
        if array.dtype.hasobject or array.dtype.kind == "T":
            return [array.shape, array.ravel().tolist()]
        if array.dtype.kind == "U":
            self.strings.update(array.ravel().tolist())
        rows = max(1, _STRIP_BYTES * len(array) // max(array.nbytes, 1)) if array.ndim else 1
        for start in range(0, len(array) if array.ndim else 1, rows):
            self._write(np.atleast_1d(array)[start : start + rows].tobytes())
        return [array.dtype, array.shape]


def _is_described_by_fields(value: Any) -> bool:
    """feedline's own records are, whatever they have cached since."""
    return type(value).__module__.startswith("feedline.") and not isinstance(value, Randomness)


def _digest_of(value: Any) -> bytes:
    hasher = _Hasher()
    hasher.add(value)
    return hasher.hash.digest()


def _of_code(value: Any) -> list[Any]:
    """The user's own functions and classes count by their code, and others by name and version."""
    if isinstance(value, types.CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags & _FLAGS
        return [value.co_code, value.co_exceptiontable, value.co_consts, names, counts]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, types.FunctionType):
        if _is_users(value.__code__):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _captured(value)]
        # A library's decorator holds the user's function, or settings, in its closure.
        return [*_name(value), _captured(value, "free")]
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if _is_users_member(k, v, value)}
        return [*_name(value), members, [base for base in value.__bases__ if members]]
    if isinstance(value, types.ModuleType):
        return _name(value)
    return [value.__wrapped__] if hasattr(type(value), "cache_info") else []


def _captured(function: Any, *scopes: str) -> dict[str, Any]:
    """What a function refers to. Of a module, that is the attributes which it names."""
    values = {}
    for reference in scan(function.__code__).references:
        if reference.scope in (scopes or ("free", "global")):
            value, name = captured_value(function, reference), reference.name
            if type(value) is list and reference.attributes == ("append",):
                continue  # A log, as far as this use goes: what it holds decides nothing.
            for attribute in reference.attributes:
                if not isinstance(value, types.ModuleType):
                    break
                value, name = getattr(value, attribute, None), f"{name}.{attribute}"
            values[name] = value if is_bound(value) else None
    return values


def _is_users(code: types.CodeType) -> bool:
    return not (is_installed(code) or is_own_file(code.co_filename))


def _is_users_member(name: str, member: Any, owner: type) -> bool:
    file = getattr(sys.modules.get(owner.__module__), "__file__", None)
    if owner.__module__ != "__main__" and (file is None or is_own_file(file) or is_installed(file)):
        return False
    return isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc"))


def _name(value: Any) -> list[Any]:
    module = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    package = module.partition(".")[0]
    version = None if package == "feedline" else getattr(sys.modules.get(package), "__version__", 0)
    return [module, getattr(value, "__qualname__", None), str(version)]


def _of_object(value: Any) -> list[Any]:
    """Any other object counts by what pickling it would write."""
    if isinstance(value, np.ufunc):
        return [value.__name__]
    if hasattr(value, "__array__") and hasattr(value, "dtype") and not hasattr(value, "index"):
        return [np.asarray(value)]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception as error:
        raise InvalidArgumentError(
            f"The pipeline can't be fingerprinted, since it refers to {value!r:.80}."
        ) from error
    if isinstance(reduced, str):
        return [reduced, *_name(value)]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
