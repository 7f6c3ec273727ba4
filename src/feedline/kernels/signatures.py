"""The notation in which kernels declare the types of their arguments.

In `"const uint8[1d], int64[2d], (int64, bool)"`, the first two are C-contiguous arrays and the
third is a tuple. A `const` array may be read-only, and a `strided` one may have any layout.
"""

import ast
import re
from typing import Any

import numba
import numpy as np

Signature = tuple[Any, ...]
UNSIGNED = "uint8", "uint16", "uint32", "uint64"
"""A kernel that only moves numbers takes them as the one of these that has their size."""

_TYPE = re.compile(r"(const )?(strided )?(\w+)(?:\[(\d)d\])?")


def parse(signature: str) -> Signature:
    """Numba's type for each argument."""
    names = ast.literal_eval("(" + _TYPE.sub(r"'\g<0>'", signature) + ",)")
    return tuple(map(_numba_type, names))


def _numba_type(name: str | tuple[Any, ...]) -> Any:
    if isinstance(name, tuple):
        return numba.types.Tuple.from_types([_numba_type(item) for item in name])
    const, strided, dtype, rank = _TYPE.findall(name)[0]
    scalar = numba.from_dtype(np.dtype(dtype))
    if not rank:
        return scalar
    return numba.types.Array(scalar, int(rank), "A" if strided else "C", readonly=bool(const))


def accepts(declared: Any, given: Any) -> bool:
    """Whether an argument of the type `given` can be passed as `declared`. No array is cast."""
    conversion = numba.core.registry.cpu_target.typing_context.can_convert(given, declared)
    return conversion is not None
