"""Runs `Dataset.statistics`: finds each leaf's features in a pass's blocks, and counts them."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, raise_failures
from feedline.data.delivery import batchable
from feedline.data.elements import Array
from feedline.data.moments import Moments, Statistics
from feedline.data.ragged import Ragged
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, TensorSpec
from feedline.engine.node import Node
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.run import Run
from feedline.ops.combining.flat_map import Interleave
from feedline.tracing.rules import library
from feedline.tracing.tracers.inner_datasets import batch_sizes_in

_MAX_ROWS = 4096


def statistics_of(node: Node, axis: int | None) -> Any:
    """A nest like the elements, with `Statistics` for each numeric leaf and `None` for others."""
    structure, leaves = None, []
    with DatasetIterator(node).start(node, 0) as iterator:
        for block in raise_failures(_blocks(iterator.run)):
            table = block.as_columns()
            elements = [] if table else list(block.elements())
            if structure is None:
                structure = table.structure if table else nest.structure_of(elements[0])
                leaves = _leaves_of(iterator.run.plan.written, structure, axis)
            if isinstance(table, Columns) and table.structure == structure:
                for leaf, source in zip(leaves, table.columns, strict=True):
                    leaf.add_column(source, len(table))
                continue
            columns = structure.columns_of(elements or list(block.elements()))
            for leaf, values in zip(leaves, columns, strict=True):
                leaf.add_each(values)
    if structure is None:
        raise InvalidArgumentError("The dataset has no elements, and so no statistics.")
    return structure.build(leaf.result() for leaf in leaves)


def _blocks(run: Run) -> Iterator[Block]:
    """All elements are needed, so a stage that works on demand is asked for a block's worth."""
    wanted = 1
    while (block := run.cursor.read_ready(wanted)) is not None:
        wanted = min(_MAX_ROWS, run.context.block_rows(block.nbytes // len(block) + 1))
        yield block


class _Leaf:
    """Counts one leaf per feature and, until its width is sure to be fixed, pooled as well."""

    def __init__(self, axis: int | None, batch_axes: int, shape: tuple[int | None, ...]):
        self._axis, self._batch_axes = axis, batch_axes
        self._is_fixed = axis is not None and len(shape) >= -axis and shape[axis] is not None
        self._pooled = Moments(1)
        self._features: Moments | None = None
        self._absent = 0
        self._has_numbers = self._has_others = False

    def add_column(self, source: Any, count: int) -> None:
        if source is None:
            self._absent += count
        elif column.spec(source).is_text:
            self._has_others = True
        elif isinstance(source, RaggedColumn):
            self._add_ragged(source.stacked(), 1 + self._batch_axes)
        elif isinstance(source, np.ndarray):
            self._add_array(source, 1 + self._batch_axes)
        else:
            self.add_each(column.leaves(source))

    def add_each(self, values: Any) -> None:
        for value in () if self._has_others else values:
            self._add_value(value, self._batch_axes)

    def result(self) -> Statistics | None:
        if self._has_others or not self._has_numbers:
            return None
        moments = self._features or self._pooled
        return moments.result(self._absent, is_scalar=moments is self._pooled)

    def _add_value(self, value: Any, outer_axes: int) -> None:
        """`outer_axes` is the number of leading axes that count elements, and so no features."""
        value = value.to_dense() if isinstance(value, Sparse) else batchable(value)
        if type(value) is list and all(isinstance(x, numbers.Real | None) for x in value):
            value = np.array(value, np.float64)  # `None` becomes NaN.
        if value is None:
            self._absent += 1
        elif type(value) is list:  # Its rows differ in length or have gaps, so all are pooled.
            self._axis = self._features = None
            for row in value:
                self._add_value(row, 0)
        elif isinstance(value, Ragged):
            self._add_ragged(value, outer_axes)
        elif isinstance(value, np.ndarray | np.generic | int | float):
            self._add_array(np.asarray(value), outer_axes)
        else:
            self._has_others = True

    def _add_ragged(self, rows: Ragged, outer_axes: int) -> None:
        values, inner = rows.flat_values, rows.flat_values.ndim - 1
        if self._axis is not None and -self._axis > inner:  # The features' axis is a ragged one.
            if rows.ragged_rank > 1:
                return self._add_ragged(rows.values, max(outer_axes - 1, 1))
            if -self._axis == inner + 1 and len(sizes := np.unique(rows.row_lengths())) == 1:
                dense = values.reshape(len(rows), sizes[0], *values.shape[1:])
                return self._add_array(dense, outer_axes)
            if not len(rows):
                return None
        return self._add_array(values, 1)

    def _add_array(self, array: Array, outer_axes: int) -> None:
        if array.dtype == object and outer_axes and array.ndim and not self._has_others:
            for value in array:  # A batch of lists, or of numbers with `None` among them.
                self._add_value(value, outer_axes - 1)
            return
        if array.dtype.kind not in "biuf":
            self._has_others = True
            return
        self._has_numbers |= bool(array.size)
        if (axis := self._axis) is not None:
            width = array.shape[axis] if array.ndim - outer_axes >= -axis else 0
            features = self._features = self._features or Moments(width)
            if not width or width != features.width:
                self._axis = self._features = None
            else:
                features.add(np.moveaxis(array, axis, -1).reshape(-1, width))
        if self._features is None or not self._is_fixed:
            self._pooled.add(array.reshape(-1, 1))


def _leaves_of(node: Node, structure: nest.Structure, axis: int | None) -> list[_Leaf]:
    specs: dict[str, TensorSpec | None] = {}
    if node.spec is not UNKNOWN_SPEC:
        known, spec_structure = nest.flatten(node.spec)
        specs = dict(zip(spec_structure.paths(), known, strict=True))
    batchings, leaves = _batchings(node), []
    for path in structure.paths():
        shape = spec.shape or () if (spec := specs.get(path)) else ()
        # A map may have taken a batch's axis away, which shows if the leaf has another size there.
        fits = [
            size is None or size in sizes for size, sizes in zip(shape, batchings, strict=False)
        ]
        leaves.append(_Leaf(axis, fits.index(False) if False in fits else len(batchings), shape))
    return leaves


def _batchings(node: Node) -> list[tuple[int, ...]]:
    """The possible sizes of each axis that batching has put before the elements' own."""
    if node.batch_sizes:
        return [node.batch_sizes, *_batchings(node.inputs[0])]
    if isinstance(node, Interleave):
        if (evaluator := node.analysis.evaluator) is not None:
            return [(size,) for size in batch_sizes_in(evaluator.program.spec)]
        return max(map(_batchings, node.inner_datasets()), key=len, default=[])
    found = max(map(_batchings, node.inputs), key=len, default=[])
    return found[1:] if node.traits.rows == "split" else found


library.allow_constants(Statistics)
