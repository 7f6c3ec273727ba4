"""Runs kernels that are written for plain arrays on rows that differ in shape.

Where the rows differ only in length, most steps run once for the block: on the items of all rows
together (`BY_ITEM`), or through a kernel for ragged rows. Otherwise the rows are sorted into groups
of one shape, so that Python loops over the shapes and not the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column, Packed
from feedline.data.elements import Array, object_array
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec
from feedline.data.text import Text
from feedline.tracing.ir.program import Kernel, Type, Value, Window, shape_of
from feedline.tracing.ir.runs import Runs, empty_items, repeated_rows

BY_ITEM: Any = object()
"""What `lower_ragged` gives for a step that treats each item along the first axis alone."""


class Uneven(Packed):
    """A column of arrays that differ in shape, such as photos. It never leaves the evaluator."""

    def __init__(self, arrays: Sequence[Any]):
        self._arrays = arrays

    @classmethod
    def of(cls, source: Column) -> Uneven:
        if isinstance(source, RaggedColumn):
            return cls(list(Ragged.unchecked(source.values, source.splits)))
        return source if isinstance(source, Uneven) else cls(list(source))  # type: ignore[arg-type]

    @staticmethod
    def empty(shapes: Sequence[tuple[int, ...]], dtype: Any) -> Any:
        """Allocate an array of each shape: one stacked array if the shapes agree, else a list."""
        if len(set(shapes)) == 1:
            return np.empty((len(shapes), *shapes[0]), dtype)
        return [np.empty(shape, dtype) for shape in shapes]

    @staticmethod
    def column_of(arrays: Sequence[Array] | Array) -> Column:
        is_even = isinstance(arrays, np.ndarray) or len({x.shape for x in arrays}) == 1
        return np.asarray(arrays) if is_even else Uneven(arrays)  # type: ignore[arg-type]

    @classmethod
    def concatenate(cls, parts: Sequence[Uneven]) -> Uneven:
        return Uneven([array for part in parts for array in part.leaves()])

    @property
    def shapes(self) -> Array:
        return np.array([array.shape for array in self._arrays], np.int64)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec([None] * self.shapes.shape[1], self._arrays[0].dtype)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, rows: slice) -> Uneven:
        return self.take(np.arange(len(self))[rows])

    def take(self, indices: Array) -> Uneven:
        return type(self)([self._arrays[index] for index in indices.tolist()])

    def borrowed(self) -> Uneven:
        return self

    def stacked(self) -> Any:
        """Copies, since other columns may hold the same arrays."""
        return object_array([np.array(self.array(row), order="C") for row in range(len(self))])

    def array(self, index: int, window: Window = ()) -> Array:
        """One row's array, or a window of it. The caller must not write to it."""
        return self._arrays[index][*window, ...]  # type: ignore[no-any-return]

    def parts(self, windows: Sequence[Window]) -> Iterator[Array]:
        """A window of each row's array."""
        return map(self.array, range(len(self)), windows)

    def check(self) -> None:
        """Raise any error that decoding would, for the rows that no step has read."""

    def dense(self, window: Window = ()) -> Array:
        """All rows as one array, given that they have one shape. Only `window` has to be valid."""
        return np.array(self._arrays) if len(self) > 1 else column.borrow(self._arrays[0][None])


def runs_by_groups(step: Value) -> bool:
    """Whether a step's kernel is called once for each distinct shape or size in a block."""
    return _varies(step) and _ragged_kernel(step) is None


def broadcasting(result: Type, *operands: Any, **_: Any) -> Any:
    """`BY_ITEM`, if broadcasting the operands to `result` lines up all their ragged axes."""
    shapes = (shape for shape in map(shape_of, operands) if shape)
    fits = all(x[0] in (None, 1) if len(x) == result.rank else None not in x for x in shapes)
    return BY_ITEM if fits else None


def _open_shapes(step: Value) -> list[int]:
    """The indices of the operands whose shape may differ between rows."""
    return [i for i, x in enumerate(step.operands) if isinstance(x, Value) and None in x.type.shape]


def _sizes(step: Value) -> list[int]:
    """The indices of the operands that are computed sizes or bounds."""
    first = (step.primitive and step.primitive.first_size) or len(step.operands)
    return [i for i, x in enumerate(step.operands) if i >= first and isinstance(x, Value)]


