"""Decodes the tf.Examples of TensorFlow Datasets, in steps that a trace can hold."""

import functools
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import column, nest
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.formats.tfds.features import Leaf, Shape, unsupported
from feedline.functions.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from feedline.functions.example.parsing import parse_single_example
from feedline.functions.image.decoding.decoders import decode_image
from feedline.functions.operation import ColumnOperation, PerValueOperation, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.rules import library

_STORED = {"b": np.int64, "i": np.int64, "u": np.int64, "f": np.float32}
"""By a dtype's kind, what a tf.Example holds it as."""

library.allow_constants(Leaf)


@traceable
def decode_example(leaves: tuple[Leaf, ...], keys: Any, record: bytes) -> Any:
    """The record as nested dicts or, given a nest of names for `keys`, as that nest."""
    parsed = parse_single_example(record, declarations(leaves))
    example: dict[str, Any] = {}
    for leaf in leaves:
        parent = example
        for name in leaf.path[:-1]:
            parent = parent.setdefault(name, {})
        parent[leaf.path[-1]] = _decoded(leaf, parsed)
    return example if keys is None else nest.map_leaves(example.__getitem__, keys)


@functools.lru_cache(16)
def declarations(leaves: tuple[Leaf, ...]) -> dict[str, Feature]:
    """What to parse from each record. Raises for a leaf that can't be decoded."""
    features = {}
    for leaf in leaves:
        if leaf.encoding == "audio" or (leaf.encoding and len(leaf.lengths) > 1):
            what = (
                "audio files" if leaf.encoding == "audio" else "nested sequences of encoded items"
            )
            raise InvalidArgumentError(
                f"The feature {leaf.key!r} holds {what}, which are not decoded. To get their "
                f"bytes, pass skip_decoding=[{leaf.key!r}]."
            )
        if leaf.stores_shape:
            rank = len(leaf.shape)
            features[f"{leaf.key}/shape"] = _declared(leaf, np.int64, (rank,))
            features[f"{leaf.key}/value"] = _declared(leaf, bytes, ())
        elif leaf.encoding:
            features[leaf.key] = _declared(leaf, bytes, ())
        else:
            stored = leaf.dtype if isinstance(leaf.dtype, type) else _STORED[leaf.dtype.kind]
            features[leaf.key] = _declared(leaf, stored, leaf.shape)
    return features


def _declared(leaf: Leaf, dtype: Any, item: Shape) -> Feature:
    shape: Any = (*leaf.lengths, *item)
    if len(leaf.lengths) > 1 and None not in item:
        rows = [f"{leaf.key}/ragged_row_lengths_{i}" for i in range(len(leaf.lengths) - 1)]
        partitions: list[Any] = list(map(RaggedFeature.RowLengths, rows))
        partitions += map(RaggedFeature.UniformRowLength, shape[len(leaf.lengths) :])
        return RaggedFeature(dtype, f"{leaf.key}/ragged_flat_values", partitions)
    if None not in shape:
        return FixedLenFeature(shape, dtype, _default(leaf, shape, dtype))
    if shape.count(None) > 1 or len(leaf.lengths) > 1:
        raise unsupported(leaf.path, "has several axes of unknown length")
    if shape[0] is None:
        return FixedLenSequenceFeature(shape[1:], dtype, allow_missing=True)
    return VarLenFeature(dtype)


def _default(leaf: Leaf, shape: Any, stored: Any) -> Any:
    """What TFDS gives where an optional value is missing: the dtype's least, or an empty string."""
    if not leaf.optional or leaf.encoding:
        return None
    if isinstance(leaf.dtype, type):
        return np.full(shape, leaf.dtype(), object)
    if leaf.dtype.kind == "f":
        return np.full(shape, max(np.finfo(leaf.dtype).min, np.finfo(stored).min), stored)
    return np.full(shape, 0 if leaf.dtype.kind == "b" else np.iinfo(leaf.dtype).min, stored)


