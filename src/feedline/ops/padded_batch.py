"""`padded_batch`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.arguments import integer
from feedline.core.block import Block, Columns, settled
from feedline.core.elements import Array, Element, stack_leaves
from feedline.core.errors import InvalidArgumentError
from feedline.core.spec import (
    UNKNOWN_SPEC,
    Shape,
    Spec,
    TensorSpec,
    declared_cast,
    text_type,
)
from feedline.core.text import Text
from feedline.ops.batch import Batch


@dataclass(frozen=True, eq=False, repr=False)
class PaddedBatch(Batch):
    kind = "padded_batch"
    forwards_leaves = False

    shapes: Any
    values: Any

    @cached_property
    def spec(self) -> Spec:
        if self.input.spec is UNKNOWN_SPEC:
            return UNKNOWN_SPEC
        leaves, structure = nest.flatten(self.input.spec)
        size = self.size if self.drop_remainder else None

        def padded(leaf: TensorSpec | None, target: Shape | None, path: str) -> TensorSpec | None:
            if leaf is None:
                return None
            shape = leaf.shape if target is None else target
            if target is not None and leaf.shape is not None:
                known = _padded_shape([n or 0 for n in leaf.shape], target, path)
                sizes = zip(known, leaf.shape, target, strict=True)
                shape = tuple(
                    None if ours is None and asked is None else n for n, ours, asked in sizes
                )
            return TensorSpec(None if shape is None else (size, *shape), leaf.dtype)

        return structure.build(map(padded, leaves, self._targets(structure), structure.paths()))

    def stack(self, elements: Sequence[Element]) -> Block:
        structure = nest.structure_of(elements[0])
        settings = self._targets(structure), _per_leaf(structure, self.values), structure.paths()
        arrays = map(self._pad_leaves, structure.columns_of(elements), *settings)
        return settled(Columns(structure, [a if a is None else a[None] for a in arrays], 1))

    def widen(self, block: Columns) -> Columns:
        structure = block.structure
        settings = self._targets(structure), _per_leaf(structure, self.values), structure.paths()
        columns = list(map(_pad_column, block.columns, *settings))
        return Columns(structure, columns, len(block))

    def _targets(self, structure: nest.Structure) -> list[Shape | None]:
        return [None if s is None else _as_shape(s) for s in _per_leaf(structure, self.shapes)]

    def _pad_leaves(
        self, leaves: Sequence[Any], target: Shape | None, value: Any, path: str
    ) -> Array | None:
        if not any(type(leaf) is np.ndarray for leaf in leaves):
            _padded_shape((), target, path)
            return self._stack_leaves(leaves, path)
        if len(ranks := {np.ndim(leaf) for leaf in leaves}) > 1:
            raise InvalidArgumentError(
                f"Expected {path} to have one rank, but got {sorted(ranks)}."
            )
        largest = np.max([leaf.shape for leaf in leaves], axis=0).tolist()
        # An empty list became a float array, whatever it would have held.
        filled = [leaf for leaf in leaves if leaf.size] or leaves
        kinds = {leaf.dtype: leaf.reshape(-1)[:1] for leaf in filled}
        example = stack_leaves(list(kinds.values()))
        batch = _blank((len(leaves), *_padded_shape(largest, target, path)), example, value)
        for row, leaf in zip(batch, leaves, strict=True):
            row[tuple(map(slice, leaf.shape))] = leaf
        return batch


def _pad_column(column: Array | Text | None, target: Shape | None, value: Any, path: str) -> Any:
    if (
        column is None
        or (shape := _padded_shape(column.shape[1:], target, path)) == column.shape[1:]
    ):
        return column
    array = column.objects() if isinstance(column, Text) else column
    padded = _blank((len(array), *shape), array[:1], value)
    padded[tuple(map(slice, array.shape))] = array
    return Text.of(padded, column.dtype) if isinstance(column, Text) else padded


def _blank(shape: tuple[int, ...], example: Array, value: Any) -> Array:
    """An array of padding, of the example's dtype."""
    if example.dtype == object:
        return np.full(
            shape, np.array((text_type(example) or str)() if value is None else value, object)
        )
    if value is None:
        return np.zeros(shape, example.dtype)
    if np.ndim(value) or isinstance(value, str | bytes):
        raise InvalidArgumentError(
            f"Expected a padding value of {example.dtype}, but got {value!r}."
        )
    return np.full(shape, declared_cast(np.asarray(value), example.dtype))


def _padded_shape(shape: Sequence[int], target: Shape | None, path: str) -> tuple[int, ...]:
    if target is None:
        return tuple(shape)
    if len(shape) != len(target) or any(
        b is not None and a > b for a, b in zip(shape, target, strict=True)
    ):
        raise InvalidArgumentError(
            f"Expected {path} to fit in the padded shape {target}, but it needs {tuple(shape)}."
        )
    return tuple(a if b is None else b for a, b in zip(shape, target, strict=True))


def _as_shape(sizes: Any) -> Shape:
    sizes = sizes if np.iterable(sizes) else [sizes]
    return tuple(None if n is None or n == -1 else integer("A padded size", n, 0) for n in sizes)


def _per_leaf(structure: nest.Structure, setting: Any) -> list[Any]:
    """A setting for each leaf. One that is given for a whole nest holds for all of its leaves."""
    if structure.kind is None or nest.container_kind(setting.__class__) is None:
        return [setting] * len(structure.paths())
    parts = zip(structure.children, structure.children_of(setting), strict=True)
    return [leaf for child, part in parts for leaf in _per_leaf(child, part)]
