"""What is known of elements before they are read: their specs, and how many there are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from types import EllipsisType
from typing import Any, Final, TypeAlias

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.elements import Array, Element, as_array_if_possible, with_numpy
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse

INFINITE_CARDINALITY = -1
"""The cardinality of a dataset that never ends."""

UNKNOWN_CARDINALITY = -2
"""The cardinality of a dataset whose length is not known until it has been read."""

Shape = tuple[int | None, ...]
Spec: TypeAlias = "TensorSpec | tuple[Spec, ...] | Mapping[Any, Spec] | EllipsisType | None"
"""A nest of `TensorSpec`s, with `None` where the element has `None`, or else `UNKNOWN_SPEC`."""

UNKNOWN_SPEC: Final = ...
"""Stands for the spec of elements that can't be described without running a user's code."""


class TensorSpec:
    """The shape and dtype of one leaf. `None` is a size, or a whole shape, that is not known.

    The dtype is one of NumPy's, or the type `str` or `bytes`. `ragged_rank=0` marks an array of
    varying length, which `batch` makes into a `Ragged`. From 1 on, the leaf is a `Ragged`.

    >>> TensorSpec([None, 3], "float32")
    TensorSpec(shape=(None, 3), dtype=float32)
    """

    __slots__ = ("dtype", "name", "ragged_rank", "shape")

    def __init__(
        self,
        shape: Iterable[int | None] | None,
        dtype: Any = np.float32,
        name: str | None = None,
        *,
        ragged_rank: int | None = None,
    ):
        self.shape: Shape | None = None
        if shape is not None:
            self.shape = tuple(None if n is None else integer("A size", n, 0) for n in shape)
        dtype = np.dtype(dtype)
        self.dtype: Any = {"U": str, "T": str, "S": bytes}.get(dtype.kind, dtype)
        self.name = name
        self.ragged_rank = None if ragged_rank is None else integer("ragged_rank", ragged_rank, 0)
        if ragged_rank is not None and self.shape is not None and len(self.shape) <= ragged_rank:
            raise InvalidArgumentError(
                f"ragged_rank must be below the number of axes, but is {ragged_rank} for {shape}."
            )

    @property
    def is_text(self) -> bool:
        """Whether the leaf holds `str` or `bytes`."""
        return self.dtype is str or self.dtype is bytes

    @property
    def is_object(self) -> bool:
        """Whether stages pass the leaf on whole, as an object."""
        return not self.is_text and self.dtype.hasobject

    @property
    def is_complete(self) -> bool:
        """Whether every size is known."""
        return self.shape is not None and None not in self.shape

    def admits(self, shape: Shape) -> bool:
        """Whether every leaf of `shape` has a shape that this spec allows."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(ours in (None, theirs) for ours, theirs in zip(self.shape, shape, strict=True))
        )

    def with_shape(self, shape: Iterable[int | None] | None) -> TensorSpec:
        """The same spec with another shape."""
        return TensorSpec(shape, self.dtype, ragged_rank=self.ragged_rank)

    def batched(self, size: int | None) -> TensorSpec:
        """The spec of a batch of `size` such leaves."""
        rank = None if self.ragged_rank is None else self.ragged_rank + 1
        shape = None if self.shape is None else (size, *self.shape)
        return TensorSpec(shape, self.dtype, ragged_rank=rank)

    def with_first_size(self, size: int | None) -> TensorSpec:
        """The same spec with another size for its first axis, if it has one."""
        return self.with_shape(self.shape and (size, *self.shape[1:]))

    def unbatched(self) -> TensorSpec:
        """The spec of one slice along the first axis."""
        rank = self.ragged_rank - 1 if self.ragged_rank else None
        return TensorSpec(self.shape and self.shape[1:], self.dtype, ragged_rank=rank)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec) or type(other) is not type(self):
            return False
        ours, theirs = ((x.shape, x.dtype, x.ragged_rank) for x in (self, other))
        return ours == theirs

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        mark = "" if self.ragged_rank is None else f", ragged_rank={self.ragged_rank}"
        return f"{type(self).__name__}(shape={self.shape}, dtype={dtype_name(self.dtype)}{mark})"