def _decoded(leaf: Leaf, parsed: dict[str, Any]) -> Any:
    if leaf.stores_shape:
        return _DecodeItems(leaf)(parsed[f"{leaf.key}/value"], parsed[f"{leaf.key}/shape"])
    values, shape = parsed[leaf.key], (*leaf.lengths, *leaf.shape)
    if leaf.encoding == "image" and not leaf.lengths and leaf.dtype.kind != "f":
        # As a step of its own, it fuses with a later crop or resize.
        image = decode_image(values, leaf.shape[-1], leaf.dtype, expand_animations=False)
        return image if None in shape else _WithShape(leaf)(image)
    if leaf.encoding:
        return _DecodeItems(leaf)(values)
    if not isinstance(leaf.dtype, type) and leaf.dtype != _STORED[leaf.dtype.kind]:
        values = _Cast(leaf.dtype)(values)
    is_flat = len(leaf.lengths) < 2 and None in shape[1:]
    return values.reshape(_reshapable(shape)) if is_flat else values


def _reshapable(shape: Shape) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in shape)


@dataclass(frozen=True)
class _Cast(PerValueOperation):
    """As `astype`, for ragged values too. A uint64 is stored as the int64 with the same bits."""

    dtype: np.dtype[Any]

    def value_type(self, dtype: Any) -> Type:
        return Type.of((), self.dtype)

    def of_values(self, values: Any) -> Column:
        cast: Array = values.astype(self.dtype)
        return cast


@dataclass(frozen=True)
class _WithShape(ColumnOperation):
    """Gives decoded images the shape that is declared, so that later stages know it."""

    takes_uneven = True

    leaf: Leaf

    def types(self, *specs: TensorSpec) -> Any:
        return Type.of(self.leaf.shape, self.leaf.dtype)

    def columns(self, *leaves: Any) -> Any:
        images = Uneven.of(leaves[0])
        if (wrong := images.shapes[(images.shapes != self.leaf.shape).any(1)]).size:
            raise InvalidArgumentError(
                f"Expected the image {self.leaf.key!r} to have the shape {self.leaf.shape}, as "
                f"features.json says, but it has {tuple(wrong[0].tolist())}."
            )
        return images.dense()


@dataclass(frozen=True)
class _DecodeItems(ColumnOperation):
    """Decodes a string, or a sequence of them, to an array."""

    leaf: Leaf

    def types(self, *specs: TensorSpec) -> Any:
        return Type.of((*self.leaf.lengths, *self.leaf.shape), self.leaf.dtype)

    def columns(self, *leaves: Any) -> Any:
        decode = self._sequence if self.leaf.lengths else self._item
        try:
            arrays = list(map(decode, *map(column.leaves, leaves)))
        except (ValueError, zlib.error) as error:
            raise InvalidArgumentError(
                f"The feature {self.leaf.key!r} can't be decoded: {error}."
            ) from None
        return Uneven(arrays) if None in self.types().shape else np.stack(arrays)

    def _sequence(self, *strings_and_shapes: Array) -> Array:
        if items := list(map(self._item, *strings_and_shapes)):
            return np.stack(items)
        return np.empty([0, *(size or 0 for size in self.leaf.shape)], self.leaf.dtype)

    def _item(self, data: bytes, shape: Array | None = None) -> Array:
        leaf = self.leaf
        if leaf.encoding != "image":
            raw = zlib.decompress(data) if leaf.encoding == "zlib" else data
            values = np.frombuffer(bytearray(raw), leaf.dtype)
            return values.reshape(_reshapable(leaf.shape) if shape is None else shape.tolist())
        # A float's four bytes are stored as the channels of a PNG.
        channels, dtype = (4, np.uint8) if leaf.dtype.kind == "f" else (leaf.shape[-1], leaf.dtype)
        image = decode_image(data, channels, dtype, expand_animations=False)
        pixels: Array = np.ascontiguousarray(image).view(leaf.dtype)
        return pixels
