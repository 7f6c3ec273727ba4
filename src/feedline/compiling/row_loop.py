"""Calls a lowered region on columns."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.base import buffers
from feedline.compiling.lowering import Lowering
from feedline.data.column import borrow
from feedline.data.elements import Array
from feedline.tracing.ir.overflow import is_error

T = TypeVar("T")


class RowLoop:
    """A lowered loop, which is compiled in the background from its first call on."""

    def __init__(self, lowering: Lowering):
        self._lowering = lowering
        self._constants = [_readable(x) if x.ndim else x for x in self._lowering.constants]
        self._kernels: dict[Hashable, Any] = {}
        self._awaited: Any = None

    @property
    def is_compiling(self) -> bool:
        """Whether a call has found its kernel missing, and that is still so."""
        return (kernel := self._awaited) is not None and not kernel.is_ready()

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
        """Run a span of rows. Returns the first row that needs the fallback, or the span's end.

        While `is_compiling`, every row needs the fallback.
        """
        rows = None if rows is None else _readable(rows)
        written = [array.reshape(-1) for array in (*states, *results)]
        scratch = [buffers.empty((term.size,), term.dtype) for term in self._lowering.scratch]
        arguments = (rows, span.start, span.stop, *map(_readable, columns), *written, *scratch)
        kernel = self._kernel_for(arguments, checks_overflow=is_error("over"))
        if not kernel.is_ready():
            self._awaited = kernel
            return span.start
        self._awaited = None
        return int(kernel(*arguments, *self._constants))

    def _kernel_for(self, arguments: tuple[Any, ...], *, checks_overflow: bool) -> Any:
        key = checks_overflow, *(x.dtype.str for x in arguments if isinstance(x, np.ndarray))
        if key not in self._kernels:
            from feedline.kernels.generated import kernel_for  # It loads Numba.

            lowering = self._lowering.checking_overflow() if checks_overflow else self._lowering
            self._kernels[key] = kernel_for(lowering.source, (*arguments, *self._constants))
        return self._kernels[key]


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


def _readable(array: Array) -> Array:
    """Flat, aligned and read-only, since Numba compiles anew for each kind of array."""
    return borrow(np.require(array, requirements=["C", "A"]).reshape(-1))
