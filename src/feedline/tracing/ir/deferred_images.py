"""Arithmetic on whole photos, put off until the crop or resize that follows reads each one.

A block of them as floats would fill far more than the CPU's cache, and as their shapes differ,
NumPy would have to be called for each one anyway.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.tracing.ir.program import Kernel, Value, Window
from feedline.tracing.ir.uneven import Uneven

_LARGE = 1 << 16
_LEAST_FACTOR = float(np.finfo(np.float32).smallest_normal)
"""With a smaller factor, NumPy might report an underflow."""


class _Deferred(Uneven):
    def __init__(self, source: Uneven, function: Callable[[Array], Array], step: Value):
        super().__init__(source._arrays)
        self._source, self._function, self._step = source, function, step

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self._source.spec.shape, self._step.type.dtype)

    def take(self, indices: Array) -> "_Deferred":
        return _Deferred(self._source.take(indices), self._function, self._step)

    def array(self, index: int, window: Window = ()) -> Array:
        """All pixels are computed, since any may be the cause of an error."""
        return self._function(self._source.array(index)[None])[0][*window, ...]  # type: ignore[no-any-return]

    def dense(self, window: Window = ()) -> Array:
        return self._function(self._source.dense())


def as_scaled(images: Uneven) -> tuple[Uneven, float]:
    """Split float32 images into uint8 images and a scale factor, or else return `(images, 1)`.

    `convert_image_dtype` makes such a product. A resize can then read the bytes directly.
    """
    if isinstance(images, _Deferred) and (step := images._step).type.dtype == np.float32:
        if step.name == "cast" and images._source.spec.dtype == np.uint8:
            return images._source, 1
        source, factor = as_scaled(images._source)
        is_product = dict(step.parameters).get("function") is np.multiply
        if is_product and source is not images._source and factor == 1:
            (number,) = (x for x in step.operands if not isinstance(x, Value))
            if type(number) is float and _LEAST_FACTOR < number < 1:
                return source, number
    return images, 1


def deferring(plain: Kernel, otherwise: Kernel, step: Value) -> Kernel:
    """The kernel of an elementwise step on one column. It defers `plain` for large uneven images.

    Any other column goes to `otherwise`.
    """
    place = [isinstance(x, Value) for x in step.operands].index(True)

    def kernel(*arguments: Any) -> Any:
        source, before, after = arguments[place], arguments[:place], arguments[place + 1 :]
        if not isinstance(source, Uneven) or source.nbytes < _LARGE * len(source):
            return otherwise(*arguments)
        return _Deferred(source, lambda images: plain(*before, images, *after), step)

    return kernel
