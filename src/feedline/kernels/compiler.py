"""How every kernel is compiled."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_compile = functools.partial(numba.njit, nogil=True, _nrt=False)


def kernel(function: F, *, cache: bool = True, **options: Any) -> F:
    """Compiled on its first call, cached on disk, and run without the GIL.

    Nothing checks its indices unless `NUMBA_BOUNDSCHECK=1`, so it has to check its own.
    It can't allocate: counting references to arrays would make each call several times slower.
    """
    dispatcher = _compile(cache=cache, **options)(function)
    if cache and not numba.config.DISABLE_JIT:
        store = dispatcher._cache
        store.save_overload = functools.partial(_save_alone, store.cache_path, store.save_overload)
    return cast(F, dispatcher)


def _save_alone(folder: str, save: Callable[..., None], *arguments: Any) -> None:
    """Two processes that save at once can each file their code under the other's types."""
    import filelock

    with filelock.FileLock(os.path.join(folder, "numba.lock")):
        save(*arguments)


def inlined(function: F) -> F:
    """A small kernel that inner loops call."""
    return cast(F, _compile(forceinline=True)(function))
