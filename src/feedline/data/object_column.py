"""Columns of leaves that form no array: lists of dicts, and text with `None` among it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.column import Packed
from feedline.data.elements import Array, copy_of_value, object_array
from feedline.data.spec import TensorSpec

OBJECT = TensorSpec((), object)


class ObjectColumn(Packed):
    """An array of lists, strings and `None`, which lets the leaves beside it stay columns.

    `values` is flat, and is either an object array or an Arrow array. What Arrow holds becomes
    Python's objects only if an element is asked for.
    """

    __slots__ = ("item_bytes", "shape", "values")

    def __init__(self, values: Any, item_bytes: int, shape: tuple[int, ...] | None = None):
        """`item_bytes` estimates the size of one object."""
        self.values = values
        self.shape = (len(values),) if shape is None else shape
        self.item_bytes = item_bytes

    @classmethod
    def concatenate(cls, parts: Sequence[ObjectColumn]) -> ObjectColumn:
        first, shape = parts[0], (sum(map(len, parts)), *parts[0].shape[1:])
        if all(part._is_arrow and part.values.type == first.values.type for part in parts):
            import pyarrow  # Already loaded, by whatever made these arrays.

            return first._like(pyarrow.concat_arrays([part.values for part in parts]), shape)
        arrays = [part._objects() for part in parts]
        return first._like(_like_source(np.concatenate(arrays), *arrays), shape)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape[1:], object)

    @property
    def layout(self) -> Hashable:
        return ObjectColumn, self.shape[1:]

    @property
    def nbytes(self) -> int:
        return len(self.values) * self.item_bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> ObjectColumn:
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        width, shape = math.prod(self.shape[1:]), (max(stop - start, 0), *self.shape[1:])
        return self._like(self.values[start * width : stop * width], shape)

    def take(self, indices: Array) -> ObjectColumn:
        shape = (len(indices), *self.shape[1:])
        if len(shape) > 1:
            indices = np.arange(len(self.values)).reshape(self.shape)[indices].reshape(-1)
        if not self._is_arrow:
            return self._like(_like_source(self.values[indices], self.values), shape)
        try:
            return self._like(self.values.take(indices), shape)
        except NotImplementedError:  # As for the string views that Polars gives.
            return self._like(object_array([self.values[i].as_py() for i in indices]), shape)

    def borrowed(self) -> ObjectColumn:
        return self if self._is_arrow else self._like(column.borrow(self.values), self.shape)

    def stacked(self) -> Array:
        objects = self._objects()
        if not objects.flags.writeable:
            objects = object_array(list(map(copy_of_value, objects)))
        return objects.reshape(self.shape)

    def grouped(self, count: int, size: int) -> ObjectColumn:
        return self._like(self.values, (count, size, *self.shape[1:]))

    def ungrouped(self) -> tuple[ObjectColumn, int]:
        if len(self.shape) < 2:
            raise InvalidArgumentError("Objects have no axis.")
        count, size, *rest = self.shape
        return self._like(self.values, (count * size, *rest)), size

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of an Arrow array would be pickled with all of its buffers.
        return ObjectColumn, (self.stacked().reshape(-1), self.item_bytes, self.shape)

    @property
    def _is_arrow(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def _objects(self) -> Array:
        objects: Array = object_array(self.values.to_pylist()) if self._is_arrow else self.values
        return objects

    def _like(self, values: Any, shape: tuple[int, ...]) -> ObjectColumn:
        return ObjectColumn(values, self.item_bytes, shape)


def _like_source(objects: Array, *sources: Array) -> Array:
    """A new array of objects is still borrowed if they came from one that is."""
    return objects if all(x.flags.writeable for x in sources) else column.borrow(objects)
