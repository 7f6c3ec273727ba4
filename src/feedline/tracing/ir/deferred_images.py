"""Arithmetic on whole photos, put off until the crop or resize that follows reads each one.

A block of them as floats would fill far more than the CPU's cache, and as their shapes differ,
NumPy would have to be called for each one anyway.
"""

from collections.abc import Callable
from typing import Any

from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.tracing.ir.program import Kernel, Value, Window
from feedline.tracing.ir.uneven import Uneven

_LARGE = 1 << 16


class _Deferred(Uneven):
    def __init__(self, source: Uneven, function: Callable[[Array], Array], dtype: Any):
        super().__init__(source._arrays)
        self._source, self._function, self._dtype = source, function, dtype

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self._source.spec.shape, self._dtype)

    def take(self, indices: Array) -> "_Deferred":
        return _Deferred(self._source.take(indices), self._function, self._dtype)

    def array(self, index: int, window: Window = ()) -> Array:
        """All pixels are computed, since any may be the cause of an error."""
        return self._function(self._source.array(index)[None])[0][*window, ...]  # type: ignore[no-any-return]

    def dense(self, window: Window = ()) -> Array:
        return self._function(self._source.dense())


def deferring(plain: Kernel, otherwise: Kernel, step: Value) -> Kernel:
    """The kernel of a step on each number alone, whose other operands are constants."""
    place = [isinstance(x, Value) for x in step.operands].index(True)

    def kernel(*arguments: Any) -> Any:
        source, before, after = arguments[place], arguments[:place], arguments[place + 1 :]
        if not isinstance(source, Uneven) or source.nbytes < _LARGE * len(source):
            return otherwise(*arguments)
        return _Deferred(source, lambda images: plain(*before, images, *after), step.type.dtype)

    return kernel
