"""The decorators that compile kernels with Numba."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from feedline.kernels import cache

F = TypeVar("F", bound=Callable[..., Any])

_jit = functools.partial(numba.njit, nogil=True, _nrt=False)


def kernel(function: F, **options: Any) -> F:
    """Make a function a kernel: compiled on first call, cached on disk, run without the GIL.

    Indices are unchecked unless `NUMBA_BOUNDSCHECK=1`, so a kernel has to check its own. A kernel
    can't allocate: reference counting is off, since it makes each call several times slower.
    """
    dispatcher = _jit(**options)(function)
    if not numba.config.DISABLE_JIT:
        cache.attach(dispatcher)
        dispatcher.compile = functools.partial(_compile, function.__name__, dispatcher.compile)
    return cast(F, dispatcher)


def _compile(name: str, compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Compile, raising `RuntimeError`: readers blame an `OSError` or `ValueError` on the data."""
    try:
        return compile_for(signature)
    except (OSError, ValueError) as error:
        raise RuntimeError(
            f"Numba could not compile feedline's kernel {name}, whatever the data: {error!r}."
        ) from error


def inlined(function: F) -> F:
    """Compile a small helper that is inlined into the kernels that call it."""
    return cast(F, _jit(forceinline=True)(function))
