"""Checksums by which two passes tell whether they have the same element."""

import sys
import zlib
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.elements import Element, as_array_if_possible
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse


def digest(element: Element) -> int:
    """A checksum that is the same in every process. Objects other than arrays and text add 0."""
    return sum(map(_of_leaf, nest.flatten(element)[0])) % 2**32


def _of_leaf(leaf: Any) -> int:
    if type(leaf) is list:
        array = as_array_if_possible(leaf)
        return digest(tuple(leaf)) if array is leaf else _of_leaf(array)
    if isinstance(leaf, Ragged | Sparse):
        return _of_leaf(leaf.values)
    if (torch := sys.modules.get("torch")) is not None and isinstance(leaf, torch.Tensor):
        return zlib.crc32(repr(leaf).encode())
    if isinstance(leaf, str | bytes):
        return zlib.crc32(leaf.encode(errors="surrogatepass") if isinstance(leaf, str) else leaf)
    if not isinstance(leaf, np.ndarray | np.generic):
        return 0
    if leaf.dtype == object:
        return digest(tuple(leaf.flat))
    # The bytes of a record or of a long double include padding, which may hold anything.
    return 0 if leaf.dtype.char in "VgG" else zlib.crc32(leaf.tobytes())
