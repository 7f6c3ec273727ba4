"""Calls a lowered region on columns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from feedline.base import buffers
from feedline.compiling.lowering import Lowering
from feedline.data.column import borrow
from feedline.data.elements import Array
from feedline.kernels.folders import cache_folder
from feedline.tracing.ir.overflow import is_error

T = TypeVar("T")


class RowLoop:
    """A lowered loop, which Numba compiles on the first call."""

    def __init__(self, lowering: Lowering):
        self._lowering = lowering
        self._constants = [_readable(x) if x.ndim else x for x in self._lowering.constants]

    @property
    def source(self) -> str:
        return self._lowering.source

    def allocate_results(self, count: int) -> list[Array]:
        """Allocate the result columns for `count` rows."""
        return [buffers.empty((count, *x.shape), x.dtype) for x in self._lowering.results]

    def __call__(
        self,
        columns: Sequence[Any],
        states: Sequence[Array],
        results: Sequence[Array],
        span: range,
        rows: Array | None = None,
    ) -> int:
        """Run a span of rows. Returns the first row that needs the fallback, or the span's end."""
        written = [array.reshape(-1) for array in (*states, *results)]
        scratch = [buffers.empty((term.size,), term.dtype) for term in self._lowering.scratch]
        arrays = (*map(_readable, columns), *written, *scratch, *self._constants)
        kernel = self._checking_kernel if is_error("over") else self._kernel
        return int(kernel(rows, span.start, span.stop, *arrays))

    @cached_property
    def _kernel(self) -> Any:
        return _compiled(self.source)

    @cached_property
    def _checking_kernel(self) -> Any:
        return _compiled(self._lowering.checking_overflow().source)


def unless_flagged(run: Callable[[], T]) -> T | None:
    """The result of `run`, or `None` if it set a floating-point flag that NumPy would report."""
    results: list[T] = []
    as_ufunc: Any = np.frompyfunc(lambda: results.append(run()), 0, 1)
    under: Any = "ignore" if np.geterr()["under"] == "ignore" else "raise"
    try:
        # After any ufunc, NumPy looks at the processor's flags.
        with np.errstate(all="raise", under=under):
            as_ufunc()
    except FloatingPointError:
        return None
    return results[0]


def _compiled(source: str) -> Any:
    from feedline.kernels.generated import compiled  # It loads Numba.

    return compiled(source, cache_folder("kernels"))


def _readable(array: Array) -> Array:
    """Flat, aligned and read-only, since Numba compiles anew for each kind of array."""
    return borrow(np.require(array, requirements=["C", "A"]).reshape(-1))
