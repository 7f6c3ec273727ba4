"""Elements as Arrow batches, and back."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from feedline.base.errors import InvalidTypeError
from feedline.data import column, nest
from feedline.data.arrow_strings import arrow_type, to_arrow
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import borrow
from feedline.data.elements import Array, Element
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, Shape, Spec, TensorSpec, leaf_spec, text_type
from feedline.data.text import Text


class StoredLeaf(NamedTuple):
    """How one leaf is stored."""

    dtype: Any
    shape: Shape
    """Either fully known, or all `None`, in which case each element's shape is stored with it."""

    @property
    def has_own_shapes(self) -> bool:
        return None in self.shape

    @property
    def arrow_type(self) -> Any:
        if isinstance(self.dtype, type):
            items = arrow_type(self.dtype)
        elif self.dtype.kind in "iuf" and self.dtype.itemsize <= 8 and self.dtype.isbuiltin != 2:
            items = pyarrow.from_numpy_dtype(self.dtype)
        else:
            items = pyarrow.binary(self.dtype.itemsize)
        if self.has_own_shapes:
            shape = pyarrow.list_(pyarrow.int64(), len(self.shape))
            return pyarrow.struct({"shape": shape, "values": pyarrow.large_list(items)})
        return pyarrow.list_(items, _size(self.shape)) if self.shape else items


class FileLayout(NamedTuple):
    """The structure and leaves of one file's elements. `Ragged` and `Sparse` count as nests."""

    structure: nest.Structure
    leaves: tuple[StoredLeaf | None, ...]

    @property
    def schema(self) -> Any:
        pairs = zip(self.structure.paths(), self.leaves, strict=True)
        return pyarrow.schema([(path, leaf.arrow_type) for path, leaf in pairs if leaf])


class EncodedRows(NamedTuple):
    layout: FileLayout
    rows: Array
    """The indices of these elements in their block."""
    arrays: list[Any]


def encode(block: Block, spec: Spec) -> Iterator[EncodedRows]:
    """Encode a block's elements, in one group for each layout that they have."""
    declared = {}
    if spec is not UNKNOWN_SPEC:
        specs, structure = nest.flatten(spec)
        declared = dict(zip(structure.paths(), specs, strict=True))

    table = block.as_columns()
    if table is not None and all(c is None or _is_flat(c) for c in table.columns):
        found = (c if c is None else column.spec(c) for c in table.columns)
        layout = _layout(table.structure, list(found), declared)
        pairs = zip(layout.leaves, table.columns, strict=True)
        arrays = [_to_arrow(leaf, *_values_and_shapes(c)) for leaf, c in pairs if leaf]
        yield EncodedRows(layout, np.arange(len(block)), arrays)
        return

    groups = defaultdict(list)
    for row, element in enumerate(block.borrowed().elements()):
        leaves, structure = _flatten(element)
        layout = _layout(structure, list(map(_spec_of, leaves)), declared)
        groups[layout].append((row, *leaves))
    for layout, members in groups.items():
        rows, *columns = zip(*members, strict=True)
        arrays = [_joined(leaf, c) for leaf, c in zip(layout.leaves, columns, strict=True) if leaf]
        yield EncodedRows(layout, np.array(rows), arrays)


def shapes_in(array: Any) -> Array:
    """The stored shapes of a leaf that `has_own_shapes`, with a row for each element."""
    shapes: Array = array.field("shape").flatten().to_numpy().reshape(len(array), -1)
    return shapes


class DecodedBatch:
    """The elements of one Arrow batch, as views of the batch's memory."""

    def __init__(self, layout: FileLayout, sizes: Sequence[Shape], batch: Any, length: int):
        """`sizes` has `None` for the axes that vary in the file, so that its blocks can join."""
        arrays, shapes = iter(batch.columns), iter(sizes)
        columns = [x and _from_arrow(x, next(shapes), next(arrays)) for x in layout.leaves]
        self._table = Columns(layout.structure, columns, length)
        irregular = any(isinstance(source, _Irregular) for source in columns)
        self._as_rows = irregular or bool(layout.structure.kinds() & {Ragged, Sparse})
        self.nbytes: int = batch.nbytes

    def take(self, rows: slice | Array) -> Block:
        block = self._table[rows] if isinstance(rows, slice) else self._table.take(rows)
        return Rows(list(block.elements())) if self._as_rows else block


class _Irregular(RaggedColumn):
    """A column of leaves whose shapes vary beyond the first axis: flat values, and the shapes."""

    __slots__ = ("shapes",)

    def __init__(self, flat: RaggedColumn, shapes: Array):
        super().__init__(flat.values, flat.splits)
        self.shapes = shapes

    def __getitem__(self, rows: slice) -> _Irregular:
        return _Irregular(super().__getitem__(rows), self.shapes[rows])

    def take(self, indices: Array) -> _Irregular:
        return _Irregular(super().take(indices), self.shapes[indices])

    def leaves(self) -> Iterator[Array]:
        return map(np.reshape, self.stacked(), self.shapes.tolist())


