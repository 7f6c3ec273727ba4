"""Pads the values of one leaf to a common shape."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.base import buffers
from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError
from feedline.data import column, nest
from feedline.data.column import Column
from feedline.data.elements import Array, stack_leaves
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.runs import copy_runs
from feedline.data.signature import declared_cast
from feedline.data.spec import Shape, TensorSpec, dtype_name, text_type
from feedline.data.text import Text

LONG_ARRAY_BYTES = 4 << 10
"""From this size on, separate arrays are copied straight to their places, and not joined first."""
_LONG_RUN_BYTES = 12 << 10
"""From this size on, copying joined rows one by one is faster than scattering through a mask."""
_STEPS = np.arange(2**15 - 1, dtype=np.int16)


class PaddingValue:
    """What the user gave to pad one leaf with. `None` stands for 0 or empty text."""

    def __init__(self, given: Any, path: str, *, is_shared: bool):
        self.given, self.path = given, path
        self.is_shared = is_shared
        """Whether it was given for a whole nest, some of whose leaves may never be padded."""
        self._by_dtype: dict[Any, Array] = {}

    def of(self, dtype: Any) -> Array:
        """The value as an array with no axes. Raises if `dtype` can't hold it."""
        if (value := self._by_dtype.get(dtype)) is None:
            try:
                value = self._by_dtype[dtype] = self._cast(dtype)
            except InvalidArgumentError:
                raise InvalidArgumentError(
                    f"Expected a padding value that {dtype_name(dtype)} can hold for {self.path}, "
                    f"but got {self.given!r}."
                ) from None
        return value

    def blank(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array of nothing but padding."""
        value = self.of(dtype)
        if self.given is None and not value.dtype.hasobject:
            return np.zeros(shape, dtype)
        blank = np.empty(shape, value.dtype)
        blank[...] = value
        return blank

    def _cast(self, dtype: Any) -> Array:
        given: Any = self.given
        is_text = isinstance(given, str | bytes)
        if dtype is str or dtype is bytes:
            if not (is_text or given is None):
                raise InvalidArgumentError("It is no text.")
            text = given.decode() if isinstance(given, bytes) and dtype is str else given or ""
            is_encoded = dtype is bytes and isinstance(text, str)
            return np.array(text.encode() if is_encoded else text, object)
        if dtype.hasobject:
            return np.array("" if given is None else given, object)
        if is_text or np.ndim(given):
            raise InvalidArgumentError("It is no number.")
        return np.zeros((), dtype) if given is None else declared_cast(np.asarray(given), dtype)


def values_per_leaf(structure: nest.Structure, given: Any) -> list[PaddingValue]:
    """The `padding_values` for each leaf. A dict may name only some of a nest's keys."""

    def spread(part: nest.Structure, value: Any) -> Iterable[tuple[Any, bool]]:
        kind = nest.container_kind(value.__class__)
        if part.kind is None or kind is None:
            return [(value, part.kind is not None)] * len(part.routes())
        if issubclass(kind, dict):
            if unknown := [key for key in value if key not in part.keys]:
                raise InvalidArgumentError(
                    f"padding_values names {unknown[0]!r}, but the keys are {list(part.keys)}."
                )
            values = [value.get(key) for key in part.keys]
        else:
            values = part.children_of(value)
        return [pair for pairs in map(spread, part.children, values) for pair in pairs]

    pairs = zip(spread(structure, given), structure.paths(), strict=True)
    return [PaddingValue(value, path, is_shared=is_shared) for (value, is_shared), path in pairs]


class Padder:
    """Pads one leaf. Its results and errors are the same whichever form the rows come in."""

    def __init__(
        self,
        value: PaddingValue,
        target: Any,
        known: TensorSpec | None,
        *,
        open_size: int | None,
        pads_left: bool,
    ):
        self.path, self._value, self._known = value.path, value, known
        self._target = None if target is None else as_shape(target)
        self._open_size, self._pads_left = open_size, pads_left
        # A value that is meant for this leaf is checked even in a batch that needs none of it.
        is_meant = value.given is not None and not value.is_shared
        self._always_checks = is_meant and not (known and known.is_complete)

    def target(self, rank: int) -> Shape | None:
        """The shape to pad to. `None`, for a size or for all of it, is the largest in the batch."""
        target, open_size = self._target, self._open_size
        if open_size is None:
            return target
        if target is None and self._known is not None:
            target = self._known.shape
        if target is None:  # With nothing known, the first axis is taken for the one that varies.
            return (open_size, *[None] * (rank - 1)) if rank else ()
        return tuple(open_size if size is None else size for size in target)

    def pad_column(self, source: Column, batches: int) -> Column:
        """Pad the rows of some batches. Raises if those would not all have one shape."""
        if type(source) is RaggedColumn:
            values, dtype = _array_and_dtype(source.values)
            if batches > 1 and (self.target(values.ndim) or [None])[0] is None:
                raise InvalidArgumentError("Each batch has its own width.")
            padded = self._pad_runs(values, source.lengths, dtype)
        elif not (type(source) is np.ndarray or type(source) is Text):
            raise InvalidArgumentError("These leaves are batched one by one.")
        elif self._always_checks or self.target(len(source.shape) - 1) is not None:
            padded, dtype = _array_and_dtype(source)
            padded = self._pad_even(padded, dtype)
        else:
            return source
        return Text.of(padded, dtype) if isinstance(dtype, type) else padded

    def pad_each_batch(self, source: Column, splits: Array) -> list[Array]:
        """A batch for each pair of `splits`, padded to its longest row. They share a buffer."""
        if not isinstance(source, RaggedColumn):
            return list(Ragged.unchecked(column.stacked(self.pad_column(source, 1)), splits))
        values, dtype = _array_and_dtype(source.values)
        if self._target not in (None, (None, *values.shape[1:])):
            raise InvalidArgumentError("It has more to pad than that.")
        lengths, counts = source.lengths, np.diff(splits)
        widths = np.maximum.reduceat(lengths, splits[:-1])
        starts = splits_of(np.repeat(widths, counts))
        flat = self._value.blank((starts[-1], *values.shape[1:]), dtype)
        places = starts[1:] - lengths if self._pads_left else starts[:-1]
        copy_runs(values, None, lengths, flat, places)
        batches = Ragged.unchecked(flat, starts[splits])
        parts = zip(batches, counts.tolist(), widths.tolist(), strict=True)
        return [part.reshape(count, width, *values.shape[1:]) for part, count, width in parts]

    def pad_arrays(self, rows: Sequence[Array]) -> Array:
        """One batch, of arrays of any shapes and dtypes."""
        if not rows[0].dtype.hasobject:
            try:
                return self._pad_alike(rows)
            except (TypeError, ValueError):
                pass  # They may differ in more than length. Any true error comes again below.
        shapes = [row.shape for row in rows]
        if len(ranks := set(map(len, shapes))) > 1:
            raise InvalidArgumentError(
                f"Expected {self.path} to have one rank, but got {sorted(ranks)}."
            )
        # An empty list became a float array, whatever it would have held.
        examples = {row.dtype: row for row in [row for row in rows if row.size] or rows}
        dtype = self._dtype_of(stack_leaves([row.flat[:1] for row in examples.values()]))
        if len(set(shapes)) == 1:
            return self._pad_even(stack_leaves(rows), dtype)
        largest = tuple(map(max, zip(*shapes, strict=True)))
        return self._pad_singly(rows, self._shape_for(largest), dtype)

    def _pad_alike(self, rows: Sequence[Array]) -> Array:
        """NumPy raises unless the rows have one dtype, and differ in their first axis alone."""
        dtype, inner, lengths = rows[0].dtype, rows[0].shape[1:], list(map(len, rows))
        if rows[0].nbytes + rows[-1].nbytes < 2 * LONG_ARRAY_BYTES:
            values = np.concatenate(rows, dtype=dtype, casting="no")
            return self._pad_runs(values, np.fromiter(lengths, np.int64, len(rows)), dtype)
        return self._interleaved(rows, lengths, self._shape_for((max(lengths), *inner)), dtype)

    def _interleaved(
        self, rows: Sequence[Array], lengths: list[int], shape: tuple[int, ...], dtype: Any
    ) -> Array:
        """Join the rows with their padding between them, which writes each byte only once."""
        width, inner = shape[0], shape[1:]
        gap = self._value.blank((width - min(lengths), *inner), dtype)
        parts = [gap] * (2 * len(rows))
        parts[self._pads_left :: 2] = rows
        parts[1 - self._pads_left :: 2] = [gap[: width - length] for length in lengths]
        empty: Any = np.empty if gap.dtype.hasobject else buffers.empty
        padded: Array = empty((len(rows) * width, *inner), gap.dtype)
        return np.concatenate(parts, out=padded, casting="no").reshape(len(rows), *shape)

    def _pad_even(self, values: Array, dtype: Any) -> Array:
        shape = self._shape_for(values.shape[1:])
        if shape == values.shape[1:]:
            return self._unpadded(values, dtype)
        padded = self._value.blank((len(values), *shape), dtype)
        padded[:, *self._corner(values.shape[1:], shape)] = values
        return padded

    def _pad_runs(self, values: Array, lengths: Array, dtype: Any) -> Array:
        """Pad rows that lie end to end in `values`."""
        count, inner = len(lengths), values.shape[1:]
        shape = self._shape_for((lengths.item(lengths.argmax()), *inner))
        width = shape[0]
        if count * math.prod(shape) == values.size:
            return self._unpadded(values.reshape(count, *shape), dtype)
        if values.nbytes >= count * _LONG_RUN_BYTES or width > len(_STEPS) or inner != shape[1:]:
            rows = list(Ragged.unchecked(values, splits_of(lengths)))
            if inner != shape[1:]:
                return self._pad_singly(rows, shape, dtype)
            return self._interleaved(rows, lengths.tolist(), shape, dtype)
        padded = self._value.blank((count, *shape), dtype)
        steps = _STEPS[:width][::-1] if self._pads_left else _STEPS[:width]
        padded[steps < lengths.astype(np.int16)[:, None]] = values
        return padded

    def _pad_singly(self, rows: Sequence[Array], shape: tuple[int, ...], dtype: Any) -> Array:
        padded = self._value.blank((len(rows), *shape), dtype)
        for target, row in zip(padded, rows, strict=True):
            target[self._corner(row.shape, shape)] = row
        return padded

    def _unpadded(self, batch: Array, dtype: Any) -> Array:
        if self._always_checks and batch.ndim > 1 and batch.size:
            self._value.of(dtype)
        return batch

    def _shape_for(self, largest: tuple[int, ...]) -> tuple[int, ...]:
        return padded_shape(largest, self.target(len(largest)), self.path)

    def _corner(self, sizes: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
        """Where a row of these sizes goes, within a padded row of `shape`."""
        if self._pads_left:
            return tuple(slice(full - size, full) for size, full in zip(sizes, shape, strict=True))
        return tuple(map(slice, sizes))

    def _dtype_of(self, values: Array) -> Any:
        if values.dtype != object:
            return values.dtype
        known = self._known
        return known.dtype if known and known.is_text else text_type(values) or values.dtype


def _array_and_dtype(source: Column) -> tuple[Array, Any]:
    if isinstance(source, np.ndarray):
        return source, source.dtype
    if isinstance(source, Text):
        return source.objects(), source.dtype
    raise InvalidArgumentError("These leaves are no arrays.")


def padded_shape(shape: Iterable[Any], target: Shape | None, path: str) -> tuple[int, ...]:
    """`target`, with each `None` taken from `shape`. Raises if `shape` does not fit in it."""
    shape = tuple(shape)
    if target is None:
        return shape
    too_large = any(b is not None and a > b for a, b in zip(shape, target, strict=False))
    if too_large or len(shape) != len(target):
        raise InvalidArgumentError(
            f"Expected {path} to fit in the shape {target}, but it needs {shape}."
        )
    return tuple(a if b is None else b for a, b in zip(shape, target, strict=True))


def as_shape(sizes: Any) -> Shape:
    sizes = sizes if np.iterable(sizes) else [sizes]
    return tuple(None if n is None or n == -1 else integer("A size", n, 0) for n in sizes)
