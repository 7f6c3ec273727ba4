"""Builds each declared feature's type and column from the value lists of a block of records."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.functions.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    values_of,
)
from feedline.functions.example.partitions import ByFeature
from feedline.functions.example.value_lists import ValueLists
from feedline.tracing.ir.program import Type


def sources(name: str, feature: Feature) -> list[tuple[str, Any]]:
    """The key and dtype of each list that a feature needs: its values, then its partitions."""
    if not isinstance(feature, RaggedFeature):
        return [(name, feature.dtype)]
    keys = [partition.key for partition in feature.partitions if isinstance(partition, ByFeature)]
    return [(feature.value_key or name, feature.dtype), *((k, np.dtype(np.int64)) for k in keys)]


def type_of(feature: Feature) -> Type:
    match feature:
        case FixedLenFeature(shape, dtype):
            return Type.of(shape, dtype)
        case FixedLenSequenceFeature(shape, dtype):
            return Type.of((None, *shape), dtype)
        case VarLenFeature(dtype):
            return Type.of([None], dtype)._replace(ragged_rank=0)
    # Trailing axes of uniform length are dense, and don't count towards the ragged rank.
    sizes = [getattr(partition, "length", None) for partition in feature.partitions]
    rank = max((axis for axis, size in enumerate(sizes, 1) if size is None), default=0)
    return Type.of([None, *sizes], feature.dtype)._replace(ragged_rank=rank)


def build(name: str, feature: Feature, lists: Mapping[str, ValueLists]) -> Column:
    match feature:
        case FixedLenFeature():
            return _fixed(name, feature, lists[name])
        case FixedLenSequenceFeature(shape):
            values, counts, _ = lists[name]
            steps = _divided(name, counts, math.prod(shape))
            return RaggedColumn(_shaped(values, (int(steps.sum()), *shape)), splits_of(steps))
        case VarLenFeature():
            return RaggedColumn(lists[name].values, splits_of(lists[name].counts))
    values, counts, _ = lists[feature.value_key or name]
    for partition in reversed(feature.partitions):
        if isinstance(partition, ByFeature):
            given, numbers, _ = lists[partition.key]
            rows = partition.lengths(RaggedColumn(given, splits_of(numbers)), counts)
            values, counts = RaggedColumn(values, splits_of(rows.values)), rows.lengths
        else:
            counts = _divided(name, counts, partition.length)
            values = column.grouped(values, int(counts.sum()), partition.length)
    return RaggedColumn(values, splits_of(counts)).with_splits_as(feature.row_splits_dtype)


def padded(steps: RaggedColumn, feature: FixedLenSequenceFeature) -> Column:
    is_text, filler = isinstance(feature.dtype, type), feature.default_value
    dense = steps.stacked().to_dense(feature.dtype() if is_text and filler is None else filler)
    return Text.of(dense, feature.dtype) if is_text else dense


def default_of(name: str, feature: FixedLenFeature) -> Array:
    if feature.default_value is None:
        raise InvalidArgumentError(
            f"The record lacks the feature {name!r}, and that has no default_value."
        )
    default = values_of(feature.default_value, feature.dtype)
    return default.reshape(() if default.size == 1 else feature.shape)


def _fixed(name: str, feature: FixedLenFeature, found: ValueLists) -> Column:
    values, counts, present = found
    size, rows = math.prod(feature.shape), len(counts)
    if (counts == size).all() and (size or present.all()):
        return _shaped(values, (rows, *feature.shape))
    if (wrong := counts[present & (counts != size)]).size:
        raise InvalidArgumentError(
            f"Expected the feature {name!r} to have {size} value(s), for its shape "
            f"{feature.shape}, but it has {wrong[0]}. If that varies, use a VarLenFeature."
        )
    default = default_of(name, feature)
    filled = np.empty((rows, size), default.dtype)
    filled[present] = column.stacked(_shaped(values, (int(present.sum()), size)))
    filled[~present] = default.ravel()
    filled = filled.reshape(rows, *feature.shape)
    return Text.of(filled, feature.dtype) if isinstance(values, Text) else filled


def _divided(name: str, counts: Array, size: int) -> Array:
    if (wrong := counts[counts % size != 0]).size:
        raise InvalidArgumentError(
            f"Expected the feature {name!r} to have a multiple of {size} values, but it has "
            f"{wrong[0]}."
        )
    return counts // size


def _shaped(values: Any, shape: tuple[int, ...]) -> Column:
    if isinstance(values, Text):
        return Text(values.values, values.dtype, shape)
    shaped: Array = values.reshape(shape)
    return shaped