def _size(shape: Shape) -> int:
    return math.prod(size or 0 for size in shape)


def _is_flat(source: Any) -> bool:
    plain = source.values if isinstance(source, RaggedColumn) else source
    return isinstance(plain, np.ndarray | Text)


def _flatten(element: Element) -> tuple[list[Any], nest.Structure]:
    if not isinstance(element, Ragged | Sparse):
        leaves, structure = nest.flatten(element)
        if not any(isinstance(leaf, Ragged | Sparse) for leaf in leaves):
            return leaves, structure
    else:
        leaves = [getattr(element, name) for name in element.__slots__]
        structure = nest.Structure(type(element), element.__slots__, (nest.LEAF,) * len(leaves))
    parts, children = zip(*map(_flatten, leaves), strict=True)
    return [leaf for part in parts for leaf in part], structure.graft(iter(children))


def _spec_of(leaf: Any) -> TensorSpec | None:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSU":
        dtype = text_type(leaf.astype(object)) if leaf.size else str
        return TensorSpec(leaf.shape, dtype or object)
    return leaf_spec(leaf)


def _layout(
    structure: nest.Structure, found: list[TensorSpec | None], declared: dict[str, TensorSpec]
) -> FileLayout:
    def leaf(path: str, spec: TensorSpec) -> StoredLeaf:
        if spec.is_object:
            raise InvalidTypeError(
                f"Only numbers, dates and text can be stored, but {path} holds other objects. "
                "Convert it to an array or to bytes first."
            )
        known, shape = declared.get(path), spec.shape or ()
        fixed = known is not None and known.is_complete and known.shape == shape
        return StoredLeaf(spec.dtype, shape if fixed else (None,) * len(shape))

    pairs = zip(structure.paths(), found, strict=True)
    return FileLayout(structure, tuple(None if x is None else leaf(path, x) for path, x in pairs))


def _values_and_shapes(source: Any) -> tuple[Any, Array]:
    """A column's values, flattened, and the shape of each of its leaves."""
    values: Any = source.values if isinstance(source, RaggedColumn) else source
    shape = values.shape[1:] if values is source else values.shape
    shapes = np.full((len(source), len(shape)), shape, np.int64)
    if values is not source:
        shapes[:, 0] = source.lengths
    return to_arrow(values) if isinstance(values, Text) else values.ravel(), shapes


def _joined(leaf: StoredLeaf, leaves: Sequence[Any]) -> Any:
    shapes = np.array([getattr(x, "shape", ()) for x in leaves], np.int64)
    if not isinstance(leaf.dtype, type):
        return _to_arrow(leaf, np.concatenate([np.ravel(x) for x in leaves]), shapes)
    strings = [item for x in leaves for item in x.ravel().tolist()] if leaf.shape else leaves
    return _to_arrow(leaf, pyarrow.array(strings, arrow_type(leaf.dtype)), shapes)


def _to_arrow(leaf: StoredLeaf, values: Any, shapes: Array) -> Any:
    def lists(kind: Any, items: Any) -> Any:
        return pyarrow.Array.from_buffers(kind, len(shapes), [None], children=[items])

    if isinstance(values, np.ndarray):
        kind = leaf._replace(shape=()).arrow_type
        data = pyarrow.py_buffer(np.ascontiguousarray(values).view(np.uint8))
        values = pyarrow.Array.from_buffers(kind, len(values), [None, data])
    if not leaf.has_own_shapes:
        return lists(leaf.arrow_type, values) if leaf.shape else values
    own = lists(leaf.arrow_type["shape"].type, pyarrow.array(shapes.ravel()))
    flat = pyarrow.LargeListArray.from_arrays(splits_of(shapes.prod(1)), values)
    return pyarrow.StructArray.from_arrays([own, flat], ["shape", "values"])


def _from_arrow(leaf: StoredLeaf, sizes: Shape, array: Any) -> Any:
    items = array.field("values") if leaf.has_own_shapes else array
    items = items.values if leaf.shape else items

    def shaped(*shape: Any) -> Any:
        if isinstance(leaf.dtype, type):
            return Text(items, leaf.dtype, shape)
        size = len(items) * leaf.dtype.itemsize
        data = np.frombuffer(items.buffers()[1] or b"", np.uint8)[:size]
        return borrow(data.view(leaf.dtype).reshape(shape))

    if None not in sizes:
        return shaped(len(array), *sizes)
    shapes = shapes_in(array)
    if None in sizes[1:]:
        return _Irregular(RaggedColumn(shaped(len(items)), splits_of(shapes.prod(1))), shapes)
    splits = splits_of(shapes[:, 0])
    return RaggedColumn(shaped(int(splits[-1]), *sizes[1:]), splits)