def _varies(step: Value) -> bool:
    if step.primitive is None or step.primitive.takes_uneven:
        return False
    return bool(_open_shapes(step) or _sizes(step))


def _ragged_kernel(step: Value) -> Any:
    assert step.primitive is not None
    lower = broadcasting if step.primitive.per_value else step.primitive.lower_ragged
    kinds = (step.type, *(step.operands[i].type for i in _open_shapes(step)))
    if lower is None or any(None in kind.shape[1:] for kind in kinds):
        return None
    return lower(step.type, *step.operands, **dict(step.parameters))


def over_groups(kernel: Kernel, step: Value) -> Kernel:
    """Wrap a step's kernel so that it accepts rows that differ in shape, and computed sizes."""
    if not _varies(step):
        return kernel
    sizes, open_shapes, ragged = _sizes(step), _open_shapes(step), _ragged_kernel(step)
    traced = [i for i, x in enumerate(step.operands) if isinstance(x, Value)]

    def run(*arguments: Any) -> Any:
        uneven = [i for i in open_shapes if isinstance(arguments[i], (RaggedColumn, Uneven))]
        if not (uneven or sizes):
            return kernel(*arguments)
        result, given = None, list(arguments)
        if ragged is not None and not any(isinstance(arguments[i], Uneven) for i in uneven):
            for i in open_shapes:
                if ragged is not BY_ITEM or i not in uneven:
                    given[i] = Runs.viewing(given[i])
            if ragged is BY_ITEM:
                result = _by_item(kernel, given, traced, open_shapes)
            else:
                result = ragged(*given)
        return _by_groups(kernel, step, arguments, traced, uneven) if result is None else result

    return run


def _by_item(kernel: Kernel, given: list[Any], traced: list[int], ragged: list[int]) -> Any:
    """Run a kernel on ragged rows in one call, by treating each item as a row of length 1."""
    first = given[ragged[0]]
    if not (count := first.splits[-1]) or not all(are_aligned(first, given[i]) for i in ragged):
        return None
    for i in traced:
        if i in ragged:
            given[i] = column.grouped(given[i].values, int(count), 1)
        else:
            given[i] = repeated_rows(given[i], first.lengths)
    return RaggedColumn(column.ungrouped(kernel(*given))[0], first.splits)


def are_aligned(one: RaggedColumn, other: RaggedColumn) -> bool:
    """Whether two columns' rows have the same lengths."""
    return one.splits is other.splits or not np.count_nonzero(one.splits != other.splits)


def _by_groups(
    kernel: Kernel, step: Value, arguments: Sequence[Any], traced: list[int], uneven: list[int]
) -> Any:
    sizes, window_of = _sizes(step), step.primitive and step.primitive.window
    keys = [_shapes(arguments[i]) for i in uneven] + [arguments[i][:, None] for i in sizes]
    groups, parts = list(_groups(np.hstack(keys, dtype=np.int64, casting="unsafe"))), []
    for rows in groups:
        given = list(arguments)
        for i in sizes:
            given[i] = int(given[i][rows[0]])
        for i in set(traced) - set(sizes):
            window: Window = ()
            if window_of and isinstance(given[i], Uneven):
                window = window_of(keys[0][rows[0]], *given[1:], **dict(step.parameters))
            given[i] = _dense(given[i], rows, window)
        parts.append(kernel(*given))
    if isinstance(parts[0], list):
        return [interleaved(groups, results) for results in zip(*parts, strict=True)]
    return interleaved(groups, parts)


def interleaved(groups: Sequence[Array], parts: Sequence[Any]) -> Column:
    """One column that has each part's leaves at its group's rows."""
    if len(parts) == 1:
        return parts[0]  # type: ignore[no-any-return]
    count = sum(map(len, groups))
    if len(set(map(column.layout, parts))) == 1 and isinstance(parts[0], np.ndarray):
        dense = np.empty((count, *parts[0].shape[1:]), parts[0].dtype)
        for rows, part in zip(groups, parts, strict=True):
            dense[rows] = part
        return dense
    if len(parts) == 2 and (runs := _interleaved_runs(groups, parts, count)) is not None:
        return runs
    order = np.empty(count, np.int64)
    order[np.concatenate(groups)] = np.arange(count)
    return column.take(joined(parts), order)


