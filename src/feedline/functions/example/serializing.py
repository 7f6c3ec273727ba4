"""Writing tf.Examples."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.arrow_strings import arrow_type, from_buffers, to_arrow
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged_column import RaggedColumn
from feedline.data.signature import declared_cast
from feedline.data.spec import TensorSpec, dtype_name
from feedline.data.text import Text, to_buffers
from feedline.functions.example.value_lists import DTYPES, KeyTable
from feedline.functions.operation import ColumnOperation, traceable
from feedline.kernels import example
from feedline.kernels.example import BYTES, FLOATS, INTEGERS
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import Traced, kind_of, resolved

_VARINT, _HEADER = 10, 11
"""The most bytes that an integer takes, and the most that a field's tag and length take."""


@traceable
def serialize_example(features: Mapping[str, Any]) -> bytes:
    """The bytes of a tf.Example, with a feature for each number, string or array in a dict.

    Arrays are flattened. Integers and booleans become int64, and floats are rounded to float32, as
    the format requires. `None` and `[]` give a feature without values, which parses as one that is
    missing.

    >>> import feedline as fl
    >>> record = fl.io.serialize_example({"size": [[1, 2], [3, 4]]})
    >>> fl.io.parse_single_example(record, {"size": fl.io.VarLenFeature(np.int64)})
    {'size': array([1, 2, 3, 4])}
    """
    if not isinstance(features, Mapping) or not all(isinstance(key, str) for key in features):
        raise InvalidTypeError(f"Expected a dict with names as its keys, but got {features!r:.80}.")
    if not features:
        return b"\n\0"
    names = tuple(sorted(features))
    leaves = [resolved(features[name]) for name in names]
    lists = tuple(i for i, x in enumerate(leaves) if isinstance(x, Traced) and kind_of(x).is_list)
    record: bytes = serializer_for(names, lists)(*leaves)
    return record


class _Serialize(ColumnOperation):
    takes_uneven = True

    def __init__(self, names: tuple[str, ...], lists: tuple[int, ...] = ()):
        """`lists` has the indices of the leaves that are lists, and so have no type when empty."""
        self._lists = lists
        self._keys = KeyTable(names)
        self.row_bytes = 6 * _HEADER * len(names)

    def types(self, *specs: TensorSpec) -> Any:
        for name, spec in zip(self._keys.names, specs, strict=True):
            _kind(name, spec)
        return Type.of((), bytes)

    def columns(self, *leaves: Any) -> Any:
        rows, names = len(leaves[0]), self._keys.names
        kinds, bounds = np.empty(len(names), np.int64), np.empty((len(names), rows + 1), np.int64)
        parts: dict[int, list[Any]] = {
            BYTES: [pyarrow.array([], arrow_type(bytes))],
            **{kind: [np.empty(0, DTYPES[kind])] for kind in (FLOATS, INTEGERS)},
        }
        sizes = dict.fromkeys(parts, 0)
        for index, (name, leaf) in enumerate(zip(names, leaves, strict=True)):
            signed = _kind(name, column.spec(leaf))
            kinds[index] = -abs(signed) if index in self._lists else signed
            values, splits = _flattened(leaf)
            parts[kind := abs(signed)].append(_as_kind(name, values, kind))
            bounds[index] = splits + sizes[kind]
            sizes[kind] += len(parts[kind][-1])

        strings, ends = to_buffers(pyarrow.concat_arrays(parts[BYTES]))
        integers, floats = np.concatenate(parts[INTEGERS]), np.concatenate(parts[FLOATS])
        overhead = rows * (self.row_bytes + len(self._keys.data) + _HEADER) + _HEADER * len(ends)
        data = np.empty(overhead + _VARINT * len(integers) + floats.nbytes + len(strings), np.uint8)
        splits, keys = np.empty(rows + 1, np.int64), (self._keys.data, self._keys.splits)
        example.write(*keys, kinds, bounds, integers, floats.view("B"), ends, strings, data, splits)
        return Text(from_buffers(data[splits[0] :].copy(), splits - splits[0], bytes), bytes)


serializer_for = functools.lru_cache(64)(_Serialize)
"""The cached operation that serializes one leaf for each of the given sorted names."""


def _kind(name: str, spec: TensorSpec) -> int:
    """A leaf's kind of list. Negated for float64, since an untyped `[]` has that dtype too."""
    if spec.ragged_rank:
        raise InvalidTypeError(
            f"The feature {name!r} is a Ragged. Write its values and row_lengths() as two features."
        )
    if spec.is_text:
        return BYTES
    if spec.dtype.kind not in "biuf":
        raise InvalidTypeError(
            f"A feature holds integers, floats or text, but {name!r} has {dtype_name(spec.dtype)}."
        )
    return INTEGERS if spec.dtype.kind != "f" else -FLOATS if spec.dtype == np.float64 else FLOATS


def _flattened(leaf: Any) -> tuple[Column, Array]:
    """A column's values, and the offset at which each row's values start."""
    values, splits = leaf, np.arange(len(leaf) + 1)
    if isinstance(leaf, RaggedColumn):
        values, splits = leaf.values, leaf.splits.astype(np.int64)
    return values, splits * math.prod(values.shape[1:])


def _as_kind(name: str, values: Any, kind: int) -> Any:
    if kind == BYTES:
        return to_arrow(values).view(arrow_type(bytes))
    if values.dtype == DTYPES[kind]:
        return values.ravel()
    try:
        return declared_cast(values.ravel(), DTYPES[kind])
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"The feature {name!r} has a value beyond the range of {DTYPES[kind]}."
        ) from None
