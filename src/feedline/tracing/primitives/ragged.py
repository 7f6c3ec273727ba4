"""Kernels that index, join and pad all the ragged rows of a block at once.

A function whose first parameter is `result` is a primitive's `lower_ragged`, and gives `None` for a
step that it does not cover. Operands of varying length reach the kernels as `Runs`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array, to_element
from feedline.data.ragged import ranges
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.tracing.ir.program import Type, Value, shape_of
from feedline.tracing.ir.runs import Runs, empty_items, repeated_rows, runs_of
from feedline.tracing.ir.uneven import BY_ITEM, are_aligned, broadcasting, kept_items
from feedline.tracing.primitives.slots import OperandSlot, fill_slots

_ALL = slice(None)
_FAR = 1 << 61
"""Longer than any row. A bound is clipped to it, so that arithmetic on bounds can't overflow."""


def bounds_first_axis(key: tuple[Any, ...], sizes: Sequence[Value]) -> bool:
    """Whether a key's only computed integers are the start and stop of its first item."""
    bounds = (key[0].start, key[0].stop) if type(key[0]) is slice else ()
    return len(sizes) == sum(isinstance(x, OperandSlot) for x in bounds) and _are_small(sizes)


def _are_small(integers: Sequence[Any]) -> bool:
    return all(np.can_cast(x.type.dtype, np.int64) for x in integers if isinstance(x, Value))


