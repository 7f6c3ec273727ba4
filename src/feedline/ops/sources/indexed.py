"""The sources with random access: `range`, `from_tensor_slices` and `from_tensors`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows, map_arrays, normalize_dtypes, size_of, slices
from feedline.data.column import Column, borrow, borrowed
from feedline.data.elements import (
    Array,
    Element,
    copy_of_value,
    list_to_array,
    object_array,
    stack_leaves,
    standard_dtype,
    to_arrays,
    with_numpy,
)
from feedline.data.object_column import ObjectColumn
from feedline.data.ragged import Ragged
from feedline.data.signature import declared_cast
from feedline.data.sparse import Sparse
from feedline.data.sparse_column import SparseColumn
from feedline.data.spec import SparseSpec, Spec, TensorSpec, map_specs, row_bytes, text_type
from feedline.data.text import Text
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.traits import SOURCE


class IndexedSource(Node):
    """A source of known length. A subclass writes `between` and `gatherer`, and needs no cursor."""

    traits = SOURCE
    random_access = True

    @abstractmethod
    def between(self, start: int, stop: int) -> Block:
        """The elements from `start` up to `stop`."""

    @cached_property
    def row_bytes(self) -> int:
        return row_bytes(self.spec)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _IndexedCursor(self, context, position)


class _IndexedCursor(Cursor):
    def __init__(self, node: IndexedSource, context: Context, position: int):
        super().__init__(position=position, pure=True)
        self._node = node
        self._context = context

    def _produce(self, wanted: int) -> Block | None:
        count = self._skip(self._context.block_rows(self._node.row_bytes, wanted, self.position))
        return self._node.between(self.position, self.position + count) if count else None

    def _skip(self, count: int) -> int:
        return min(count, self._node.cardinality - self.position)


class Range(IndexedSource):
    kind = "range"

    values: range
    dtype: np.dtype[Any]

    @classmethod
    def checked(cls, values: range, dtype: Any, name: str | None) -> Range:
        dtype = np.dtype(dtype)
        if dtype.kind not in "iuf":
            raise InvalidTypeError(f"output_type must be an integer or float type, not {dtype}.")
        to_arrays((values.start, values.stop, values.step))  # Raises beyond 64 bits.
        if values:
            declared_cast(np.array([values[0], values[-1]]), dtype)
        return cls(values, dtype, name=name)

    @cached_property
    def spec(self) -> Spec:
        return TensorSpec((), self.dtype)

    @cached_property
    def cardinality(self) -> int:
        return max(0, -((self.values.start - self.values.stop) // self.values.step))

    def arguments(self) -> dict[str, Any]:
        return {"start": self.values.start, "stop": self.values.stop, "step": self.values.step}

    def between(self, start: int, stop: int) -> Block:
        return self._at(np.arange(start, stop))

    def gatherer(self, context: Context) -> Gatherer:
        # Another gatherer may use the same indices, so they must go out read-only.
        return lambda indices: self._at(borrow(indices))

    def _at(self, indices: Array) -> Block:
        if self.values.step != 1:
            indices = indices * self.values.step
        if self.values.start:
            indices = indices + self.values.start
        return Columns(nest.LEAF, [indices.astype(self.dtype, copy=False)], len(indices))


class Slices(IndexedSource):
    kind = "from_tensor_slices"

    structure: nest.Structure
    arrays: tuple[Array | Ragged | Sparse | None, ...]
    """The caller's arrays, uncopied and of any dtype. They are converted a block at a time."""

    @classmethod
    def of(cls, tensors: Any, name: str | None = None) -> Slices:
        leaves, structure = nest.flatten(nest.map_leaves(_transposed, tensors))
        arrays = tuple(map(_as_column, leaves))
        slices(arrays, structure)  # Raises unless they have one length.
        return cls(structure, arrays, name=name)

    @cached_property
    def spec(self) -> Spec:
        return map_specs(_standard_spec, self._table.element_spec)

    @cached_property
    def cardinality(self) -> int:
        return next(int(array.shape[0] or 0) for array in self.arrays if array is not None)

    def arguments(self) -> dict[str, Any]:
        return {"length": self.cardinality}

    def between(self, start: int, stop: int) -> Block:
        return self._finish(self._table[start:stop])

    def gatherer(self, context: Context) -> Gatherer:
        return lambda indices: self._finish(self._table.take(indices))

    @cached_property
    def _table(self) -> Columns:
        return slices(self.arrays, self.structure).map_columns(_borrowed, self.cardinality)

    @cached_property
    def _has_standard_dtypes(self) -> bool:
        pairs = zip(self.arrays, self._table.columns, strict=True)
        dtypes = (
            a.dtype for a, c in pairs if a is not None and not isinstance(c, Text | ObjectColumn)
        )
        return all(dtype.isnative and dtype.kind not in "OSUT" for dtype in dtypes)

    def _finish(self, block: Columns) -> Block:
        return block if self._has_standard_dtypes else normalize_dtypes(block)


