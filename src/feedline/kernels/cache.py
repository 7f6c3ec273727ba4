"""Keeps compiled kernels on disk. No state of the folder can fail a job or change a result.

Numba's own cache trusts its files, raises when it can't write, and misses a change in a helper from
another module. Here each kernel and signature has one file, named by a digest of all that the code
depends on.

Code with bounds checks has a folder of its own, so it never takes the place of ordinary code.

Numba has no public interface for this. `attach` checks that the private interface is there.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target

from feedline.kernels.cache_file import CacheFile
from feedline.kernels.folders import cache_folder

_IRRELEVANT_SETTINGS = ("CACHE", "CUDA", "THREAD")
"""Numba settings with these words in their names can't change a kernel. Any other might."""
_checks_seen: set[bool] = set()
"""The values that Numba's bounds-check setting has had at this process's cache lookups."""


def attach(dispatcher: Any) -> KernelCache | None:
    """Make a Numba dispatcher load its code from the cache, and save what it compiles."""
    if not _has_known_interface(dispatcher):
        warnings.warn(
            f"feedline can't cache its kernels with Numba {numba.__version__}, so each process "
            "compiles them again. Upgrade feedline, or install an earlier Numba.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    function = dispatcher.py_func
    # The package may be upgraded while this process runs, and a module imported after that.
    sources = _FIRST_SOURCES, _digest_of_sources(function.__globals__.get("__file__"))
    if not all(sources):
        return None
    dispatcher._cache = cache = KernelCache(dispatcher, sources)
    return cache


def _has_known_interface(dispatcher: Any) -> bool:
    store = getattr(dispatcher, "_cache", None)
    result = getattr(numba.core.compiler, "CompileResult", None)
    methods = {"load_overload": store, "save_overload": store}
    methods |= {"_reduce": result, "_rebuild": result}
    return all(hasattr(owner, name) for name, owner in methods.items())


@functools.cache
def _digest_of_sources(module_file: str | None) -> str | None:
    """A digest of all modules in the folder of `module_file`, or `None` if reading fails.

    All of them count, since a kernel inlines the helpers that it calls and the constants it uses.
    """
    with contextlib.suppress(OSError):
        if module_file and (files := sorted(Path(module_file).parent.glob("*.py*"))):
            digests = (hashlib.sha256(file.read_bytes()).digest() for file in files)
            return hashlib.sha256(b"".join(digests)).hexdigest()
    return None


_FIRST_SOURCES = _digest_of_sources(__file__)


class KernelCache:
    """Replaces a dispatcher's own cache. Any error is treated as a cache miss."""

    def __init__(self, dispatcher: Any, sources: object):
        function = dispatcher.py_func
        self._name = function.__name__
        self._identity = function.__module__, function.__qualname__, sources
        self._folder = folder()
        self._no_cache = dispatcher._cache

    def __getattr__(self, name: str) -> Any:
        """The rest of Numba's interface does nothing, as for a function that is not cached."""
        return getattr(self._no_cache, name)

    def files(self, signatures: Iterable[Any]) -> list[CacheFile]:
        """The file for each signature, whether or not it exists. Empty if caching is unsafe."""
        with contextlib.suppress(Exception):
            return [CacheFile(self._path(signature)) for signature in signatures]
        return []

    def load_overload(self, *arguments: Any, **_: Any) -> Any:
        with contextlib.suppress(Exception):
            signature, context = arguments
            if data := CacheFile(self._path(signature)).read():
                # This defines the symbols that the code links to. Numba's own cache refreshes the
                # whole context for that, which imports its compiler and SciPy: 0.4 s.
                numba.core.runtime.rtsys.initialize(context)
                return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(data))
        return None

    def save_overload(self, *arguments: Any, **_: Any) -> None:
        with contextlib.suppress(Exception):
            signature, result = arguments
            if not result.library.has_dynamic_globals:  # Such addresses hold only in this process.
                CacheFile(self._path(signature)).write(numba.core.serialize.dumps(result._reduce()))

    def _path(self, signature: Any) -> Path:
        _checks_seen.add(is_checked := bool(numba.config.BOUNDSCHECK))
        if len(_checks_seen) > 1:
            raise LookupError("A kernel may hold helpers that were compiled the other way.")
        place = self._folder / "bounds-checked" if is_checked else self._folder
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        key = repr((self._identity, signature, versions, processor(), _numba_settings()))
        return place / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"


def folder() -> Path:
    """The cache folder. `NUMBA_CACHE_DIR` is honoured, as it often means a read-only home."""
    if numba.config.CACHE_DIR and not os.environ.get("FEEDLINE_CACHE"):
        return Path(numba.config.CACHE_DIR, "feedline")
    return cache_folder("kernels")


def processor() -> tuple[str, str, str]:
    """The platform, name and features of the processor that Numba compiles for."""
    target: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return target


def _numba_settings() -> list[tuple[str, Any]]:
    """The Numba settings that may change the code, such as bounds checks and optimisation."""
    return sorted(
        (name, value)
        for name, value in vars(numba.config).items()
        if name.isupper() and not any(word in name for word in _IRRELEVANT_SETTINGS)
    )
