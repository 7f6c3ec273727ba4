"""Converts a dataset's Arrow arrays to columns, with the values that its features stand for.

Features are told by their attributes, so that a kind that `datasets` adds later is read too.
"""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow
from pyarrow import types

from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.elements import object_array
from feedline.data.list_column import ListColumn
from feedline.data.object_column import ObjectColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.formats.arrow.columns import Conversion, is_list, leaf_dtype, size_of_array

_PATH_BYTES = 1 << 17
"""A guess at the size of a file of which only the path is stored."""


def is_media(feature: Any) -> bool:
    """Whether a feature is stored as a file's bytes or path, as images, audio and video are."""
    kind = getattr(feature, "pa_type", None)
    return kind is not None and types.is_struct(kind) and {"bytes", "path"} == set(kind.names)


def is_encoded(feature: Any) -> bool:
    """Whether a feature, or one within it, is stored otherwise than it is given."""
    if isinstance(feature, dict):
        return any(map(is_encoded, feature.values()))
    if hasattr(feature, "feature"):
        return is_encoded(feature.feature)
    return is_media(feature) or _is_json(feature)


def decoded(value: Any, feature: Any) -> Any:
    """A stored value, in Python's types, with media as their bytes and JSON parsed."""
    if value is None:
        return None
    if isinstance(feature, dict):
        return {name: decoded(item, feature.get(name)) for name, item in value.items()}
    if hasattr(feature, "feature"):
        return [decoded(item, feature.feature) for item in value]
    if is_media(feature) and isinstance(value, dict):
        return _read(value["path"]) if value.get("bytes") is None else value["bytes"]
    return json.loads(value) if _is_json(feature) and isinstance(value, str) else value


def caster(feature: Any) -> Callable[[Any], Any]:
    """A function that gives Python's numbers the dtypes that a feature's columns would have."""
    if isinstance(feature, dict):
        casts = {name: caster(child) for name, child in feature.items()}
        return _unless_missing(lambda row: {x: casts.get(x, _same)(row[x]) for x in row})
    if (dtype := _number_dtype(feature)) is not None:
        return _unless_missing(dtype.type)
    if hasattr(feature, "shape") and _is_number(pyarrow.type_for_alias(feature.dtype)):
        return _unless_missing(lambda rows: np.array(rows, feature.dtype))
    dtype = _number_dtype(getattr(feature, "feature", None))
    if dtype is not None and issubclass(item := _item_class(dtype), np.generic):
        return _unless_missing(lambda items: list(map(_unless_missing(item), items)))
    return _same


def _same(value: Any) -> Any:
    return value


