"""Stand-ins for the dataset that the function of `flat_map` or `interleave` makes, in a trace.

Each stand-in is a dataclass, and so a nest: the trace's result holds its arguments as leaves.
The nest is later built again with other leaves. With specs as leaves, `spec` works. With the
columns that the program gives for a block, it stands for the datasets of that whole block, and
`lengths` and `gather` reach any element of any of them by arithmetic on indices.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.data import column, nest
from feedline.data.block import Columns
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import Spec, TensorSpec, map_specs, nested
from feedline.data.text import Text
from feedline.engine.index_maps import ENDLESS, Batching, Repeating, Skipping, Taking
from feedline.tracing.ir.program import UntraceableError


class Inner(ABC):
    """Stands for a dataset, and has the methods of `Dataset` that can be traced."""

    @abstractmethod
    def spec(self) -> Spec:
        """The spec of the datasets' elements. Raises `UntraceableError` if they can't be traced."""

    @abstractmethod
    def lengths(self, count: int) -> Array:
        """The length of each of the `count` datasets. Raises if building any of them would."""

    @abstractmethod
    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        """For each row and index, the element at that index in the dataset of that row."""

    def batch(
        self, batch_size: Any, drop_remainder: Any = False, *others: Any, name: str | None = None
    ) -> Inner:
        if type(batch_size) not in (int, np.int64) or batch_size < 1 or others:
            raise UntraceableError("it batches by a size that is not a constant")
        return _Batched(self, _constant(Batching(int(batch_size), bool(drop_remainder))))

    def repeat(self, count: Any = None, name: str | None = None) -> Inner:
        return _Repeated(self, -1 if count is None else count)

    def take(self, count: Any, name: str | None = None) -> Inner:
        return _Taken(self, count)

    def skip(self, count: Any, name: str | None = None) -> Inner:
        return _Skipped(self, count)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UntraceableError(f"it uses .{name} of a dataset")

    def __iter__(self) -> Any:
        raise UntraceableError("it loops over a dataset")

    def __bool__(self) -> bool:
        return True


def _constant(value: Any) -> dict[Any, None]:
    """Wrap a value as a dict key, so that it belongs to a nest's structure and is not a leaf."""
    return {value: None}


def _require_counts(*specs: Any) -> None:
    for spec in specs:
        is_number = type(spec) is TensorSpec and spec.shape == () and not spec.is_text
        if not (is_number and spec.dtype.kind in "iu" and np.can_cast(spec.dtype, np.int64)):
            raise UntraceableError("it counts with something other than one integer")


def _counts(values: Array) -> Array:
    if values.min() <= -ENDLESS or values.max() >= ENDLESS:
        raise OverflowError
    return values.astype(np.int64, copy=False)


def _columns(tensors: Any, pick: Callable[[Column], Column], length: int) -> Columns:
    leaves, structure = nest.flatten(tensors)
    return Columns(structure, leaves, length).map_columns(pick, length)


def _require_plain(tensors: Any) -> None:
    if any(issubclass(kind, Inner) for kind in nest.structure_of(tensors).kinds()):
        raise UntraceableError("it makes a dataset of datasets")


@dataclass
class WindowInput(Inner):
    """A leaf of the element that is a dataset already."""

    windows: Any

    def spec(self) -> Spec:
        spec: Spec = self.windows.element_spec
        return spec

    def lengths(self, count: int) -> Array:
        if not isinstance(self.windows.block, Columns):
            raise TypeError
        lengths: Array = self.windows.lengths
        return lengths

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        block: Columns = self.windows.block
        return block.take(self.windows.starts[rows] + indices * self.windows.stride)


class ReadsFilesError(UntraceableError):
    """The function returns a reader's dataset, and only the files differ between elements."""


@dataclass
class _AnyReader(Inner):
    """Stands for a reader, and for whatever is built on it."""

    def spec(self) -> Spec:
        raise ReadsFilesError("it reads files")

    def lengths(self, count: int) -> Array:
        raise NotImplementedError

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name.startswith("_") else reader

    def batch(self, *arguments: Any, **keywords: Any) -> Inner:
        return self

    repeat = take = skip = batch


def reader(*arguments: Any, **keywords: Any) -> Inner:
    """What a trace calls in place of any reader."""
    return _AnyReader()


