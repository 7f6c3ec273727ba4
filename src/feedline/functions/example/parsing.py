"""Parsing tf.Examples and SequenceExamples.

The parsers take all that the wire format allows: lists that are packed or not, fields in any order,
repeated keys and unknown fields.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec, dtype_name
from feedline.functions.example import feature_columns
from feedline.functions.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
)
from feedline.functions.example.value_lists import FEATURE_LISTS, KINDS, ExampleBlock, KeyTable
from feedline.functions.operation import ColumnOperation, require_text, shaped_like, traceable
from feedline.kernels import fixed_features
from feedline.tracing.ir.program import Type, UntraceableError

Features = Mapping[str, Feature]
_Items = tuple[tuple[str, Feature], ...]

_BYTES_PER_KEY = 40


@traceable
def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The features of a serialized tf.Example, as a dict in the order of their names.

    `features` has a declaration, such as a `FixedLenFeature`, for each name to give.
    `example_names` has no effect: in a pipeline, errors name the file and the record.

    >>> import feedline as fl
    >>> record = fl.io.serialize_example({"word": "hi", "ids": [4, 2]})
    >>> features = {"word": fl.io.FixedLenFeature([], str), "ids": fl.io.VarLenFeature(np.int64)}
    >>> fl.io.parse_single_example(record, features)
    {'ids': array([4, 2]), 'word': 'hi'}
    """
    parsed: dict[str, Any] = _example_parser(_items(features), False)(serialized)
    return parsed


@traceable
def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """As `parse_single_example`, but it takes a vector of records too.

    Each feature then has a leading axis for the records. A `VarLenFeature` gives a `Ragged`, and a
    `FixedLenSequenceFeature` is padded.
    """
    parsed: dict[str, Any] = _example_parser(_items(features), True)(serialized)
    return parsed


@traceable
def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A serialized SequenceExample as two dicts: its context, and its feature lists.

    `context_features` is as `parse_single_example`'s `features`. `sequence_features` has a
    `FixedLenSequenceFeature`, `VarLenFeature` or `RaggedFeature` for each list, which gives it with
    a leading axis of steps. `example_name` has no effect.
    """
    _items({**(context_features or {}), **(sequence_features or {})})  # Only to validate.
    context, lists = (_items(x) if x else () for x in (context_features, sequence_features))
    parsed: tuple[Any, Any] = _sequence_parser(context, lists)(serialized)
    return parsed


def _items(features: Features) -> _Items:
    if not isinstance(features, Mapping) or not features:
        raise InvalidArgumentError(f"Expected a dict with some features, but got {features!r}.")
    for key, feature in features.items():
        if not (isinstance(key, str) and isinstance(feature, Feature)):
            raise InvalidTypeError(
                "Expected names, each with a feature of fl.io such as FixedLenFeature, "
                f"but got {key!r}: {feature!r}."
            )
    return tuple(features.items())


class _FeatureMap:
    """Parses the requested features from a map of a record: its features or its feature lists."""

    def __init__(self, items: _Items):
        self.features = dict(sorted(items, key=lambda item: item[0]))
        dtypes: dict[str, Any] = {}
        for name, feature in self.features.items():
            for key, dtype in feature_columns.sources(name, feature):
                if dtype_name(dtypes.setdefault(key, dtype)) != dtype_name(dtype):
                    raise InvalidArgumentError(f"The feature {key!r} is declared with two dtypes.")
        self.keys, self.dtypes = KeyTable(list(dtypes)), list(dtypes.values())

    def types(self) -> dict[str, Type]:
        return {name: feature_columns.type_of(x) for name, x in self.features.items()}

    def columns(self, examples: ExampleBlock) -> dict[str, Any]:
        names = self.keys.names
        read = examples.read(examples.features(self.keys), names, self.dtypes)
        lists = dict(zip(names, read, strict=True))
        return {name: feature_columns.build(name, x, lists) for name, x in self.features.items()}


class _ContextMap(_FeatureMap):
    """Parses a tf.Example's features, with a one-pass fast path for numbers of a fixed shape."""

    def __init__(self, items: _Items):
        super().__init__(items)
        self._fixed = {
            name: x
            for name, x in self.features.items()
            if isinstance(x, FixedLenFeature) and not isinstance(x.dtype, type) and all(x.shape)
        }
        self._others = _FeatureMap(tuple(item for item in items if item[0] not in self._fixed))
        self._layout = (
            KeyTable(list(self._fixed)),
            np.array([KINDS[str(x.dtype)] for x in self._fixed.values()], np.int64),
            np.array([math.prod(x.shape) for x in self._fixed.values()], np.int64),
        )
        self.row_bytes = _BYTES_PER_KEY * len(self._others.features)

    def columns(self, examples: ExampleBlock) -> dict[str, Any]:
        # Alone, the fast path compiles sooner than the general one. Beside it, it is only faster.
        is_usable = self._fixed and (not self._others.features or fixed_features.read.is_ready())
        if not is_usable or (found := examples.fixed(*self._layout)) is None:
            return super().columns(examples)
        arrays, present = found
        columns = self._others.columns(examples) if self._others.features else {}
        whole = np.all(present, axis=1)
        for index, (name, feature) in enumerate(self._fixed.items()):
            columns[name] = values = arrays[index].reshape(len(examples), *feature.shape)
            if not whole[index]:
                values[~present[index]] = feature_columns.default_of(name, feature)
        return {name: columns[name] for name in self.features}