def _unless_missing(cast: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else cast(value)


def _number_dtype(feature: Any) -> np.dtype[Any] | None:
    kind = getattr(feature, "pa_type", None)
    if kind is None or not _is_number(kind):
        return None
    dtype: np.dtype[Any] = np.dtype(leaf_dtype(kind))
    return dtype


def _is_json(feature: Any) -> bool:
    return getattr(feature, "_type", None) == "Json" and feature.decode


def _read(path: str | None) -> bytes | None:
    if path is None:
        return None
    if "::" in path:  # A member of an archive, in a notation of the library's own.
        from datasets.utils.file_utils import xopen

        File(path.rpartition("::")[2]).note()
        opened = xopen(path, "rb")
    else:
        opened = File.of(path).open()
    with opened as file:
        return bytes(file.read())


class Converter:
    """Converts one column. The choice of how is made once, so that no dtype changes midway."""

    def __init__(self, feature: Any, kind: Any, nulls: set[tuple[str, ...]]):
        """`nulls` has the `null_paths` of all the rows that will be converted."""
        self._feature, self._kind = feature, kind
        self._has_nulls = () in nulls
        self._cast = caster(feature)
        self._fields: dict[str, Converter] | None = None
        if types.is_struct(kind) and kind.num_fields and not (is_media(feature) or self._has_nulls):
            features = feature if isinstance(feature, dict) else {}
            self._fields = {
                x.name: Converter(
                    features.get(x.name),
                    x.type,
                    {path[1:] for path in nulls if path[:1] == (x.name,)},
                )
                for x in kind
            }

    @property
    def is_regular(self) -> bool:
        """Whether columns can stand for the values in every stage, batches included."""
        if self._fields is not None:
            return all(field.is_regular for field in self._fields.values())
        if is_media(self._feature) or _is_text(self._kind):
            return True
        if is_list(self._kind) and types.is_struct(self._kind.value_type):
            return not (self._has_nulls or is_media(getattr(self._feature, "feature", None)))
        return self._is_plain

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the values are scalars, flat lists or arrays, with no nulls."""
        kind = self._kind
        if self._has_nulls or is_encoded(self._feature):
            return False
        if (shape := getattr(self._feature, "shape", None)) is not None:
            return None not in shape[1:] and _is_number(pyarrow.type_for_alias(kind.value_type))
        if is_list(kind):
            return _is_number(kind.value_type) or _is_text(kind.value_type)
        is_time = types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
        return _is_number(kind) or _is_text(kind) or is_time

    def columns(self, array: Any) -> Any:
        """The array as a nest with a column for each leaf."""
        if self._fields is not None:
            pairs = zip(self._fields.items(), array.flatten(), strict=True)
            return {name: field.columns(child) for (name, field), child in pairs}
        if is_media(self._feature) and not self._has_nulls:
            return self._media(array)
        if not self._is_plain:
            return self._objects(array)
        if hasattr(self._feature, "shape"):
            return _arrays(array.storage, self._feature.shape)
        return _lists(array) if is_list(self._kind) else _scalars(array)

    def value(self, array: Any, row: int) -> Any:
        """One row of `columns`, which for a number, text or a list is quicker without them."""
        if self._fields is not None:
            return {name: x.value(array.field(name), row) for name, x in self._fields.items()}
        if self._is_cast:
            return self._cast(array.slice(row, 1).to_pylist()[0])
        return next(iter(column.leaves(self.columns(array.slice(row, 1)))))

    @cached_property
    def _is_cast(self) -> bool:
        kind = self._kind
        return self._is_plain and (is_list(kind) or _is_number(kind) or _is_text(kind))

    def _media(self, array: Any) -> Any:
        if not (stored := array.field("bytes")).null_count:
            return _scalars(stored)
        files = [decoded(value, self._feature) for value in array.to_pylist()]
        if None in files:
            raise InvalidArgumentError("An image or a recording has neither bytes nor a path.")
        return Text(object_array(files), bytes)

    def _objects(self, array: Any) -> ObjectColumn:
        item_bytes = size_of_array(array) // max(len(array), 1)
        if self.is_regular and not is_encoded(self._feature):
            return ObjectColumn(array, item_bytes)
        values = getattr(array, "storage", array).to_pylist()
        if is_encoded(self._feature):
            values = [decoded(value, self._feature) for value in values]
        return ObjectColumn(object_array(values), item_bytes)


def null_paths(array: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The structs, lists and scalars that have nulls. Those of a list's items count as its own."""
    array = getattr(array, "storage", array)
    if array.null_count:
        yield path
    elif types.is_struct(array.type):
        for name, child in zip(array.type.names, array.flatten(), strict=True):
            yield from null_paths(child, (*path, name))
    elif is_list(array.type) and not types.is_struct(array.type.value_type):
        yield from null_paths(array.flatten(), path)


def unstored_bytes(feature: Any, array: Any) -> int:
    """An estimate of the size of the files that the array holds only the paths of."""
    if is_media(feature):
        return _PATH_BYTES * int(array.field("bytes").null_count)
    if isinstance(feature, dict):
        return sum(unstored_bytes(x, array.field(name)) for name, x in feature.items())
    return unstored_bytes(feature.feature, array.flatten()) if hasattr(feature, "feature") else 0


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _is_text(kind: Any) -> bool:
    return kind in (
        pyarrow.string(),
        pyarrow.large_string(),
        pyarrow.binary(),
        pyarrow.large_binary(),
    )


def _scalars(array: Any) -> Any:
    return Conversion(array.type, frozenset()).columns(array)


def _item_class(dtype: np.dtype[Any]) -> type:
    """The class of a list's numbers. Integers are Python's, so that none overflows its dtype."""
    if dtype.kind in "iu" and dtype != np.uint64:
        return int
    return {"bool": bool, "float64": float}.get(dtype.name, dtype.type)


def _lists(array: Any) -> ListColumn:
    values = _scalars(array.flatten())
    item = values.dtype if isinstance(values, Text) else _item_class(values.dtype)
    if item is int:
        values = values.astype(np.int64, copy=False)
    if types.is_fixed_size_list(array.type):
        return ListColumn(column.grouped(values, len(array), array.type.list_size), (item,))
    return ListColumn(RaggedColumn(values, splits_of(array.value_lengths().to_numpy())), (item,))


def _arrays(array: Any, shape: tuple[Any, ...]) -> Any:
    """`Array2D` and its kin are stored as nested lists. Only their first axis may vary."""
    items, lengths = array, array.value_lengths().to_numpy()
    for _ in shape:
        items = items.flatten()
    values = _scalars(items).reshape(int(lengths.sum()), *shape[1:])
    if shape[0] is None:
        return RaggedColumn(values, splits_of(lengths))
    return values.reshape(len(array), *shape)
