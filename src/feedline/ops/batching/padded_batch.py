"""`padded_batch`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.delivery import columns_with_arrays
from feedline.data.elements import Array, Element, stack_leaves
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.runs import copy_runs
from feedline.data.signature import declared_cast
from feedline.data.spec import UNKNOWN_SPEC, Shape, Spec, TensorSpec, nested, text_type
from feedline.data.text import Text
from feedline.ops.batching.batch import Batch, one_batch


class PaddedBatch(Batch):
    kind = "padded_batch"
    forwards_leaves = False

    shapes: Any
    values: Any
    open_size: int | None = None
    """The size to pad an axis of unknown size to. `None` pads to the largest in the batch."""

    @cached_property
    def spec(self) -> Spec:
        if self.input.spec is UNKNOWN_SPEC:
            return UNKNOWN_SPEC
        leaves, structure = nest.flatten(self.input.spec)

        def padded(leaf: TensorSpec | None, target: Any, path: str) -> TensorSpec | None:
            if leaf is None or (leaf.is_object and leaf.batched(None).shape == (None,)):
                return leaf and leaf.batched(self.known_size)
            shape = leaf.shape if target is None else as_shape(target)
            if shape is not None and leaf.shape is not None:
                padded_shape([n or 0 for n in leaf.shape], shape, path)
                shape = tuple(a if b is None else b for a, b in zip(leaf.shape, shape, strict=True))
            return TensorSpec(shape, leaf.dtype).batched(self.known_size)

        targets = _per_leaf(structure, self.shapes)
        return nested(structure, map(padded, leaves, targets, structure.paths()))

    @property
    def is_row_by_row(self) -> bool:
        """False if it pads to the longest row, since every row then affects the others."""
        if self.spec is not UNKNOWN_SPEC:
            shapes = [leaf.shape and leaf.shape[1:] for leaf in nest.flatten(self.spec)[0] if leaf]
        else:
            shapes = [x if x is None else as_shape(x) for x in nest.flatten(self.shapes)[0]]
        return all(shape is not None and None not in shape for shape in shapes)

    def assemble(self, block: Block, size: int, first: int) -> Block:
        splits = np.arange(0, len(block) + 1, size)
        return self.pad_each_to_longest(block, splits) or super().assemble(block, size, first)

    def pad_each_to_longest(self, block: Block, splits: Array) -> Block | None:
        """Pad all the batches between `splits` at once, each to its own longest row.

        A fast path for leaves that vary along their first axis alone. Returns `None` for any
        others.
        """
        count = len(splits) - 1
        if not isinstance(block, Columns) or count < 2 or self.open_size is not None:
            return None
        if (arrays := columns_with_arrays(block, self.input.spec)) is None:
            return None

        def batches(source: Column | None, given: Any, value: Any, path: str) -> list[Any]:
            if source is None:
                return [None] * count
            spec = column.spec(source)
            if spec.ragged_rank or self._target(given, path, 0) not in (None, spec.shape):
                raise InvalidArgumentError("It has more to pad than that.")
            if isinstance(source, RaggedColumn):
                return _padded_runs(source, splits, value)
            return list(Ragged.unchecked(column.stacked(source), splits))

        if any(isinstance(source, RaggedColumn) for source in arrays.columns):
            with contextlib.suppress(InvalidArgumentError):
                leaves = list(map(batches, arrays.columns, *self._settings(block.structure)))
                return Rows(list(block.structure.build_each(leaves, count)))
        return None

    def stack_columns(self, block: Columns, count: int, size: int) -> Block:
        def pad(source: Column | None, target: Any, value: Any, path: str) -> Column | None:
            if source is None:
                return None
            spec = column.spec(source)
            shape = spec.shape or ()
            target = self._target(target, path, len(shape))
            varies = spec.ragged_rank == 0
            if spec.ragged_rank or (varies and count > 1 and (target or [None])[0] is None):
                raise InvalidArgumentError("Each batch has its own width.")
            if varies or padded_shape(shape, target, path) != shape:
                source = _padded(column.stacked(source), spec, target, value, path)
            return column.grouped(source, count, size)

        columns = map(pad, block.columns, *self._settings(block.structure))
        return Columns(block.structure, list(columns), count)

    def stack_elements(self, elements: Sequence[Element]) -> Block:
        structure = nest.structure_of(elements[0])
        columns = map(
            self._pad_leaves, self.leaves_of(elements, structure), *self._settings(structure)
        )
        return one_batch(structure, list(columns), len(elements))

    def _settings(self, structure: nest.Structure) -> tuple[list[Any], list[Any], list[str]]:
        shapes, values = _per_leaf(structure, self.shapes), _per_leaf(structure, self.values)
        return shapes, values, structure.paths()

    def _target(self, given: Any, path: str, rank: int) -> Shape | None:
        target = None if given is None else as_shape(given)
        if self.open_size is None:
            return target
        if target is None and (known := self._input_specs.get(path)) and known.shape is not None:
            target = known.shape
        if target is None:  # With nothing known, the first axis is taken for the one that varies.
            return (self.open_size, *[None] * (rank - 1)) if rank else ()
        return tuple(self.open_size if size is None else size for size in target)

    def _pad_leaves(self, leaves: Sequence[Any], given: Any, value: Any, path: str) -> Any:
        if any(isinstance(leaf, Ragged) for leaf in leaves):
            raise InvalidTypeError(f"Expected {path} to be an array, but got a Ragged.")
        if np.ndarray not in (classes := set(map(type, leaves))) or list in classes:
            padded_shape((), self._target(given, path, 0), path)
            return self.stack_leaves(leaves, path)
        if len(ranks := {np.ndim(leaf) for leaf in leaves}) > 1:
            raise InvalidArgumentError(
                f"Expected {path} to have one rank, but got {sorted(ranks)}."
            )
        largest = np.max([leaf.shape for leaf in leaves], axis=0).tolist()
        shape = padded_shape(largest, self._target(given, path, len(largest)), path)
        # An empty list became a float array, whatever it would have held.
        filled = [leaf for leaf in leaves if leaf.size] or leaves
        example = stack_leaves(list({x.dtype: x.reshape(-1)[:1] for x in filled}.values()))
        known = self._input_specs.get(path)
        text = known.dtype if known and known.is_text else text_type(example) or str
        dtype = text if example.dtype == object else example.dtype
        batch = _blank((len(leaves), *shape), dtype, value)
        for row, leaf in zip(batch, leaves, strict=True):
            row[tuple(map(slice, leaf.shape))] = leaf
        return batch


def _padded(
    batch: Array | Ragged, spec: TensorSpec, target: Shape | None, value: Any, path: str
) -> Column:
    """Pad leaves to `target`. They have one shape, or differ in their first axis alone."""
    shape: Any = batch.shape[1:]
    if isinstance(batch, Ragged):
        shape = (int(batch.row_lengths().max()), *shape[1:])
    padded = _blank((len(batch), *padded_shape(shape, target, path)), spec.dtype, value)
    corner = padded[:, *map(slice, shape)]
    if isinstance(batch, Ragged):
        corner[np.arange(shape[0]) < batch.row_lengths()[:, None]] = batch.values
    else:
        corner[...] = batch
    return Text.of(padded, spec.dtype) if spec.is_text else padded


def _padded_runs(source: RaggedColumn, splits: Array, value: Any) -> list[Array]:
    """A batch for each pair of `splits`, padded to its longest row. The batches share a buffer."""
    lengths, counts, values = source.lengths, np.diff(splits), source.values
    values = values if isinstance(values, np.ndarray) else values.stacked()
    widths = np.maximum.reduceat(lengths, splits[:-1])
    starts = splits_of(np.repeat(widths, counts))
    flat = _blank((starts[-1], *values.shape[1:]), source.spec.dtype, value)
    copy_runs(values, None, lengths, flat, starts[:-1])
    batches = Ragged.unchecked(flat, starts[splits])
    parts = zip(batches, counts.tolist(), widths.tolist(), strict=True)
    return [part.reshape(count, width, *values.shape[1:]) for part, count, width in parts]


def _blank(shape: tuple[int, ...], dtype: Any, value: Any) -> Array:
    """An array of padding."""
    if dtype is str or dtype is bytes:
        return np.full(shape, np.array(dtype() if value is None else value, object))
    if value is None:
        return np.zeros(shape, dtype)
    if np.ndim(value) or isinstance(value, str | bytes):
        raise InvalidArgumentError(f"Expected a padding value of {dtype}, but got {value!r}.")
    return np.full(shape, declared_cast(np.asarray(value), dtype))


def padded_shape(shape: Iterable[Any], target: Shape | None, path: str) -> tuple[int, ...]:
    """`target`, with each `None` taken from `shape`. Raises if `shape` does not fit in it."""
    shape = tuple(shape)
    if target is None:
        return shape
    too_large = any(b is not None and a > b for a, b in zip(shape, target, strict=False))
    if too_large or len(shape) != len(target):
        raise InvalidArgumentError(
            f"Expected {path} to fit in the shape {target}, but it needs {shape}."
        )
    return tuple(a if b is None else b for a, b in zip(shape, target, strict=True))


def as_shape(sizes: Any) -> Shape:
    sizes = sizes if np.iterable(sizes) else [sizes]
    return tuple(None if n is None or n == -1 else integer("A size", n, 0) for n in sizes)


def _per_leaf(structure: nest.Structure, setting: Any) -> list[Any]:
    """A setting for each leaf. A single value given for a nest applies to all of its leaves."""
    if structure.kind is None or nest.container_kind(setting.__class__) is None:
        return [setting] * len(structure.paths())
    parts = zip(structure.children, structure.children_of(setting), strict=True)
    return [leaf for child, part in parts for leaf in _per_leaf(child, part)]
