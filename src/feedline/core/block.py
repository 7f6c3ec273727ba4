"""Blocks: runs of consecutive elements, held as columns or as a list of rows."""

from __future__ import annotations

import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.elements import (
    Array,
    Element,
    object_array,
    preview,
    stack_leaves,
    standard_dtype,
)
from feedline.core.errors import Failure, InvalidArgumentError
from feedline.core.origins import NO_ORIGIN
from feedline.core.spec import TensorSpec, text_type
from feedline.core.text import Text

Column = Array | Text | None
Item = tuple[Element, int]
"""An element, or the `Failure` in its place, and its origin."""


class Block(ABC):
    """At least one element. Whoever receives a block is the only one to hold its elements."""

    __slots__ = ("origins",)
    origins: Array | None
    """Where in a file each element came from, if they did."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice) -> Block: ...

    @abstractmethod
    def take(self, indices: Array) -> Block:
        """The elements at `indices`. Only a borrowed block may be asked for one twice."""

    @abstractmethod
    def elements(self) -> Iterable[Element]:
        """Each element, safe to hand to user code, or the `Failure` in its place."""

    @abstractmethod
    def as_columns(self) -> Columns | None:
        """The same elements as columns, if they are regular enough."""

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

    A read-only array is borrowed: from the user, from Arrow or from another column. It is copied
    when it is about to reach user code, and no sooner. A `None` leaf has a `None` column.
    """

    __slots__ = ("_length", "columns", "structure")

    def __init__(
        self,
        structure: nest.Structure,
        columns: Sequence[Column],
        length: int,
        origins: Array | None = None,
    ):
        self.structure = structure
        self.columns = columns
        self._length = length
        self.origins = origins

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> Columns:
        columns = [None if column is None else column[rows] for column in self.columns]
        length = len(range(self._length)[rows])
        return Columns(self.structure, columns, length, self._origins_at(rows))

    def take(self, indices: Array) -> Columns:
        origins = self._origins_at(indices)
        return self.map_columns(lambda column: _take(column, indices), len(indices), origins)

    def map_columns(
        self, function: Callable[[Any], Column], length: int, origins: Array | None = None
    ) -> Columns:
        columns = [None if column is None else function(column) for column in self.columns]
        return Columns(self.structure, columns, length, origins)

    def elements(self) -> Iterator[Element]:
        return self.structure.build_each(map(self._leaves, self.columns), self._length)

    def as_columns(self) -> Columns:
        return self

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns if column is not None)

    @property
    def layout(self) -> tuple[Any, ...]:
        """Equal for two blocks whose columns can be joined."""
        leaves = [c if c is None else (type(c), c.dtype, c.shape[1:]) for c in self.columns]
        return (self.structure, *leaves)

    @property
    def element_spec(self) -> Any:
        specs = (c if c is None else TensorSpec(c.shape[1:], c.dtype) for c in self.columns)
        return self.structure.build(specs)

    def _leaves(self, column: Column) -> Iterable[Any]:
        if column is None:
            return itertools.repeat(None, self._length)
        array = column.objects() if isinstance(column, Text) else column
        flags = array.flags
        if array.ndim == 1 and array.dtype.kind != "V":
            return array  # Scalars can't be changed.
        return array if flags.writeable and flags.c_contiguous else np.array(array, order="C")


class Selected(Columns):
    """A fresh copy of some rows of a block that nothing else holds.

    It can be made again, so a computation that may fail halfway can still work in place on it.
    """

    __slots__ = ("again",)

    def __init__(self, block: Columns, indices: Array):
        copy = block.take(indices)
        super().__init__(copy.structure, copy.columns, len(indices), copy.origins)
        self.again = functools.partial(block.take, indices)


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
        return cls([element for element, _ in items], origins)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Rows:
        return Rows(self.rows[rows], self._origins_at(rows))

    def take(self, indices: Array) -> Rows:
        return Rows([self.rows[index] for index in indices.tolist()], self._origins_at(indices))

    def elements(self) -> list[Element]:
        return self.rows

    def failures(self) -> list[Failure]:
        return [row for row in self.rows if type(row) is Failure]

    def as_columns(self) -> Columns | None:
        structure = nest.structure_of(self.rows[0])
        try:
            columns = list(map(_uniform_column, structure.columns_of(self.rows, exact=True)))
        except InvalidArgumentError:
            return None
        return Columns(structure, columns, len(self), self.origins)

    @property
    def nbytes(self) -> int:
        leaves = nest.flatten(self.rows[0])[0]
        sizes = (x.nbytes if isinstance(x, np.ndarray) else sys.getsizeof(x) for x in leaves)
        return len(self.rows) * sum(sizes)


