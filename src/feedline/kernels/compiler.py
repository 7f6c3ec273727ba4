"""How every kernel is compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from feedline.kernels import cache

F = TypeVar("F", bound=Callable[..., Any])

_jit = functools.partial(numba.njit, nogil=True, _nrt=False)


def kernel(function: F, **options: Any) -> F:
    """Compiled on its first call, cached on disk, and run without the GIL.

    Nothing checks its indices unless `NUMBA_BOUNDSCHECK=1`, so it has to check its own.
    It can't allocate: counting references to arrays would make each call several times slower.
    """
    dispatcher = _jit(**options)(function)
    if not numba.config.DISABLE_JIT:
        cache.attach(dispatcher)
        dispatcher.compile = functools.partial(_compile, function.__name__, dispatcher.compile)
    return cast(F, dispatcher)


def _compile(name: str, compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Readers take an `OSError` or a `ValueError` for a fault in the file that they are reading."""
    try:
        return compile_for(signature)
    except (OSError, ValueError) as error:
        raise RuntimeError(
            f"Numba could not compile feedline's kernel {name}, whatever the data: {error!r}."
        ) from error


def inlined(function: F) -> F:
    """A small kernel that inner loops call."""
    return cast(F, _jit(forceinline=True)(function))
