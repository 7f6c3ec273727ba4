"""How users declare the features of a tf.Example."""

import math
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from feedline.base.arguments import integer, listed
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.signature import declared_cast
from feedline.data.spec import TensorSpec, dtype_name
from feedline.functions.example import partitions
from feedline.tracing.rules import library


@dataclass(frozen=True)
class FixedLenFeature:
    """A feature whose values fill one `shape` in every record, such as `[]` for a scalar.

    `dtype` is `np.int64`, `np.float32`, `bytes`, or `str` to decode it as UTF-8. A record that
    lacks the feature gets `default_value`, which is one value or has that shape. Without a default,
    such a record is an error.
    """

    shape: Any
    dtype: Any
    default_value: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        _normalize(self, shape=_shape(self.shape))
        if self.default_value is not None:
            values = values_of(self.default_value, self.dtype)
            if values.size not in (1, math.prod(self.shape)):
                raise InvalidArgumentError(
                    f"Expected a default of shape {self.shape}, but got {self.default_value!r}."
                )
            _normalize(self, default_value=values.tolist())


@dataclass(frozen=True)
class VarLenFeature:
    """A feature with any number of values: a vector, which `batch` makes into a `Ragged`.

    `dtype` is as for `FixedLenFeature`. A record that lacks the feature gives an empty vector.
    """

    dtype: Any

    def __post_init__(self) -> None:
        _normalize(self)


@dataclass(frozen=True)
class FixedLenSequenceFeature:
    """A feature with any number of steps of one `shape`, on a leading axis.

    With `allow_missing`, a record that lacks it has no steps. The flag is required unless the
    feature is a SequenceExample's list. `parse_example` pads a batch to its longest record with
    `default_value`, or else with zeros or empty strings.
    """

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None

    def __post_init__(self) -> None:
        _normalize(self, shape=_shape(self.shape))
        if not math.prod(self.shape):
            raise InvalidArgumentError(f"Expected steps with values, but shape is {self.shape}.")
        if self.default_value is not None:
            if (values := values_of(self.default_value, self.dtype)).size != 1:
                raise InvalidArgumentError(f"Expected one value to pad with, but got {values}.")
            _normalize(self, default_value=values.item())


@dataclass(frozen=True)
class RaggedFeature:
    """A feature whose values are cut into rows, as a `Ragged`. Without partitions it is a vector.

    The values are those of `value_key`, or else of the feature's own name. Each of `partitions`
    adds an axis, and the first is the outermost. `RowSplits`, `RowLengths`, `RowStarts`,
    `RowLimits` and `ValueRowIds` take the name of an int64 feature that describes the rows, and
    `UniformRowLength` takes their length. They are always checked, whatever `validate` says.

    >>> import feedline as fl
    >>> record = fl.io.serialize_example({"ids": [5, 6, 7], "sizes": [2, 1]})
    >>> rows = fl.io.RaggedFeature(np.int64, partitions=[fl.io.RaggedFeature.RowLengths("sizes")])
    >>> fl.io.parse_single_example(record, {"ids": rows})["ids"].to_list()
    [[5, 6], [7]]
    """

    RowSplits = partitions.RowSplits
    RowLengths = partitions.RowLengths
    RowStarts = partitions.RowStarts
    RowLimits = partitions.RowLimits
    ValueRowIds = partitions.ValueRowIds
    UniformRowLength = partitions.UniformRowLength

    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = np.int32
    validate: bool = False

    def __post_init__(self) -> None:
        given, splits = listed("partitions", self.partitions), np.dtype(self.row_splits_dtype)
        if not all(isinstance(partition, partitions.Partition) for partition in given or ()):
            raise InvalidTypeError(
                f"Expected partitions such as RaggedFeature.RowLengths('key'), but got {given}."
            )
        if splits not in (np.int32, np.int64):
            raise InvalidTypeError(f"row_splits_dtype must be int32 or int64, but is {splits}.")
        _normalize(self, partitions=given or (), row_splits_dtype=splits)


Feature = FixedLenFeature | VarLenFeature | FixedLenSequenceFeature | RaggedFeature


def values_of(default: Any, dtype: Any) -> Array:
    """A default as an array of a feature's dtype."""
    values = np.array(default, object if dtype in (str, bytes) else None)
    if dtype not in (str, bytes) and values.dtype.kind in "biuf":
        return declared_cast(values, dtype)
    if dtype in (str, bytes) and all(isinstance(item, str | bytes) for item in values.flat):
        for index, item in enumerate(values.flat):
            raw = item.encode() if isinstance(item, str) else bytes(item)
            values.flat[index] = raw.decode() if dtype is str else raw
        return values
    raise InvalidTypeError(f"Expected a default of {dtype_name(dtype)}, but got {default!r}.")


def _normalize(feature: Feature, **fields: Any) -> None:
    """Validate a new feature's dtype, and set it and `fields` on the frozen dataclass."""
    dtype = TensorSpec((), np.float32 if feature.dtype is float else feature.dtype).dtype
    if dtype_name(dtype) not in ("int64", "float32", "str", "bytes"):
        raise InvalidTypeError(
            f"A feature holds int64, float32, bytes or str, not {dtype_name(dtype)}. "
            "Convert it after parsing."
        )
    for name, value in {**fields, "dtype": dtype}.items():
        object.__setattr__(feature, name, value)


def _shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if np.iterable(shape) else [shape]
    return tuple(integer("A size of a feature's shape", size, 0) for size in sizes)


for _class in (*get_args(Feature), *get_args(partitions.Partition)):
    library.allow(_class)
    library.allow_constants(_class)