class _ParseExamples(ColumnOperation):
    takes_text = True

    def __init__(self, items: _Items, batches: bool):
        self._map = _ContextMap(items)
        self._batches = batches
        self._padded = {key: x for key, x in items if isinstance(x, FixedLenSequenceFeature)}
        self.row_bytes, self.is_row_by_row = self._map.row_bytes, not self._padded
        for key, feature in self._padded.items():
            if not feature.allow_missing:
                raise InvalidArgumentError(
                    f"Outside a feature list, {key!r} has to have allow_missing=True."
                )

    def types(self, *specs: TensorSpec) -> Any:
        if not (shape := self._shape(specs[0])):
            return self._map.types()
        if self._padded:
            raise UntraceableError("it pads each batch to a length of its own")
        return {key: _stacked(kind, shape[0]) for key, kind in self._map.types().items()}

    def columns(self, *leaves: Any) -> Any:
        shape = self._shape(column.spec(leaves[0]))
        parsed = self._map.columns(ExampleBlock(leaves[0]))
        if not shape:
            return parsed
        for key, feature in self._padded.items():
            parsed[key] = feature_columns.padded(parsed[key], feature)
        return {key: shaped_like(values, leaves[0]) for key, values in parsed.items()}

    def _shape(self, spec: TensorSpec) -> tuple[int | None, ...]:
        if self._batches:
            return require_text("parse_example", spec, min(len(spec.shape or ()), 1))
        return require_text("parse_single_example", spec, 0)


class _ParseSequences(ColumnOperation):
    def __init__(self, context: _Items, lists: _Items):
        self._context, self._lists = _ContextMap(context), _FeatureMap(lists)
        self.row_bytes = self._context.row_bytes + _BYTES_PER_KEY * len(lists)
        for key, feature in lists:
            if isinstance(feature, FixedLenFeature):
                raise InvalidTypeError(f"The feature list {key!r} needs a FixedLenSequenceFeature.")

    def types(self, *specs: TensorSpec) -> Any:
        require_text("parse_single_sequence_example", specs[0], 0)
        lists = self._lists.types()
        for key, feature in self._lists.features.items():
            if not isinstance(feature, FixedLenSequenceFeature):  # Its type has the steps already.
                lists[key] = _stacked(lists[key], None)
        return self._context.types(), lists

    def columns(self, *leaves: Any) -> Any:
        require_text("parse_single_sequence_example", column.spec(leaves[0]), 0)
        examples, names = ExampleBlock(leaves[0]), self._lists.keys.names
        entries = examples.locate(FEATURE_LISTS, self._lists.keys)
        lists, steps, present = {}, {}, {}
        for index, (key, dtype) in enumerate(zip(names, self._lists.dtypes, strict=True)):
            found, steps[key] = examples.steps(entries[:, index])
            (lists[key],) = examples.read(found, [key], [dtype])
            present[key] = (entries[:, index, 0] >= 0).all()

        def sequence(name: str, feature: Feature) -> RaggedColumn:
            first, *others = (key for key, _ in feature_columns.sources(name, feature))
            if not all(np.array_equal(steps[first], steps[key]) for key in others):
                raise InvalidArgumentError(f"The feature lists of {name!r} differ in their steps.")
            if isinstance(feature, FixedLenSequenceFeature):
                if not (feature.allow_missing or present[name]):
                    raise InvalidArgumentError(
                        f"The record has no feature list {name!r}. To take that for one without "
                        "steps, pass allow_missing=True."
                    )
                feature = FixedLenFeature(feature.shape, feature.dtype, feature.default_value)
            dtype = feature.row_splits_dtype if isinstance(feature, RaggedFeature) else np.int64
            splits = splits_of(steps[first]).astype(dtype)
            return RaggedColumn(feature_columns.build(name, feature, lists), splits)

        sequences = {name: sequence(name, x) for name, x in self._lists.features.items()}
        return self._context.columns(examples), sequences


# Cached, since a function that is not traced asks for the same parser for every record.
_example_parser = functools.lru_cache(64)(_ParseExamples)
_sequence_parser = functools.lru_cache(64)(_ParseSequences)


def _stacked(kind: Type, size: int | None) -> Type:
    rank = None if kind.ragged_rank is None else kind.ragged_rank + 1
    return Type.of((size, *kind.shape), kind.dtype)._replace(ragged_rank=rank)