class SparseSpec(TensorSpec):
    """Describes a `Sparse`. Functions get the object itself, and so can't trace."""

    __slots__ = ()

    @property
    def is_object(self) -> bool:
        return True

    def with_shape(self, shape: Iterable[int | None] | None) -> TensorSpec:
        return SparseSpec(shape, self.dtype)

    def batched(self, size: int | None) -> TensorSpec:
        return SparseSpec(None if self.shape is None else (size, *self.shape), self.dtype)

    def unbatched(self) -> TensorSpec:
        return SparseSpec(self.shape and self.shape[1:], self.dtype)


class ListSpec(TensorSpec):
    """Describes a list, by the array that it becomes when it is batched or delivered.

    `items` has the class of its items, or one class for each position. `list` stands for nested
    lists of Python's scalars. With no classes, they are not known, and the leaf may be no list.
    """

    __slots__ = ("items",)

    def __init__(self, shape: Iterable[int | None] | None, dtype: Any, items: tuple[type, ...]):
        super().__init__(shape, dtype)
        self.items = items

    def with_shape(self, shape: Iterable[int | None] | None) -> TensorSpec:
        return ListSpec(shape, self.dtype, self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ListSpec) and super().__eq__(other) and self.items == other.items

    def __hash__(self) -> int:
        return super().__hash__()


class FrameworkSpec(TensorSpec):
    """Describes a sampled array of PyTorch, JAX or TensorFlow, or a list of them.

    It is batched as NumPy's would be. A function has to get the object itself, and so can't trace.
    """

    __slots__ = ()

    @property
    def is_object(self) -> bool:
        return True

    def with_shape(self, shape: Iterable[int | None] | None) -> TensorSpec:
        return FrameworkSpec(shape, self.dtype)


class DatasetSpec(TensorSpec):
    """Describes a leaf that is a dataset, as from `window`. Other stages treat it as an object."""

    __slots__ = ("element_spec",)

    def __init__(self, element_spec: Spec):
        super().__init__((), object)
        self.element_spec = element_spec

    def with_shape(self, shape: Iterable[int | None] | None) -> TensorSpec:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatasetSpec) and self.element_spec == other.element_spec

    def __hash__(self) -> int:
        return hash(DatasetSpec)

    def __repr__(self) -> str:
        return f"DatasetSpec({'...' if self.element_spec is UNKNOWN_SPEC else self.element_spec})"


def dtype_name(dtype: Any) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def row_bytes(spec: Spec) -> int:
    """An estimate of one element's size in a block. Unknown sizes count as 1."""
    return sum(
        (1 if type(leaf) is SparseSpec else math.prod(size or 1 for size in leaf.shape or ()))
        * (64 if leaf.is_text else leaf.dtype.itemsize)
        for leaf in nest.flatten(spec)[0]
        if leaf is not None
    )


def map_specs(function: Callable[[TensorSpec], Any], spec: Spec) -> Spec:
    """Apply `function` to each `TensorSpec` of a spec that may be unknown."""
    if spec is UNKNOWN_SPEC:
        return spec
    leaves, structure = nest.flatten(spec)
    return nested(structure, (None if leaf is None else function(leaf) for leaf in leaves))


def nested(structure: nest.Structure, leaves: Iterable[Spec]) -> Spec:
    """`structure.build(leaves)`, typed as a `Spec`."""
    spec: Spec = structure.build(leaves)
    return spec


def may_hold_objects(spec: Spec) -> bool:
    return spec is UNKNOWN_SPEC or any(leaf and leaf.is_object for leaf in nest.flatten(spec)[0])


def without_lists(spec: Spec) -> Spec:
    """The spec of the same elements as they are delivered, with arrays for their lists."""

    def delivered(leaf: TensorSpec) -> TensorSpec:
        if isinstance(leaf, DatasetSpec):
            return DatasetSpec(without_lists(leaf.element_spec))
        is_array = isinstance(leaf, ListSpec | FrameworkSpec)
        return TensorSpec.with_shape(leaf, leaf.shape) if is_array else leaf

    return map_specs(delivered, spec)


def text_type(array: Array) -> type | None:
    """`str` or `bytes`, if an object array holds that and nothing else."""
    types = set(map(type, array.flat))
    return types.pop() if types in ({str}, {bytes}) else None


