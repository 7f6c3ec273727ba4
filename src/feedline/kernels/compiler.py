"""How every kernel is compiled."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from feedline.kernels.folders import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

_compile = functools.partial(numba.njit, nogil=True, _nrt=False)
_setting_folder = threading.Lock()


def kernel(function: F, *, cache: bool = True, **options: Any) -> F:
    """Compiled on its first call, cached on disk, and run without the GIL.

    Nothing checks its indices unless `NUMBA_BOUNDSCHECK=1`, so it has to check its own.
    It can't allocate: counting references to arrays would make each call several times slower.
    """
    dispatcher = _compile(**options)(function)
    if cache and not numba.config.DISABLE_JIT:
        with contextlib.suppress(RuntimeError):  # No folder can be written to.
            _enable_caching(dispatcher)
    return cast(F, dispatcher)


def _enable_caching(dispatcher: Any) -> None:
    """In the user's cache folder, where Numba would write beside the installed package."""
    with _setting_folder:
        chosen = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = chosen or str(cache_folder("kernels"))
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = chosen
    store = dispatcher._cache
    store.save_overload = functools.partial(_save_alone, store.cache_path, store.save_overload)


def _save_alone(folder: str, save: Callable[..., None], *arguments: Any) -> None:
    """Two processes that save at once can each file their code under the other's types."""
    import filelock

    with filelock.FileLock(os.path.join(folder, "numba.lock")):
        save(*arguments)


def inlined(function: F) -> F:
    """A small kernel that inner loops call."""
    return cast(F, _compile(forceinline=True)(function))
