"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiled on its first call, cached on disk, and run without the GIL.

    Nothing checks its indices unless `NUMBA_BOUNDSCHECK=1`, so it has to check its own.
    """
    return cast(F, numba.njit(nogil=True, cache=True)(function))