def extent(part: slice, bounds: Sequence[Array], sizes: Any) -> tuple[Any, Array]:
    """Where a slice starts in rows of these sizes, and how many items it has."""
    step = part.step or 1
    least, most = (0, sizes) if step > 0 else (-1, sizes - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if isinstance(bound, OperandSlot):
            bound = bounds[bound.number].astype(np.int64, copy=False)
            if bound.min() < 0:
                bound = np.maximum(np.where(bound < 0, bound + sizes, bound), least)
            return np.minimum(bound, most)
        if bound < 0:
            return np.maximum(sizes + max(bound, -_FAR), least)
        return np.minimum(min(bound, _FAR), most)

    if step > 0:
        start, stop = clamped(part.start, least), clamped(part.stop, most)
    else:
        start, stop = clamped(part.start, most), clamped(part.stop, least)
    lengths = np.maximum(stop - start if step == 1 else -((start - stop) // step), 0)
    return start if np.ndim(start) else np.full(len(lengths), start), lengths


def _positions(rows: Runs, indices: Any) -> Array:
    """Where each row's indices point in `rows.source`. `indices` is dense or `Runs`."""
    starts, sizes = rows.starts, rows.lengths
    if isinstance(indices, Runs):
        starts, sizes = starts.repeat(indices.lengths), sizes.repeat(indices.lengths)
        indices = indices.values
    if (rank := np.ndim(indices)) > 1:
        starts, sizes = (x.reshape(-1, *[1] * (rank - 1)) for x in (starts, sizes))
    indices = indices + sizes * (indices < 0)
    if np.count_nonzero(indices.view(np.uint64) >= sizes.view(np.uint64)):
        raise IndexError
    return starts + indices  # type: ignore[no-any-return]


def _is_unit(part: Any) -> bool:
    return type(part) is slice and part.step in (None, 1)


def slice_rows(result: Type, operand: Value, *sizes: Value, key: Any, **_: Any) -> Any:
    first, rest = key[0], (_ALL, *key[1:])
    if first == _ALL and not sizes:
        return BY_ITEM
    step = first.step if type(first) is slice else None
    is_known = first is not None and (step is None or (type(step) is int and 0 < abs(step) < _FAR))
    if not (is_known and bounds_first_axis(key, sizes)) or (result.is_text and len(key) > 1):
        return None

    def kernel(source: Column, *bounds: Array) -> Column:
        rows = Runs.viewing(source)
        items = rows.source[rest] if len(rest) > 1 else rows.source  # type: ignore[index]
        if type(first) is int:
            return column.take(items, _positions(rows, first))
        starts, lengths = extent(first, bounds, rows.lengths)
        if _is_unit(first):
            return runs_of(items, rows.starts + starts, lengths)
        places = ranges(0, lengths) * step + (rows.starts + starts).repeat(lengths)
        return Runs(column.take(items, places), None, lengths)

    return kernel


def take(result: Type, operand: Any, indices: Any, *, axis: int) -> Any:
    is_ragged = None in shape_of(indices)
    if axis:
        return None if isinstance(indices, Value) else BY_ITEM
    if not isinstance(operand, Value):
        return BY_ITEM

    def kernel(source: Column, picks: Any) -> Column:
        rows = Runs.viewing(source)
        places = _positions(rows, picks if isinstance(indices, Value) else np.asarray(picks)[None])
        items: Any = column.take(rows.source, places.reshape(-1))
        shape = (*places.shape, *operand.type.item_shape)
        taken = Text(items.values, items.dtype, shape) if result.is_text else items.reshape(shape)
        return RaggedColumn(taken, picks.splits) if is_ragged else taken

    return kernel


def compress(result: Type, operand: Value, mask: Value) -> Any:
    def kernel(source: Column, flags: Column) -> Column | None:
        rows, kept = Runs.viewing(source), Runs.viewing(flags)
        if not are_aligned(rows, kept):
            return None
        return kept_items(rows.values, rows.lengths, kept.values)

    return kernel if mask.type.rank == 1 else None


def _copied(source: Any, kind: Type) -> Runs:
    if isinstance(source, Runs):
        source.copy_to(items := empty_items(source.splits[-1], kind.item_shape, kind.dtype), None)
        return Runs(items, None, source.lengths)
    dense = empty_items(len(source), source.shape[1:], kind.dtype)
    dense[...] = source
    return Runs.viewing(dense)


def _as_typed(rows: Runs, kind: Type) -> Column:
    """Packed rows, as a dense column if their type gives them one length."""
    return rows if kind.shape[0] is None else column.grouped(rows.values, len(rows), kind.shape[0])


def _part_rank(target: Value, key: tuple[Any, ...]) -> int:
    """The rank of what the key picks from one item along the first axis."""
    item = np.broadcast_to(0, target.type.item_shape)
    return np.ndim(item[key[1:]])


def assign(result: Type, target: Value, new: Any, *indices: Value, key: Any, axes: Any) -> Any:
    if isinstance(key[0], np.ndarray):
        return None
    if key[0] == _ALL and 0 not in axes:
        region = Type.of([None] * (_part_rank(target, key) + 1), result.dtype)
        return broadcasting(region, new) if None in result.shape and not axes else None
    if any(isinstance(item, np.ndarray) or item is None for item in key) or len(axes) > 1:
        return None
    if type(key[0]) is slice and not axes:
        return assign_slice(result, target, new, key=key)
    is_many = bool(indices and indices[0].type.rank)
    if axes not in ((), (0,)) or None in shape_of(new):
        return None
    if is_many and isinstance(new, Value):
        return None
    missing = [None] * (_part_rank(target, key) - len(shape_of(new)))

    def kernel(source: Column, values: Any, *picks: Any) -> Column:
        rows = _copied(source, result)
        places = _positions(rows, picks[0] if picks else key[0])
        rows.values[places, *key[1:]] = values[_ALL, *missing] if isinstance(new, Value) else values
        return _as_typed(rows, result)

    return kernel


def assign_slice(result: Type, target: Value, new: Any, *sizes: Value, key: Any) -> Any:
    is_basic = not any(isinstance(item, np.ndarray) for item in key)
    if not (is_basic and _is_unit(key[0]) and bounds_first_axis(key, sizes)):
        return None
    rank, shape = _part_rank(target, key), shape_of(new)
    has_rows = len(shape) > rank
    if None in shape and not has_rows:
        return None
    is_whole = all(item == _ALL for item in key[1:])
    is_whole &= shape[has_rows:] == target.type.shape[1:]
    missing = [None] * (rank - len(shape))

    def kernel(source: Column, values: Any, *bounds: Array) -> Column | None:
        rows = _copied(source, result)
        starts, lengths = extent(key[0], bounds, rows.lengths)
        values = values if isinstance(new, Value) else _for_each_row(values, len(rows))
        if has_rows:
            given = Runs.viewing(values)
        else:
            given = Runs(repeated_rows(values[_ALL, *missing], lengths), None, lengths)
        if np.count_nonzero(given.lengths != lengths):
            return None  # An error, or one item that is broadcast.
        if is_whole:
            given.copy_to(rows.values, rows.starts + starts)
        else:
            rows.values[ranges(rows.starts + starts, lengths), *key[1:]] = given.values
        return _as_typed(rows, result)

    return kernel


def _for_each_row(constant: Any, count: int) -> Array:
    one = np.array(to_element(constant), order="C")
    if one.dtype.kind not in "biufc" or not one.size:
        return np.broadcast_to(one, (count, *one.shape))
    return np.ndarray((count, *one.shape), one.dtype, one, 0, (0, *one.strides))


def stack(result: Type, *operands: Any, axis: int) -> Any:
    return BY_ITEM if axis % result.rank and all(None in shape_of(x) for x in operands) else None


def concatenate(result: Type, *operands: Any, axis: int) -> Any:
    if axis % result.rank:
        return stack(result, *operands, axis=axis)
    traced = [isinstance(operand, Value) for operand in operands]

    def kernel(*arguments: Any) -> Column:
        count = len(arguments[traced.index(True)])
        pairs = list(zip(arguments, traced, strict=True))
        parts = [Runs.viewing(x) if is_traced else x for x, is_traced in pairs]
        sizes: list[Any] = [x.lengths if isinstance(x, Runs) else len(x) for x in parts]
        lengths: Any = sum(sizes, np.zeros(count, np.int64))
        items = empty_items(
            lengths.sum(), result.item_shape, "O" if result.is_text else result.dtype
        )
        joined = Runs(Text.of(items, result.dtype) if result.is_text else items, None, lengths)
        places = joined.starts
        for part, size in zip(parts, sizes, strict=True):
            if isinstance(part, Runs):
                part.copy_to(items, places)
            else:
                items[places[:, None] + np.arange(size)] = part
            places = places + size
        return joined

    return kernel


def pad(result: Type, operand: Value, *sizes: Value, widths: Any, fill: Any) -> Any:
    first, *others = np.broadcast_to(np.array(widths, object), (result.rank, 2)).tolist()
    are_integers = all(isinstance(x, OperandSlot | int | np.signedinteger) for x in first)
    if not (are_integers and _are_small(sizes)) or any(x != 0 for pair in others for x in pair):
        return None
    blank = np.pad(np.zeros(0, result.dtype), (0, 1), constant_values=fill)[0]

    def kernel(source: Column, *bounds: Array) -> Column:
        rows = Runs.viewing(source)
        before, after = (np.asarray(x, np.int64) for x in fill_slots(first, bounds))
        if np.minimum(before, after).min() < 0:
            raise ValueError
        lengths = rows.lengths + before + after
        padded = Runs(empty_items(_total(lengths), result.item_shape, result.dtype), None, lengths)
        padded.values[...] = blank
        rows.copy_to(padded.values, padded.starts + before)
        return padded

    return kernel


def _total(lengths: Array) -> int:
    """The sum of computed lengths. One that is absurd must not wrap around to a small total."""
    if lengths.view(np.uint64).max() > _FAR // len(lengths):
        raise ValueError
    return int(lengths.sum())


def repeat(items: Column, counts: Array) -> Runs:
    """Each row's item, as many times as its count says. A negative count is an error."""
    _total(counts := counts.astype(np.int64))
    return Runs(repeated_rows(items, counts), None, counts)


def reshape(result: Type, operand: Value, *sizes: Value, shape: tuple[Any, ...]) -> Any:
    if sizes or not shape or result.is_text:
        return None
    before, after = math.prod(operand.type.item_shape), math.prod(shape[1:])

    def to_fixed_shape(rows: Runs) -> Column:
        if np.count_nonzero(rows.lengths * before != math.prod(shape)):
            raise ValueError
        return rows.values.reshape(len(rows), *shape)  # type: ignore[no-any-return]

    if result.shape[0] is not None:
        return to_fixed_shape

    def kernel(rows: Runs) -> Column:
        if operand.type.shape == result.shape:
            return rows
        if before == after:
            return RaggedColumn(rows.values.reshape(shape), rows.splits)
        lengths, left = np.divmod(rows.lengths * before, after)
        if left.any():
            raise ValueError
        return Runs(rows.values.reshape(shape), None, lengths)

    return kernel if before and after else None


def arange(result: Type, place: Value, *bounds: Any) -> Any:
    def kernel(places: Array, *given: Any) -> Column:
        start, stop = (np.asarray(x, np.int64) for x in (0, *given)[-2:])
        _total(lengths := np.maximum(stop, start) - start)
        return Runs(ranges(start, lengths), None, lengths)

    return kernel if len(bounds) < 3 else None
