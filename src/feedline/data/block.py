"""Blocks: the runs of consecutive elements that cursors hand to each other.

Regular data is `Columns`, with one array per leaf. Anything else, including failures, is `Rows`.
`Selected` and `Unconverted` are lazy forms of those two.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import column, nest
from feedline.data.column import Column, Packed
from feedline.data.columnar import Known, columnar, to_column
from feedline.data.elements import (
    Array,
    Element,
    as_array_if_possible,
    copy_of_value,
    object_array,
    preview,
    standard_dtype,
    to_element,
)
from feedline.data.list_column import ListColumn
from feedline.data.object_column import ObjectColumn
from feedline.data.origins import NO_ORIGIN
from feedline.data.ragged import Ragged
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.sparse_column import SparseColumn
from feedline.data.spec import TensorSpec
from feedline.data.text import Text

Item = tuple[Element, int]
"""An element (or the `Failure` in its place) and its origin: see origins.py."""


_PLAIN_COLUMNS = (np.ndarray, Text, RaggedColumn, ListColumn, ObjectColumn, type(None))
_PACKED_COLUMNS = set(_PLAIN_COLUMNS) - {ObjectColumn}
_FIRST, _KIND = operator.itemgetter(0), operator.attrgetter("kind")
_PLAIN_LEAVES = {bool, int, float, str, bytes, type(None), np.ndarray}


class Block:
    """One or more elements. The receiver of a block owns it: no other stage holds its elements.

    Not an `ABC`, for which `isinstance` takes five times as long.
    """

    __slots__ = ("origins",)
    origins: Array | None
    """The file and line of each element, or `None` if they did not come from files."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice) -> Block: ...

    @abstractmethod
    def take(self, indices: Array) -> Block:
        """The elements at `indices`. Indices may repeat only if the block is `borrowed`."""

    @abstractmethod
    def elements(self) -> Iterable[Element]:
        """Each element, safe to hand to user code, or the `Failure` in its place."""

    def lent(self, keys: tuple[Any, ...] | None) -> Iterable[Element]:
        """As `elements`, for code that neither changes nor keeps them.

        If that code only looks up some `keys` in a dict, the dicts may lack their other items.
        """
        return self.elements()

    @abstractmethod
    def borrowed(self) -> Block:
        """A borrowed view or a copy, for a stage that keeps this block and also hands it on."""

    @abstractmethod
    def as_columns(self) -> Columns | None:
        """The same elements as `Columns`, or `None` if they are irregular or include a failure."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """Roughly how much memory the elements take."""

    def failures(self) -> list[Failure]:
        return []

    def items(self) -> Iterator[Item]:
        origins = itertools.repeat(NO_ORIGIN) if self.origins is None else self.origins.tolist()
        return zip(self.elements(), origins, strict=False)

    def _origins_at(self, rows: slice | Array) -> Array | None:
        return None if self.origins is None else self.origins[rows]


class Columns(Block):
    """Elements of one structure, dtype and shape, as one array per leaf with a leading axis.

    A `None` leaf has a `None` column.
    """

    __slots__ = ("_length", "columns", "structure")

    def __init__(
        self,
        structure: nest.Structure,
        columns: Sequence[Column | None],
        length: int,
        origins: Array | None = None,
    ):
        self.structure = structure
        self.columns = columns
        self._length = length
        self.origins = origins

    @classmethod
    def side_by_side(cls, structure: nest.Structure, blocks: Sequence[Columns]) -> Columns:
        """Zip blocks of equal length, putting one block at each leaf of `structure`."""
        zipped = structure.graft(block.structure for block in blocks)
        columns = [source for block in blocks for source in block.columns]
        origins = next((block.origins for block in blocks if block.origins is not None), None)
        return cls(zipped, columns, len(blocks[0]), origins)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> Columns:
        columns = [None if c is None else c[rows] for c in self.columns]
        length = len(range(self._length)[rows])
        return Columns(self.structure, columns, length, self._origins_at(rows))

    def take(self, indices: Array) -> Columns:
        origins = self._origins_at(indices)
        return self.map_columns(lambda c: column.take(c, indices), len(indices), origins)

    def map_columns(
        self, function: Callable[[Any], Column], length: int, origins: Array | None = None
    ) -> Columns:
        columns = [None if c is None else function(c) for c in self.columns]
        return Columns(self.structure, columns, length, origins)

    def elements(self) -> Iterator[Element]:
        length = self._length
        leaves = [[None] * length if c is None else column.leaves(c) for c in self.columns]
        return self.structure.build_each(leaves, length)

    def lent(self, keys: tuple[Any, ...] | None) -> Iterable[Element]:
        return self.lent_with_sources(keys)[0]

    def lent_with_sources(self, keys: tuple[Any, ...] | None) -> tuple[Iterable[Element], Known]:
        """What `lent` gives, and each column that it has read, after that column's leaves."""
        structure, columns = self.structure, self.columns
        if keys and (projection := _projection(structure, keys)) is not None:
            structure, columns = projection[0], [columns[index] for index in projection[1]]
        leaves, known = [], []
        for source in columns:
            leaves.append(lent := [None] * self._length if source is None else _lent(source))
            if source is not None and (type(source) is not ObjectColumn or _are_records(lent)):
                known.append((lent, source))
        return structure.build_each(leaves, self._length), known

    def ungrouped(self) -> tuple[Columns, Array]:
        """Unbatch: every element's slices along its first axis, and the count for each element."""
        parts = {i: column.ungrouped(c) for i, c in enumerate(self.columns) if c is not None}
        counts = [np.broadcast_to(count, self._length) for _, count in parts.values()]
        if not counts or any(not np.array_equal(counts[0], other) for other in counts[1:]):
            raise InvalidArgumentError("The components differ in length.")
        columns = [parts[i][0] if i in parts else None for i in range(len(self.columns))]
        origins = None if self.origins is None else np.repeat(self.origins, counts[0])
        return Columns(self.structure, columns, int(counts[0].sum()), origins), counts[0]

    def borrowed(self) -> Columns:
        return self.map_columns(column.borrowed, self._length, self.origins)

    def as_columns(self) -> Columns:
        return self

    @property
    def nbytes(self) -> int:
        return sum(c.nbytes for c in self.columns if c is not None)

    @property
    def layout(self) -> tuple[Any, ...]:
        """A key that is equal for two blocks whose columns can be concatenated."""
        return (self.structure, *[c if c is None else column.layout(c) for c in self.columns])

    @property
    def element_spec(self) -> Any:
        return self.structure.build(c if c is None else column.spec(c) for c in self.columns)


