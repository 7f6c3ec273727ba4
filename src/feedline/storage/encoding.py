"""Elements as Arrow batches, and back."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from feedline.data import column, nest
from feedline.data.arrow_strings import arrow_type, to_arrow
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import borrow
from feedline.data.elements import Array, Element, object_array
from feedline.data.list_column import ListColumn
from feedline.data.object_column import OBJECT, ObjectColumn
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, Shape, Spec, TensorSpec, text_type
from feedline.data.text import Text
from feedline.storage.lists import narrowed, packed, widened
from feedline.storage.objects import decode_objects, encode_object, parts_of


class StoredLeaf(NamedTuple):
    """How one leaf is stored."""

    dtype: Any
    shape: Shape
    """Either fully known, or all `None`, in which case each element's shape is stored with it."""
    items: tuple[type, ...] = ()
    """For a list that is stored as an array, the classes of its items, as in `ListSpec`."""

    @property
    def is_object(self) -> bool:
        """Whether the leaf is stored in the encoding of `objects.py`."""
        return not isinstance(self.dtype, type) and self.dtype.hasobject

    @property
    def has_own_shapes(self) -> bool:
        return None in self.shape

    @property
    def arrow_type(self) -> Any:
        if self.is_object:
            return arrow_type(bytes)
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


_AS_OBJECT = StoredLeaf(np.dtype(object), ())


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
    declared = _by_path(spec)
    # As a column, an object that is `None` in all of these rows would get a layout of its own.
    table = None if isinstance(block, Rows) and OBJECT in declared.values() else block.as_columns()
    if table is not None and all(c is None or _is_flat(c) for c in table.columns):
        encoded = [
            None if source is None else _of_column(source, declared.get(path), path)
            for source, path in zip(table.columns, table.structure.paths(), strict=True)
        ]
        yield _encoded_rows(table.structure, encoded, np.arange(len(block)))
        return

    @functools.cache
    def layout_of(structure: nest.Structure, *found: StoredLeaf | None) -> FileLayout:
        return FileLayout(structure, tuple(map(_as_declared, found, specs_of(structure))))

    @functools.cache
    def specs_of(structure: nest.Structure) -> list[TensorSpec | None]:
        return list(map(declared.get, structure.paths()))

    groups = defaultdict(list)
    for row, element in enumerate(block.elements()):
        leaves, structure = _flatten(element)
        groups[layout_of(structure, *map(_stored_alone, leaves))].append((row, *leaves))
    for (structure, stored), members in groups.items():
        rows, *columns = zip(*members, strict=True)
        encoded = list(map(_of_leaves, stored, columns, specs_of(structure), structure.paths()))
        yield _encoded_rows(structure, encoded, np.array(rows))


def shapes_in(array: Any) -> Array:
    """The stored shapes of a leaf that `has_own_shapes`, with a row for each element."""
    shapes: Array = array.field("shape").flatten().to_numpy().reshape(len(array), -1)
    return shapes


class DecodedBatch:
    """The elements of one Arrow batch, as views of the batch's memory."""

    def __init__(
        self, layout: FileLayout, sizes: Sequence[Shape], spec: Spec, batch: Any, length: int
    ):
        """`sizes` has `None` for the axes that vary in the file, so that its blocks can join."""
        arrays, shapes = iter(batch.columns), iter(sizes)
        columns = [x and _from_arrow(x, next(shapes), next(arrays)) for x in layout.leaves]
        self._leaves, self._table = layout.leaves, Columns(layout.structure, columns, length)
        pairs = zip(layout.structure.paths(), layout.leaves, strict=True)
        objects = {path for path, leaf in pairs if leaf and leaf.is_object}
        self._as_rows = (
            any(isinstance(source, _Irregular) for source in columns)
            or bool(layout.structure.kinds() & {Ragged, Sparse})
            # Object leaves may be lists that become arrays, unless the spec says that they are
            # objects.
            or not objects <= {path for path, x in _by_path(spec).items() if x == OBJECT}
        )
        self.nbytes: int = batch.nbytes

    def take(self, rows: slice | Array) -> Block:
        stored = self._table[rows] if isinstance(rows, slice) else self._table.take(rows)
        columns = list(map(_restored, self._leaves, stored.columns))
        block = Columns(stored.structure, columns, len(stored))
        return Rows(list(block.elements())) if self._as_rows else block


class _Irregular(RaggedColumn):
    """A column of leaves whose shapes vary beyond the first axis: flat values, and the shapes."""

    __slots__ = ("items", "shapes")

    def __init__(self, flat: RaggedColumn, shapes: Array, items: tuple[type, ...]):
        super().__init__(flat.values, flat.splits)
        self.shapes, self.items = shapes, items

    def __getitem__(self, rows: slice) -> _Irregular:
        return _Irregular(super().__getitem__(rows), self.shapes[rows], self.items)

    def take(self, indices: Array) -> _Irregular:
        return _Irregular(super().take(indices), self.shapes[indices], self.items)

    def leaves(self) -> Iterator[Any]:
        arrays = map(np.reshape, self.stacked(), self.shapes.tolist())
        if not self.items:
            return arrays
        return (x.tolist() if self.items == (list,) else list(x) for x in arrays)