def leaf_spec(leaf: Any) -> TensorSpec | None:
    if leaf is None:
        return None
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        text = text_type(np.asarray(leaf)) if leaf.dtype == object else None
        return TensorSpec(leaf.shape, text or leaf.dtype)
    if isinstance(leaf, Ragged):
        dtype = text_type(leaf.flat_values) if leaf.dtype == object else None
        return TensorSpec(leaf.shape, dtype or leaf.dtype, ragged_rank=leaf.ragged_rank)
    if isinstance(leaf, Sparse):
        dtype = text_type(leaf.values) if leaf.dtype == object else None
        return SparseSpec(leaf.shape, dtype or leaf.dtype)
    if type(leaf) is list and (array := as_array_if_possible(leaf)) is not leaf:
        classes = set(map(type, leaf))
        is_uniform = len(classes) == 1 and array.ndim == 1
        dtype = text_type(array) or array.dtype if array.dtype == object else array.dtype
        return ListSpec(array.shape, dtype, tuple(classes) if is_uniform else ())
    if (view := with_numpy(leaf)) is not leaf:
        view = as_array_if_possible(view) if type(view) is list else view
        if type(view) is not list and (spec := leaf_spec(view)) is not None:
            return FrameworkSpec(spec.shape, spec.dtype)
    return TensorSpec((), type(leaf) if type(leaf) in (str, bytes) else object)


def spec_of(element: Element) -> Spec:
    leaves, structure = nest.flatten(element)
    return nested(structure, map(leaf_spec, leaves))


def spec_from_sample(element: Element) -> Spec:
    """A spec guessed from one element: its structure, dtypes and ranks, but no sizes."""
    return map_specs(lambda leaf: leaf.with_shape([None] * len(leaf.shape or ())), spec_of(element))


def component(spec: Spec, index: int) -> Spec:
    """The spec of one item of elements that are tuples, or else `UNKNOWN_SPEC`."""
    return spec[index] if isinstance(spec, tuple) else UNKNOWN_SPEC


def common_spec(first: Spec, second: Spec) -> Spec:
    """The tightest spec that covers both. An `InvalidTypeError` if structures or dtypes differ."""
    if first is UNKNOWN_SPEC or second is UNKNOWN_SPEC:
        return UNKNOWN_SPEC
    if first == second:
        return first
    mismatch = InvalidTypeError(
        f"Expected elements of the same structure and dtypes, but got {first} and {second}."
    )
    leaves, structure = nest.flatten(first)
    try:
        others = structure.leaves_of(second)
    except InvalidArgumentError:
        raise mismatch from None

    def cover(ours: TensorSpec | None, theirs: TensorSpec | None) -> TensorSpec | None:
        if ours is None and theirs is None:
            return None
        if ours is None or theirs is None or dtype_name(ours.dtype) != dtype_name(theirs.dtype):
            raise mismatch
        if (ours.ragged_rank or 0) != (theirs.ragged_rank or 0):
            raise mismatch
        if isinstance(ours, DatasetSpec) and isinstance(theirs, DatasetSpec):
            return DatasetSpec(common_spec(ours.element_spec, theirs.element_spec))
        shape = None
        if None not in (ours.shape, theirs.shape) and len(ours.shape or ()) == len(
            theirs.shape or ()
        ):
            sizes = zip(ours.shape or (), theirs.shape or (), strict=True)
            shape = [a if a == b else None for a, b in sizes]
        if ListSpec in (type(ours), type(theirs)):
            classes = {x.items if isinstance(x, ListSpec) else () for x in (ours, theirs)}
            either = ListSpec(shape, ours.dtype, classes.pop() if len(classes) == 1 else ())
            either.ragged_rank = theirs.ragged_rank if ours.ragged_rank is None else 0
            return either
        if shape is None:
            return TensorSpec(None, ours.dtype, ragged_rank=ours.ragged_rank or None)
        wider = ours if ours.ragged_rank is not None or type(theirs) is not TensorSpec else theirs
        return wider.with_shape(shape)

    return nested(structure, map(cover, leaves, others))


def are_compatible(first: Spec, second: Spec) -> bool:
    """Whether one element could have both specs."""
    leaves, structure = nest.flatten(first)
    try:
        common_spec(first, second)
    except InvalidTypeError:
        return False
    pairs = zip(leaves, structure.leaves_of(second), strict=True)
    return all(_shapes_may_match(ours.shape, theirs.shape) for ours, theirs in pairs if ours)


def _shapes_may_match(ours: Shape | None, theirs: Shape | None) -> bool:
    if ours is None or theirs is None:
        return True
    sizes = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(None in (a, b) or a == b for a, b in sizes)