@dataclass
class _Range(Inner):
    start: Any
    stop: Any
    step: Any

    def spec(self) -> Spec:
        _require_counts(self.start, self.stop, self.step)
        return TensorSpec((), np.int64)

    def lengths(self, count: int) -> Array:
        if not self.step.all():
            raise ZeroDivisionError
        start, stop, step = map(_counts, (self.start, self.stop, self.step))
        lengths: Array = np.maximum(0, -((start - stop) // step))
        return lengths

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        return Columns(nest.LEAF, [self.start[rows] + indices * self.step[rows]], len(rows))


@dataclass
class _Single(Inner):
    tensors: Any

    def spec(self) -> Spec:
        _require_plain(self.tensors)
        # As a whole element of `from_tensors`, a leaf of varying length loses its ragged mark.
        specs = self.tensors
        return map_specs(lambda x: x if x.ragged_rank else TensorSpec(x.shape, x.dtype), specs)

    def lengths(self, count: int) -> Array:
        return np.ones(count, np.int64)

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        return _columns(self.tensors, lambda source: column.take(source, rows), len(rows))


@dataclass
class _Slices(Inner):
    tensors: Any

    def spec(self) -> Spec:
        _require_plain(self.tensors)
        leaves = [leaf for leaf in nest.flatten(self.tensors)[0] if leaf is not None]
        if not leaves or not all(leaf.shape for leaf in leaves):
            raise UntraceableError("it slices something that has no axis")
        return map_specs(TensorSpec.unbatched, self.tensors)

    def lengths(self, count: int) -> Array:
        first, *others = (
            leaf.lengths if isinstance(leaf, RaggedColumn) else np.full(count, leaf.shape[1])
            for leaf in nest.flatten(self.tensors)[0]
            if leaf is not None
        )
        if not all(np.array_equal(first, other) for other in others):
            raise ValueError
        return first.astype(np.int64)

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        def pick(source: Any) -> Column:
            if isinstance(source, RaggedColumn):
                return column.take(source.values, source.splits[rows] + indices)
            if isinstance(source, Text):
                return source.ungrouped()[0].take(rows * source.shape[1] + indices)
            picked: Array = source[rows, indices]
            return picked

        return _columns(self.tensors, pick, len(rows))


@dataclass
class _Zipped(Inner):
    structure: dict[nest.Structure, None]
    parts: tuple[Inner, ...]

    def spec(self) -> Spec:
        return nested(next(iter(self.structure)), (part.spec() for part in self.parts))

    def lengths(self, count: int) -> Array:
        lengths: Array = np.min([part.lengths(count) for part in self.parts], axis=0)
        return lengths

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        blocks = [part.gather(count, rows, indices) for part in self.parts]
        return Columns.side_by_side(next(iter(self.structure)), blocks)


@dataclass
class _Batched(Inner):
    source: Inner
    batching: dict[Batching, None]

    def spec(self) -> Spec:
        (batching,) = self.batching

        def batched(leaf: TensorSpec) -> TensorSpec:
            if leaf.is_object or not leaf.is_complete or leaf.ragged_rank is not None:
                raise UntraceableError("it batches leaves that may differ in shape")
            return leaf.batched(batching.size if batching.drop_remainder else None)

        return map_specs(batched, self.source.spec())

    def lengths(self, count: int) -> Array:
        lengths: Array = next(iter(self.batching)).length(self.source.lengths(count))
        return lengths

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        (batching,), lengths = self.batching, self.source.lengths(count)[rows]
        sizes, members = batching.sizes(indices, lengths), batching.input_indices(indices, lengths)
        flat = self.source.gather(count, np.repeat(rows, sizes), members)
        if (size := int(sizes.min())) == sizes.max():
            return flat.map_columns(lambda c: column.grouped(c, len(rows), size), len(rows))
        return flat.map_columns(lambda c: RaggedColumn(c, splits_of(sizes)), len(rows))


@dataclass
class _Counted(Inner):
    """`take`, `skip` or `repeat`."""

    index_map: ClassVar[type[Repeating | Taking | Skipping]]

    source: Inner
    count: Any

    def spec(self) -> Spec:
        _require_counts(self.count)
        return self.source.spec()

    def lengths(self, count: int) -> Array:
        index_map = self.index_map(_counts(self.count))
        lengths: Array = index_map.length(self.source.lengths(count))
        return lengths

    def gather(self, count: int, rows: Array, indices: Array) -> Columns:
        index_map = self.index_map(self.count[rows])
        lengths = self.source.lengths(count)[rows]
        return self.source.gather(count, rows, index_map.input_indices(indices, lengths))


class _Repeated(_Counted):
    index_map = Repeating


class _Taken(_Counted):
    index_map = Taking


class _Skipped(_Counted):
    index_map = Skipping


def batch_sizes_in(spec: Any) -> list[int]:
    """The size of each `batch` in the dataset that a traced function returns, the last first."""
    sources = (
        x for value in vars(spec).values() for x in (value if type(value) is tuple else [value])
    )
    before = max((batch_sizes_in(x) for x in sources if isinstance(x, Inner)), key=len, default=[])
    return [next(iter(spec.batching)).size, *before] if isinstance(spec, _Batched) else before


def repeats(spec: Any) -> bool:
    """Whether the dataset that a traced function returns has a `repeat` in it."""
    return _Repeated in nest.structure_of(spec).kinds()


def _range(*bounds: Any, name: str | None = None) -> Inner:
    if len(bounds) == 1:
        bounds = (0, *bounds)
    if len(bounds) == 2:
        bounds = (*bounds, 1)
    return _Range(*bounds)


def _zip(*args: Any, name: str | None = None) -> Inner:
    def split(part: Any) -> tuple[nest.Structure, list[Inner]]:
        if isinstance(part, Inner):
            return nest.LEAF, [part]
        outer = nest.structure_of(part).outermost()
        structures, leaves = zip(*map(split, outer.children_of(part)), strict=True)
        return outer.graft(iter(structures)), [leaf for each in leaves for leaf in each]

    structure, parts = split(args[0] if len(args) == 1 else args)
    return _Zipped(_constant(structure), tuple(parts))


SOURCES: dict[str, Callable[..., Inner]] = {
    "range": _range,
    "from_tensors": lambda tensors, name=None: _Single(tensors),
    "from_tensor_slices": lambda tensors, name=None: _Slices(tensors),
    "zip": _zip,
}
"""The stand-in for each static method of `Dataset` that can be traced, by name."""
