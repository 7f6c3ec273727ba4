"""The arrays of PyTorch, JAX and TensorFlow, which are recognised without importing any of them.

Such a leaf travels as itself. A stage that needs its values, as `batch` does, calls `as_numpy`.
"""

import functools
import sys
from typing import Any

import numpy as np

_ARRAY_CLASSES = {"torch": "Tensor", "jax": "Array", "tensorflow": "Tensor"}
_THREADED_SIZE = 1 << 15
"""PyTorch copies this many numbers on its threads, which then spin on cores that others need."""


@functools.lru_cache(1024)
def framework_of(cls: type) -> str | None:
    """The module whose array class `cls` is. If there is one, it has been imported already."""
    for module, name in _ARRAY_CLASSES.items():
        base = getattr(sys.modules.get(module), name, None)
        if isinstance(base, type) and issubclass(cls, base):
            return module
    return None


def as_numpy(leaf: Any) -> Any:
    """A framework's array as a read-only view or a scalar of NumPy's. Any other leaf is unchanged.

    So is an array that NumPy can't hold, such as a PyTorch tensor on a GPU or with a gradient.
    """
    framework = framework_of(leaf.__class__)
    if framework is None or (framework == "torch" and leaf.requires_grad):
        return leaf
    try:
        array = leaf.numpy() if framework == "torch" else np.asarray(leaf).view()
    except (TypeError, RuntimeError, ValueError):
        return leaf
    array.flags.writeable = False
    return array if array.ndim else array[()]


def protected(leaf: Any) -> Any:
    """A copy of a PyTorch tensor. The other frameworks' arrays can't change, and need none."""
    if framework_of(leaf.__class__) != "torch":
        return leaf
    torch = sys.modules["torch"]
    if leaf.requires_grad:
        if leaf.is_leaf:  # PyTorch refuses to change it in place, and a copy would get no `grad`.
            return leaf
        with torch.enable_grad():
            return leaf.clone()
    is_large = type(leaf) is torch.Tensor and leaf.numel() >= _THREADED_SIZE
    if is_large and (values := as_numpy(leaf)) is not leaf:
        copy = torch.empty_like(leaf)
        np.copyto(copy.numpy(), values)
        return copy
    return leaf.clone()


def rows_of(array: Any, indices: np.ndarray[Any, Any]) -> Any:
    """Some rows of a framework's array, as an array of the same framework and device."""
    if framework_of(array.__class__) == "tensorflow":
        return sys.modules["tensorflow"].gather(array, indices)
    return array[indices]