class Selected(Columns):
    """A lazy selection of a block's rows, copied on first use. Nothing else holds the copy.

    `again` gives a fresh selection, so a computation that may fail halfway can work in place.
    """

    __slots__ = ("_copy", "indices", "source")

    def __init__(self, source: Columns, indices: Array):
        self.source, self.indices = source, indices
        self.structure, self._length = source.structure, len(indices)
        self.origins = source._origins_at(indices)
        self._copy: Sequence[Column | None] | None = None

    @property
    def columns(self) -> Sequence[Column | None]:  # type: ignore[override]
        if self._copy is None:
            self._copy = self.source.take(self.indices).columns
        return self._copy

    def again(self) -> Selected:
        return Selected(self.source, self.indices)

    @property
    def nbytes(self) -> int:
        return self.source.nbytes * len(self) // len(self.source)

    @property
    def layout(self) -> tuple[Any, ...]:
        return self.source.layout


class Rows(Block):
    """Any elements, as a list: of differing shapes, holding objects, or failed."""

    __slots__ = ("rows",)

    def __init__(self, rows: list[Element], origins: Array | None = None):
        self.rows = rows
        self.origins = origins

    @classmethod
    def of(cls, items: Sequence[Item]) -> Rows:
        known = items[0][1] != NO_ORIGIN or items[-1][1] != NO_ORIGIN
        origins = np.array([origin for _, origin in items]) if known else None
        return cls(list(map(_FIRST, items)), origins)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(self.rows[rows], self._origins_at(rows))

    def take(self, indices: Array) -> Rows:
        return Rows([self.rows[index] for index in indices.tolist()], self._origins_at(indices))

    def elements(self) -> list[Element]:
        return self.rows

    def borrowed(self) -> Rows:
        return Rows(list(map(copy_of_value, self.rows)), self.origins)

    def failures(self) -> list[Failure]:
        return [row for row in self.rows if type(row) is Failure]

    def is_plain(self) -> bool:
        return is_plain_value(self.rows[0]) and Failure not in map(type, self.rows)

    def as_columns(self) -> Columns | None:
        found = columnar(self.rows)
        return None if found is None else Columns(*found, len(self), self.origins)

    @property
    def nbytes(self) -> int:
        return len(self.rows) * size_of(self.rows[0])


@functools.lru_cache(256)
def _projection(
    structure: nest.Structure, keys: tuple[Any, ...]
) -> tuple[nest.Structure, list[int]] | None:
    """The structure with only these keys, and their columns. `None` unless a flat dict has all."""
    if structure.kind is not dict or any(map(_KIND, structure.children)):
        return None
    if not set(keys) <= set(structure.keys):
        return None
    kept = nest.Structure(dict, keys, structure.children[: len(keys)])
    return kept, list(map(structure.keys.index, keys))


def _lent(source: Column) -> list[Any]:
    """A column's leaves. Those of a borrowed array are read-only views, and not copies."""
    if type(source) is np.ndarray and source.flags.c_contiguous:
        return list(source.flat if source.ndim == 1 else source)  # `flat` is a third faster.
    if type(source) is RaggedColumn:
        values, splits = source.values, source.splits.tolist()
        if type(values) is np.ndarray and values.flags.c_contiguous:
            return [values[start:stop] for start, stop in itertools.pairwise(splits)]
    return list(column.leaves(source))


def _are_records(leaves: list[Any]) -> bool:
    """Whether an `ObjectColumn` of these is batched and delivered just as its leaves would be.

    It keeps each leaf an object, even `None` or a list that forms an array.
    """
    return all(type(x) is list and x and type(x[0]) is dict for x in leaves)