def _interleaved_runs(groups: Sequence[Array], parts: Sequence[Any], count: int) -> Column | None:
    """As `interleaved` with one copy, if the parts are numbers that differ only in length."""
    if not all(isinstance(part, RaggedColumn | np.ndarray) for part in parts):
        return None
    runs = list(map(Runs.viewing, parts))
    like = runs[0].source
    if not isinstance(like, np.ndarray) or len({column.layout(x.source) for x in runs}) > 1:
        return None
    if any(isinstance(part, RaggedColumn) and part.size is not None for part in parts):
        return None
    lengths = np.empty(count, np.int64)
    for rows, part in zip(groups, runs, strict=True):
        lengths[rows] = part.lengths
    splits = splits_of(lengths)
    values = empty_items(splits[-1], like.shape[1:], like.dtype)
    for rows, part in zip(groups, runs, strict=True):
        part.copy_to(values, splits[rows])
    return RaggedColumn(values, splits)


def to_block(block: Columns, marked: Sequence[bool]) -> Block:
    """Replace uneven columns by plain arrays where shapes agree, or fall back to `Rows`.

    A leaf that is `marked` is ragged in its spec, and stays ragged.
    """
    columns = [
        source if mark or not isinstance(source, RaggedColumn | Uneven) else _dense_if_even(source)
        for source, mark in zip(block.columns, marked, strict=True)
    ]
    block = Columns(block.structure, columns, len(block), block.origins)
    if any(isinstance(source, Uneven) for source in columns):
        return Rows(list(block.elements()), block.origins)
    return block


def _dense_if_even(source: RaggedColumn | Uneven) -> Column:
    shapes = _shapes(source)
    return _dense(source, np.arange(len(source))) if (shapes == shapes[0]).all() else source


def joined(parts: Sequence[Any]) -> Column:
    """The columns end to end: dense if their shapes agree, and otherwise ragged or uneven."""
    if not any(isinstance(part, Uneven) for part in parts):
        if len(set(map(column.layout, parts))) == 1:
            return column.join(parts)
        ragged = [RaggedColumn.of(part, 0) for part in parts]
        if len({column.layout(part.values) for part in ragged}) == 1:
            return RaggedColumn.concatenate(ragged)
    return Uneven([leaf for part in parts for leaf in column.leaves(part)])


def _shapes(source: RaggedColumn | Uneven) -> Array:
    return source.shapes if isinstance(source, Uneven) else source.lengths[:, None]


def _groups(keys: Array) -> Iterator[Array]:
    order = np.lexsort(keys.T)
    ordered = keys[order]
    return iter(np.split(order, np.flatnonzero((ordered[1:] != ordered[:-1]).any(axis=1)) + 1))


def _dense(source: Column, rows: Array, window: Window = ()) -> Column:
    """The given rows, which all have one shape, as a dense column."""
    if isinstance(source, RaggedColumn):
        starts, size = source.splits[rows], int(source.splits[rows[0] + 1] - source.splits[rows[0]])
        values = source.values
        if len(rows) == 1:
            values = column.borrowed(values[int(starts[0]) : int(starts[0]) + size])
        elif len(rows) < len(source):
            values = column.take(values, (starts[:, None] + np.arange(size)).reshape(-1))
        return column.grouped(values, len(rows), size)
    taken = source if len(rows) == len(source) else column.take(source, rows)
    if not isinstance(taken, Uneven):
        return taken
    array = taken.dense(window)
    return Text.of(array, type(next(array.flat, ""))) if array.dtype == object else array


def row_ids(lengths: Array) -> Array:
    """The row index of each item, for rows of these lengths."""
    return np.repeat(np.arange(len(lengths)), lengths)


def kept_items(values: Column, lengths: Array, kept: Array) -> RaggedColumn:
    """Rows of these lengths, without the items for which `kept` is false."""
    indices = np.flatnonzero(kept)
    return RaggedColumn(column.take(values, indices), indices.searchsorted(splits_of(lengths)))
