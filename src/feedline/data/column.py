"""Columns: one leaf of consecutive elements. Most are arrays with a leading axis.

A read-only array is borrowed: from the user, from Arrow or from another column. It is copied just
before it reaches user code, and no sooner.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from feedline.base import buffers
from feedline.base.errors import InvalidArgumentError
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec


class Packed:
    """The base of columns that are not plain arrays. This module's functions accept both kinds.

    Not an `ABC`, for which `isinstance` takes five times as long.
    """

    __slots__ = ()

    @classmethod
    @abstractmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join columns of one layout."""

    @property
    @abstractmethod
    def spec(self) -> TensorSpec:
        """The spec of one leaf."""

    @property
    def layout(self) -> Hashable:
        return type(self).__name__, self.spec

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice) -> Self: ...

    @abstractmethod
    def take(self, indices: Array) -> Self: ...

    @abstractmethod
    def borrowed(self) -> Self: ...

    @abstractmethod
    def stacked(self) -> Any:
        """The leaves as one batch, safe to hand to user code."""

    def leaves(self) -> Iterable[Any]:
        leaves: Iterable[Any] = self.stacked()
        return leaves

    def grouped(self, count: int, size: int) -> Packed:
        raise InvalidArgumentError("These leaves are batched one by one.")

    def ungrouped(self) -> tuple[Array | Packed, Array | int]:
        raise InvalidArgumentError("These leaves have no axis.")


Column = Array | Packed


def borrow(array: Array) -> Array:
    """A read-only view, which marks an array as one to copy before user code sees it."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def borrowed(column: Column) -> Column:
    return column.borrowed() if isinstance(column, Packed) else borrow(column)


def stacked(column: Column) -> Any:
    """A column's leaves as one batch, safe to hand to user code."""
    if isinstance(column, Packed):
        return column.stacked()
    flags = column.flags
    if flags.writeable and flags.c_contiguous:
        return column
    if column.nbytes < buffers.MIN_POOLED or column.dtype.hasobject:
        return np.array(column, order="C")
    np.copyto(copy := buffers.empty(column.shape, column.dtype), column)
    return copy


def leaves(column: Column) -> Iterable[Any]:
    """Each leaf, safe to hand to user code."""
    if isinstance(column, Packed):
        return column.leaves()
    scalars = column.ndim == 1 and column.dtype.kind != "V"  # Immutable, so no copy is needed.
    array: Array = column if scalars else stacked(column)
    return array


def spec(column: Column) -> TensorSpec:
    return column.spec if isinstance(column, Packed) else TensorSpec(column.shape[1:], column.dtype)


def layout(column: Column) -> Hashable:
    """A key that is equal for two columns that can be joined."""
    return column.layout if isinstance(column, Packed) else (column.dtype, column.shape[1:])


def join(parts: Sequence[Any]) -> Column:
    if isinstance(parts[0], Packed):
        return type(parts[0]).concatenate(parts)
    return np.concatenate(parts)


def take(column: Column, indices: Array) -> Column:
    if isinstance(column, Packed):
        return column.take(indices)
    if column.strides[0] == 0 and len(column):
        return np.broadcast_to(column[:1], (len(indices), *column.shape[1:]))
    if column.flags.c_contiguous:
        return column.take(indices, 0)
    return column[indices]  # `take` would first copy the whole of a strided array.


def grouped(column: Column, count: int, size: int) -> Column:
    """A column of `count` batches, each of `size` consecutive leaves."""
    if isinstance(column, Packed):
        return column.grouped(count, size)
    return column.reshape(count, size, *column.shape[1:])


def ungrouped(column: Column) -> tuple[Column, Array | int]:
    """The inverse of `grouped`: every leaf's slices, and the count for each leaf."""
    if isinstance(column, Packed):
        return column.ungrouped()
    if column.ndim < 2:
        raise InvalidArgumentError("Scalars have no axis.")
    count, size, *rest = column.shape
    return column.reshape(count * size, *rest), size


def few_integers(array: Array) -> tuple[Array, Array] | None:
    """As `distinct`, by counting. `None` unless the array holds integers in a narrow range."""
    if array.ndim != 1 or array.dtype.kind not in "iu" or not len(array):
        return None
    least, most = int(array.min()), int(array.max())
    if most - least >= len(array) or most >= 2**63:
        return None
    offsets = array.astype(np.int64, copy=False) - least
    present = np.bincount(offsets) > 0
    return (np.flatnonzero(present) + least).astype(array.dtype), (present.cumsum() - 1)[offsets]


def distinct(array: Array) -> tuple[Array, Array]:
    """The sorted distinct values, and each item's index among them."""
    return few_integers(array) or np.unique(array, return_inverse=True)
