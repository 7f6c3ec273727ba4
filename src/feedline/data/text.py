"""Columns of text."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.column import Packed
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec

_TYPICAL_STRING_BYTES = 64
_PROBE = 512


class Text(Packed):
    """An array of `str` or of `bytes`.

    `values` is flat. From a file it is an Arrow array (offsets and one buffer), so a string that
    no Python code looks at never becomes an object. From Python it is an object array.
    """

    __slots__ = ("dtype", "shape", "values")

    def __init__(self, values: Any, dtype: type, shape: tuple[int, ...] | None = None):
        self.values = values
        self.dtype = dtype
        self.shape = (len(values),) if shape is None else shape

    @classmethod
    def of(cls, objects: Array, dtype: type) -> Text:
        return cls(objects.reshape(-1), dtype, objects.shape)

    @classmethod
    def concatenate(cls, parts: Sequence[Text]) -> Text:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        if all(part.is_arrow for part in parts):
            import pyarrow  # Already loaded, by whatever made these arrays.

            values = pyarrow.concat_arrays([part.values for part in parts])
            return cls(values, parts[0].dtype, shape)
        return cls.of(np.concatenate([part.objects() for part in parts]), parts[0].dtype)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape[1:], self.dtype)

    @property
    def layout(self) -> Hashable:
        return Text, self.dtype, self.shape[1:]

    @property
    def is_arrow(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def nbytes(self) -> int:
        if self.is_arrow:
            return int(self.values.nbytes)
        size = len(self.values)
        return size * (_TYPICAL_STRING_BYTES + len(self.values[0])) if size else 0

    def objects(self) -> Array:
        """The strings as an object array, read-only if it is borrowed."""
        flat: Array = self.values
        if not isinstance(flat, np.ndarray):
            flat = convert_distinct(_to_objects, flat)
        return flat if len(self.shape) == 1 else flat.reshape(self.shape)

    def borrowed(self) -> Text:
        return self if self.is_arrow else Text(column.borrow(self.values), self.dtype, self.shape)

    def stacked(self) -> Any:
        return column.stacked(self.objects())

    def leaves(self) -> Iterable[Any]:
        objects = self.objects()
        return objects.tolist() if objects.ndim == 1 else column.leaves(objects)

    def grouped(self, count: int, size: int) -> Text:
        return Text(self.values, self.dtype, (count, size, *self.shape[1:]))

    def ungrouped(self) -> tuple[Text, int]:
        if len(self.shape) < 2:
            raise InvalidArgumentError("A string has no axis.")
        count, size, *rest = self.shape
        return Text(self.values, self.dtype, (count * size, *rest)), size

    def take(self, indices: Array) -> Text:
        shape = (len(indices), *self.shape[1:])
        if not self.is_arrow:
            return Text.of(self.objects()[indices], self.dtype)
        if len(shape) > 1:
            indices = np.arange(len(self.values)).reshape(self.shape)[indices].reshape(-1)
        return Text(self.values.take(indices), self.dtype, shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Text:
        if len(self.shape) == 1 and type(self.values) is np.ndarray:
            return Text(self.values[rows], self.dtype)
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        width = math.prod(self.shape[1:])
        values = self.values[start * width : stop * width]
        return Text(values, self.dtype, (max(stop - start, 0), *self.shape[1:]))


def to_buffers(strings: Any) -> tuple[Array, Array]:
    """An Arrow string array's bytes and offsets, as read-only NumPy arrays."""
    if not len(strings):
        return np.frombuffer(b"", np.uint8), column.borrow(np.zeros(1, np.int64))
    _, offsets, data = strings.buffers()
    splits = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return column.borrow(np.frombuffer(data or b"", np.uint8)), column.borrow(splits)


def repeats_a_lot(strings: Any) -> bool:
    """Whether an Arrow array is worth dictionary-encoding, judged by its first strings."""
    return len(strings) >= 4 * _PROBE and 2 * len(strings[:_PROBE].unique()) <= _PROBE


def convert_distinct(convert: Callable[[Any], Array], strings: Any) -> Array:
    """`convert(strings)` for an Arrow array. If they repeat a lot, each is converted only once."""
    if not repeats_a_lot(strings):
        return convert(strings)
    distinct, indices = distinct_strings(strings)
    values: Array = convert(distinct).take(indices)
    return values


def distinct_strings(strings: Any) -> tuple[Any, Array]:
    """An Arrow array's distinct strings, and each string's index among them."""
    encoded = strings.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _to_objects(strings: Any) -> Array:
    objects: Array = strings.to_numpy(zero_copy_only=False)
    return objects
