"""How every kernel is compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_compile = functools.partial(numba.njit, nogil=True, cache=True, _nrt=False)


def kernel(function: F) -> F:
    """Compiled on its first call, cached on disk, and run without the GIL.

    Nothing checks its indices unless `NUMBA_BOUNDSCHECK=1`, so it has to check its own.
    It can't allocate: counting references to arrays would make each call several times slower.
    """
    return cast(F, _compile()(function))


def inlined(function: F) -> F:
    """A small kernel that inner loops call."""
    return cast(F, _compile(forceinline=True)(function))
