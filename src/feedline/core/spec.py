"""What is known of elements before they are read: their specs, and how many there are."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.arguments import integer
from feedline.core.elements import Array, Element, to_element
from feedline.core.errors import InvalidArgumentError, InvalidTypeError

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

Shape = tuple[int | None, ...]
Spec = Any
"""A nest of `TensorSpec`s, with `None` where the element has `None`."""

UNKNOWN_SPEC: Any = ...
"""Stands for the spec of elements that can't be described without running a user's code."""


class TensorSpec:
    """The shape and dtype of one leaf. `None` is a size, or a whole shape, that is not known.

    The dtype is one of NumPy's, or the type `str` or `bytes`.

    >>> TensorSpec([None, 3], "float32")
    TensorSpec(shape=(None, 3), dtype=float32)
    """

    __slots__ = ("dtype", "name", "shape")

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = np.float32, name: str | None = None
    ):
        self.shape: Shape | None = None
        if shape is not None:
            self.shape = tuple(None if n is None else integer("A size", n, 0) for n in shape)
        dtype = np.dtype(dtype)
        self.dtype: Any = {"U": str, "T": str, "S": bytes}.get(dtype.kind, dtype)
        self.name = name

    @property
    def is_text(self) -> bool:
        return self.dtype is str or self.dtype is bytes

    @property
    def is_object(self) -> bool:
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

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return False
        return (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={dtype_name(self.dtype)})"


def dtype_name(dtype: Any) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def row_bytes(spec: Spec) -> int:
    """The least that an element of a known spec takes in a block."""
    return sum(
        math.prod(size or 1 for size in leaf.shape or ())
        * (64 if leaf.is_text else leaf.dtype.itemsize)
        for leaf in nest.flatten(spec)[0]
        if leaf is not None
    )


def map_specs(function: Any, spec: Spec) -> Spec:
    """Apply `function` to each `TensorSpec` of a spec that may be unknown."""
    if spec is UNKNOWN_SPEC:
        return spec
    return nest.map_leaves(lambda leaf: None if leaf is None else function(leaf), spec)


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
    return TensorSpec((), type(leaf) if type(leaf) in (str, bytes) else object)


def spec_of(element: Element) -> Spec:
    return nest.map_leaves(leaf_spec, element)


def spec_from_sample(element: Element) -> Spec:
    """What one element suggests of the others: structure, dtypes and ranks, but no sizes."""
    return map_specs(
        lambda leaf: TensorSpec([None] * len(leaf.shape), leaf.dtype), spec_of(element)
    )


def common_spec(first: Spec, second: Spec) -> Spec:
    """The most exact spec that covers both. Structures and dtypes must agree."""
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
        if ours.shape is None or theirs.shape is None or len(ours.shape) != len(theirs.shape):
            return TensorSpec(None, ours.dtype)
        sizes = zip(ours.shape, theirs.shape, strict=True)
        return TensorSpec([a if a == b else None for a, b in sizes], ours.dtype)

    return structure.build(map(cover, leaves, others))


def are_compatible(first: Spec, second: Spec) -> bool:
    """Whether one element could have both specs."""
    leaves, structure = nest.flatten(first)
    try:
        common_spec(first, second)
    except InvalidTypeError:
        return False
    shapes = [
        (a.shape, b.shape) for a, b in zip(leaves, structure.leaves_of(second), strict=True) if a
    ]
    return all(
        len(ours) == len(theirs)
        and all(None in (a, b) or a == b for a, b in zip(ours, theirs, strict=True))
        for ours, theirs in shapes
        if ours is not None and theirs is not None
    )


class Signature:
    """A spec that a user declared, to which elements are held."""

    def __init__(self, spec: Spec):
        self.spec = spec
        self.leaves, self.structure = nest.flatten(spec)
        if not all(leaf is None or isinstance(leaf, TensorSpec) for leaf in self.leaves):
            raise InvalidTypeError(
                f"output_signature must be a TensorSpec, or a tuple or dict of them, not {spec!r}."
            )
        self._paths = self.structure.paths()

    @classmethod
    def of_types(cls, types: Any, shapes: Any = None) -> Signature:
        """From a nest of dtypes, and one of shapes with the same structure down to them."""
        return cls(_specs_of_types(types, shapes))

    def conform(self, value: Any) -> Element:
        """`value` as an element of this signature, its numbers cast to the declared dtypes."""
        leaves = map(to_element, self.structure.leaves_of(value))
        return self.structure.build(map(_conform_leaf, leaves, self.leaves, self._paths))


def _specs_of_types(types: Any, shapes: Any) -> Spec:
    structure = nest.structure_of(types)
    if structure.kind is None:
        return TensorSpec(shapes, types)
    # One level at a time, since a shape may be a tuple too.
    parts = [None] * len(structure.keys) if shapes is None else structure.children_of(shapes)
    return structure.outermost().build(map(_specs_of_types, structure.children_of(types), parts))


def _conform_leaf(leaf: Any, declared: TensorSpec | None, path: str) -> Any:
    found = leaf_spec(leaf)
    if found == declared:
        return leaf
    if found is not None and declared is not None and declared.admits(found.shape or ()):
        if declared.is_object or dtype_name(found.dtype) == dtype_name(declared.dtype):
            return leaf
        if 0 in (found.shape or ()):
            return leaf.astype(object if declared.is_text else declared.dtype)
        if not (found.is_text or found.is_object or declared.is_text):
            return declared_cast(leaf, declared.dtype)
    raise InvalidArgumentError(f"Expected {path} to be {declared}, as declared, but got {found}.")


def declared_cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to a declared dtype. Floats may be rounded; nothing else may change."""
    kinds = values.dtype.kind + dtype.kind
    if ("c" not in kinds[0] or kinds == "cc") and (kinds[0] in "mM") == (kinds[1] in "mM"):
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if dtype.kind in "fc":
            intact = np.array_equal(np.isfinite(cast), np.isfinite(values))
        else:
            intact = np.array_equal(cast, values, equal_nan=True)
        if intact:
            return cast
    raise InvalidArgumentError(f"Expected values that {dtype} can hold, but got {values!r}.")