def _restored(leaf: StoredLeaf | None, source: Any) -> Any:
    if leaf is None or not leaf.is_object:
        return widened(source)
    objects = object_array(decode_objects(source.values.to_pylist()))
    return ObjectColumn(objects, source.nbytes // len(source))


def _size(shape: Shape) -> int:
    return math.prod(size or 0 for size in shape)


def _by_path(spec: Spec) -> dict[str, TensorSpec | None]:
    if spec is UNKNOWN_SPEC:
        return {}
    specs, structure = nest.flatten(spec)
    return dict(zip(structure.paths(), specs, strict=True))


def _is_flat(source: Any) -> bool:
    if isinstance(source, ObjectColumn):
        return True
    source = source.arrays if isinstance(source, ListColumn) else source
    plain = source.values if isinstance(source, RaggedColumn) else source
    return isinstance(plain, Text) or (isinstance(plain, np.ndarray) and not plain.dtype.hasobject)


def _flatten(element: Element) -> tuple[list[Any], nest.Structure]:
    if not isinstance(element, Ragged | Sparse):
        leaves, structure = nest.flatten(element)
        if not any(isinstance(leaf, Ragged | Sparse) for leaf in leaves):
            return leaves, structure
    else:
        leaves, structure = parts_of(element)
    parts, children = zip(*map(_flatten, leaves), strict=True)
    return [leaf for part in parts for leaf in part], structure.graft(iter(children))


def _stored_alone(leaf: Any) -> StoredLeaf | None:
    """How a leaf would be stored if all had its shape. Lists are judged later, all together."""
    if type(leaf) is str or type(leaf) is bytes:
        return StoredLeaf(type(leaf), ())
    if type(leaf) is not np.ndarray and not isinstance(leaf, np.generic):
        return None if leaf is None else _AS_OBJECT
    if leaf.dtype.kind not in "OSU":
        return _AS_OBJECT if leaf.dtype.hasobject else StoredLeaf(leaf.dtype, leaf.shape)
    text = text_type(np.asarray(leaf, object)) if leaf.size else str
    return _AS_OBJECT if text is None else StoredLeaf(text, leaf.shape)


def _as_declared(found: StoredLeaf | None, known: TensorSpec | None) -> StoredLeaf | None:
    if known == OBJECT:
        return _AS_OBJECT  # Whatever it holds, so that `None` among strings makes no new layout.
    if found is None or (known is not None and known.is_complete and known.shape == found.shape):
        return found
    return found._replace(shape=(None,) * len(found.shape))


def _encoded_rows(
    structure: nest.Structure, encoded: Sequence[tuple[StoredLeaf, Any] | None], rows: Array
) -> EncodedRows:
    layout = FileLayout(structure, tuple(x[0] if x else None for x in encoded))
    return EncodedRows(layout, rows, [x[1] for x in encoded if x])


def _of_column(source: Any, known: TensorSpec | None, path: str) -> tuple[StoredLeaf, Any]:
    if isinstance(source, ObjectColumn) or known == OBJECT:
        return _of_objects(column.leaves(source), path)
    try:
        return _of_arrays(source, known)
    except UnicodeEncodeError:  # Arrow's text can't hold half of a surrogate pair.
        return _of_objects(column.leaves(source), path)


def _of_arrays(source: Any, known: TensorSpec | None) -> tuple[StoredLeaf, Any]:
    items: tuple[type, ...] = ()
    if isinstance(source, ListColumn):
        items, source = source.items, narrowed(source)
        if known is not None and known.is_complete and isinstance(source, RaggedColumn):
            source = source.dense_if_even()
    found = column.spec(source)
    leaf = _as_declared(StoredLeaf(found.dtype, found.shape or (), items), known)
    assert leaf is not None
    return leaf, _to_arrow(leaf, *_values_and_shapes(source))


def _of_leaves(
    leaf: StoredLeaf | None, leaves: Sequence[Any], known: TensorSpec | None, path: str
) -> tuple[StoredLeaf, Any] | None:
    if leaf is None:
        return None
    if not leaf.is_object:
        try:
            return leaf, _joined(leaf, leaves)
        except UnicodeEncodeError:
            return _of_objects(leaves, path)
    if (known is None or not known.is_object) and (lists := packed(leaves)) is not None:
        return _of_column(lists, known, path)
    return _of_objects(leaves, path)


def _of_objects(leaves: Iterable[Any], path: str) -> tuple[StoredLeaf, Any]:
    encoded = [encode_object(leaf, path) for leaf in leaves]
    return _AS_OBJECT, pyarrow.array(encoded, _AS_OBJECT.arrow_type)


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
    if leaf.is_object:
        return Text(array, bytes)
    source = _arrays_from_arrow(leaf, sizes, array)
    is_lists = leaf.items and not isinstance(source, _Irregular)
    return ListColumn(source, leaf.items) if is_lists else source


def _arrays_from_arrow(leaf: StoredLeaf, sizes: Shape, array: Any) -> Any:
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
        flat = RaggedColumn(shaped(len(items)), splits_of(shapes.prod(1)))
        return _Irregular(flat, shapes, leaf.items)
    splits = splits_of(shapes[:, 0])
    return RaggedColumn(shaped(int(splits[-1]), *sizes[1:]), splits)