class Tensors(Slices):
    kind = "from_tensors"

    original: Element = field(default=None, kw_only=True)
    """The element itself, if columns would lose the class of a dict in it, such as `Counter`."""

    @classmethod
    def of(cls, tensors: Any, name: str | None = None) -> Tensors:
        leaves, structure = nest.flatten(tensors)
        arrays = tuple(map(_with_batch_axis, leaves))
        original = to_arrays(tensors) if nest.has_special_dict(tensors) else None
        return cls(structure, arrays, name=name, original=original)

    def _finish(self, block: Columns) -> Block:
        if self.original is None:
            return super()._finish(block)
        return Rows([to_arrays(self.original) for _ in range(len(block))])

    @property
    def cardinality(self) -> int:
        return 1

    def arguments(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _table(self) -> Columns:
        if all(array is None for array in self.arrays):
            return Columns(self.structure, [None] * len(self.arrays), 1)
        return super()._table


def _standard_spec(leaf: TensorSpec) -> TensorSpec:
    dtype = leaf.dtype if leaf.is_text else standard_dtype(leaf.dtype)
    if type(leaf) is SparseSpec:
        return leaf
    return TensorSpec(leaf.shape, dtype, ragged_rank=leaf.ragged_rank)


def _with_batch_axis(leaf: Any) -> Array | Ragged | Sparse | None:
    if type(leaf) is list and _forms_no_array(leaf):
        return object_array([copy_of_value(leaf)])
    if isinstance(leaf := _as_array(leaf), Ragged):
        return Ragged(leaf, [0, len(leaf)])
    if isinstance(leaf, Sparse):
        return SparseColumn.of([to_arrays(leaf)]).stacked()
    if isinstance(leaf, np.ndarray):
        return leaf[None]
    return None if leaf is None else stack_leaves([to_arrays(leaf)])


def _transposed(leaf: Any) -> Any:
    """A list of dicts that have the same keys, as a dict of lists."""
    if isinstance(leaf, Sequence) and not isinstance(leaf, str | bytes | list | range):
        leaf = leaf if hasattr(leaf, "__array__") else list(leaf)  # As a Hugging Face column.
    if not (type(leaf) is list and leaf and type(leaf[0]) is dict and leaf[0]):
        return leaf
    if any(type(item) is not dict or item.keys() != leaf[0].keys() for item in leaf):
        return leaf
    return {key: _transposed([item[key] for item in leaf]) for key in leaf[0]}


def _as_column(leaf: Any) -> Any:
    """As `_as_array`, with an object array for lists of dicts, and for text with `None`."""
    try:
        return _as_array(leaf)
    except InvalidArgumentError:
        if type(leaf) is list and _are_objects(leaf) and _forms_no_array(leaf):
            return object_array(copy_of_value(leaf))
        raise


def _are_objects(leaves: Iterable[Any]) -> bool:
    """Whether an `ObjectColumn` can hold these leaves."""
    return {list, str, bytes, type(None)}.issuperset(map(type, leaves))


def _forms_no_array(items: list[Any]) -> bool:
    """Whether a list holds a dict or `None`, at any depth."""
    classes = set(map(type, items))
    if dict in classes or type(None) in classes:
        return True
    return list in classes and any(_forms_no_array(x) for x in items if type(x) is list)


def _as_array(leaf: Any) -> Any:
    """Convert a list, a range or an array-like to an array, without a copy where possible."""
    if isinstance(leaf, list | range):
        return list_to_array(with_numpy(leaf))
    if isinstance(leaf, np.ndarray) and hasattr(leaf, "mask"):  # `np.ma` is slow to import.
        raise InvalidArgumentError(
            "Expected a plain array, but got a masked one, whose mask would be lost. "
            "Pass (array.data, array.mask), or array.filled()."
        )
    return np.asarray(leaf) if hasattr(leaf, "__array__") else leaf


def _borrowed(source: Column) -> Column:
    def as_text(array: Array) -> Column:
        text = text_type(array) if array.dtype == object else None
        return array if text is None else Text.of(array, text)

    source = map_arrays(as_text, borrowed(source))
    if isinstance(source, np.ndarray) and source.dtype == object and source.size:
        flat = borrow(source.reshape(-1))
        return ObjectColumn(flat, size_of(flat[0]), source.shape) if _are_objects(flat) else source
    return source