def borrow(array: Array) -> Array:
    """A read-only view, which marks a column as not ours to hand out."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def to_column(array: Array) -> Array | Text:
    """An array as a column. Objects other than text have no columnar form."""
    if array.dtype != object:
        return array
    dtype = text_type(array)
    if dtype is None:
        raise InvalidArgumentError("Only numbers, dates and text form columns.")
    return Text.of(array, dtype)


def borrow_column(column: Column) -> Column:
    if isinstance(column, Text):
        return column.borrowed()
    return None if column is None else borrow(column)


def repeated(constant: Any, rows: int) -> Column:
    """A borrowed column that has one leaf in every row, and takes no more memory than that."""
    if constant is None:
        return None
    if type(constant) in (str, bytes):
        return Text(np.broadcast_to(object_array([constant]), rows), type(constant))
    return to_column(np.broadcast_to(constant, (rows, *np.shape(constant))))


def slices(leaves: Sequence[Any], structure: nest.Structure) -> Columns:
    """The slices of arrays along their first axis. `settled` makes the result a proper block."""
    lengths = {}
    for leaf, path in zip(leaves, structure.paths(), strict=True):
        if leaf is not None and not (isinstance(leaf, np.ndarray | Text) and leaf.shape):
            raise InvalidArgumentError(
                f"Expected {path} to have an axis to slice along, but got {preview(leaf)}."
            )
        if leaf is not None:
            lengths[path] = len(leaf)
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{length} for {path}" for path, length in lengths.items())
        raise InvalidArgumentError(
            f"Expected components of one length along their first axis, but got {found or 'none'}."
        )
    return Columns(structure, leaves, next(iter(lengths.values())))


def settled(block: Columns) -> Block:
    """Arrays of any dtype as a proper block: text as `Text`, and rows if there are objects."""

    def settle(column: Array | Text) -> Column:
        return column if isinstance(column, Text) else to_column(_standard_array(column))

    try:
        return block.map_columns(settle, len(block), block.origins)
    except InvalidArgumentError:
        standard = block.map_columns(_standard_array, len(block))
        return Rows(list(standard.elements()), block.origins)


def _standard_array(column: Array | Text) -> Array:
    array = column.objects() if isinstance(column, Text) else column
    return array.astype(standard_dtype(array.dtype), copy=False)


def concatenate(blocks: Sequence[Block]) -> Block:
    """One block with the elements of all, as columns if they all are and agree."""
    if len(blocks) == 1:
        return blocks[0]
    origins = None
    if any(block.origins is not None for block in blocks):
        origins = np.concatenate(
            [np.full(len(b), NO_ORIGIN) if b.origins is None else b.origins for b in blocks]
        )
    tables = [block for block in blocks if isinstance(block, Columns)]
    if len(tables) < len(blocks) or any(table.layout != tables[0].layout for table in tables[1:]):
        return Rows([element for block in blocks for element in block.elements()], origins)
    columns = list(map(_join, zip(*(table.columns for table in tables), strict=True)))
    return Columns(tables[0].structure, columns, sum(map(len, blocks)), origins)


def _join(parts: Sequence[Any]) -> Column:
    if parts[0] is None:
        return None
    return Text.concatenate(parts) if isinstance(parts[0], Text) else np.concatenate(parts)


def _take(column: Array | Text, indices: Array) -> Array | Text:
    if isinstance(column, Text):
        return column.take(indices)
    if column.strides[0] == 0:
        return np.broadcast_to(column[:1], (len(indices), *column.shape[1:]))
    if column.flags.c_contiguous:
        return column.take(indices, 0)
    return column[indices]  # `take` would first copy the whole of a strided array.


def _uniform_column(leaves: Sequence[Any]) -> Column:
    """The column of leaves that have one type, dtype and shape."""
    first = leaves[0]
    uniform = len(set(map(type, leaves))) == 1
    if uniform and first is None:
        return None
    if uniform and isinstance(first, np.ndarray | np.datetime64 | np.timedelta64 | np.void):
        uniform = len({leaf.dtype for leaf in leaves}) == 1
    if not uniform:
        raise InvalidArgumentError("The leaves differ in type.")
    return to_column(stack_leaves(leaves))