def size_of(value: Any) -> int:
    """Roughly the bytes that a value takes. A list is judged by its first item."""
    if type(value) is list and value:
        return len(value) * (8 + size_of(value[0]))
    if nest.container_kind(value.__class__) is not None:
        return sum(map(size_of, nest.flatten(value)[0]))
    size = getattr(value, "nbytes", None) if hasattr(type(value), "nbytes") else None
    return size if type(size) is int else sys.getsizeof(value)


def is_plain_data(block: Block) -> bool:
    """Whether a block holds no failure, and no object whose methods feedline does not know.

    Rows are taken to be like the first, and so are the items of a list.
    """
    if isinstance(block, Columns):
        columns = (block.source if type(block) is Selected else block).columns
        are_packed = _PACKED_COLUMNS.issuperset(map(type, columns))
        is_plain = are_packed or all(map(_is_plain_column, columns))
        return is_plain and block.structure.kinds() <= {tuple, dict}
    return isinstance(block, Rows) and block.is_plain()


def _is_plain_column(source: Column | None) -> bool:
    if type(source) is ObjectColumn and isinstance(source.values, np.ndarray):
        return is_plain_value(next(filter(None, source.values), None))
    return isinstance(source, _PLAIN_COLUMNS)


def is_plain_value(value: Any) -> bool:
    kind = type(value)
    if kind is dict or kind is tuple:
        items = value.values() if kind is dict else value
        return _PLAIN_LEAVES.issuperset(map(type, items)) or all(map(is_plain_value, items))
    if kind is list:
        return not value or is_plain_value(value[0])
    return kind in _PLAIN_LEAVES or isinstance(value, np.generic)


def repeated(constant: Any, rows: int) -> Column | None:
    """A borrowed column with `constant` in every row, broadcast so that it takes no memory."""
    if constant is None:
        return None
    if type(constant) in (str, bytes):
        return Text(np.broadcast_to(object_array([constant]), rows), type(constant))
    return to_column(np.broadcast_to(constant, (rows, *np.shape(constant))))


def zeros(spec: TensorSpec, rows: int) -> Column:
    """A placeholder for a column that nothing reads. Leaves of varying length are empty."""
    shape = spec.shape or ()
    if spec.ragged_rank is not None:
        inner = zeros(spec.unbatched(), rows * (shape[0] or 0))
        return RaggedColumn(inner, np.arange(rows + 1) * (shape[0] or 0), shape[0])
    zero = object_array([spec.dtype()]).reshape(()) if spec.is_text else np.zeros((), spec.dtype)
    array = np.broadcast_to(zero, (rows, *(size or 0 for size in shape)))
    return Text.of(array, spec.dtype) if spec.is_text else array


def slices(leaves: Sequence[Any], structure: nest.Structure) -> Columns:
    """The slices of arrays along their first axis. Pass the result to `normalize_dtypes`."""
    lengths, leaves = {}, list(map(sliceable, leaves))
    for leaf, path in zip(leaves, structure.paths(), strict=True):
        if isinstance(leaf, Packed) or (isinstance(leaf, np.ndarray) and leaf.ndim):
            lengths[path] = len(leaf)
        elif leaf is not None:
            raise InvalidArgumentError(
                f"Expected {path} to have an axis to slice along, but got {preview(leaf)}."
            )
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{length} for {path}" for path, length in lengths.items())
        raise InvalidArgumentError(
            f"Expected components of one length along their first axis, but got {found or 'none'}."
        )
    return Columns(structure, leaves, next(iter(lengths.values())))


def sliceable(leaf: Any) -> Any:
    """A leaf as a column of its slices: a `Ragged` becomes a `RaggedColumn`."""
    if type(leaf) is Sparse and leaf.shape:
        return SparseColumn.slices_of(leaf)
    if type(leaf) is list:
        array = as_array_if_possible(leaf)
        return object_array(list(map(to_element, leaf))) if array is leaf else array
    return RaggedColumn(sliceable(leaf.values), leaf.row_splits) if type(leaf) is Ragged else leaf


def normalize_dtypes(block: Columns) -> Block:
    """Make a valid block of raw arrays: text becomes `Text`, and other objects force `Rows`."""
    try:
        return block.map_columns(lambda c: map_arrays(_normalized, c), len(block), block.origins)
    except InvalidArgumentError:
        standard = block.map_columns(lambda c: map_arrays(_standard, c), len(block))
        return Rows(list(standard.elements()), block.origins)


def map_arrays(function: Callable[[Array], Column], source: Column) -> Column:
    """Apply `function` to a plain column or a ragged column's values. Others are unchanged."""
    if isinstance(source, RaggedColumn):
        return RaggedColumn(map_arrays(function, source.values), source.splits, source.size)
    return source if isinstance(source, Packed) else function(source)


def _normalized(array: Array) -> Column:
    return to_column(_standard(array))


def _standard(array: Array) -> Array:
    return array.astype(standard_dtype(array.dtype), copy=False)


def raise_failures(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield blocks until one contains a failure, and then raise that failure's error."""
    for block in blocks:
        for failure in block.failures():
            raise failure.deliver()
        yield block
