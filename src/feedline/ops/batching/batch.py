"""`batch`, and the base of every stage that makes batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError, first_failure
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Item, Rows, normalize_dtypes, sliceable
from feedline.data.column import Column
from feedline.data.delivery import batchable, columns_with_arrays
from feedline.data.elements import (
    Array,
    Element,
    object_array,
    preview,
    require_alike,
    stack_leaves,
)
from feedline.data.framework_arrays import framework_of
from feedline.data.joining import concatenate
from feedline.data.origins import NO_ORIGIN
from feedline.data.ragged import Ragged, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.sparse import Sparse
from feedline.data.sparse_column import SparseColumn
from feedline.data.spec import UNKNOWN_SPEC, SparseSpec, Spec, TensorSpec, map_specs
from feedline.data.text import Text
from feedline.data.unconverted import Unconverted
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, State, report_skipped_loss
from feedline.engine.index_maps import Batching
from feedline.engine.node import IndexedOnRequest, UnaryNode
from feedline.engine.object_keys import object_keys
from feedline.engine.traits import Traits
from feedline.runtime.lookahead import Task, TaskCursor

ENDED = "ended"
"""The state after a short last batch, whose end matches no position of the input."""

_MAX_STRUCTURES = 64
_DENSE = {np.ndarray, Text}

T = TypeVar("T")


class UnlikeObjects(list[Any]):
    """One leaf's values in a batch, which can only form an object array."""


class Batch(UnaryNode, IndexedOnRequest):
    kind = "batch"
    traits = Traits(
        reads="values",
        order="kept",
        count="by_length",
        rows="grouped",
        copies=False,
        whole_stream=False,
    )
    forwards_leaves = True
    gives_lists = False
    has_one_size: ClassVar[bool] = True
    """Whether every batch but the last is made of `size` elements."""
    stacks_by_columns: ClassVar[bool] = True
    """Whether making columns of a batch's rows is the only copy that they need."""

    size: int
    drop_remainder: bool

    @cached_property
    def spec(self) -> Spec:
        return map_specs(lambda leaf: leaf.batched(self.known_size), self.input.spec)

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def known_size(self) -> int | None:
        return self.size if self.drop_remainder else None

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        return length if length < 0 else Batching(self.size, self.drop_remainder).length(length)

    @property
    def can_index(self) -> bool:
        return self.has_one_size and super().can_index

    def gatherer(self, context: Context) -> Gatherer:
        gather, length = self.input.gatherer(context), self.input.cardinality
        batching = Batching(self.size, self.drop_remainder)

        def gather_batches(indices: Array) -> Block:
            rows = gather(batching.input_indices(indices, length))
            return self.assemble_at(rows, batching.sizes(indices, length).tolist(), indices)

        return gather_batches

    @property
    def is_row_by_row(self) -> bool:
        return True

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.size, "drop_remainder": self.drop_remainder}

    def consumed(self, position: int) -> int:
        """How many input elements the first `position` batches hold, if all are full."""
        return position * self.size

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if state == ENDED:
            return EmptyCursor(position=position, pure=self.pure, state=state)
        source = self.input.open(context, self.consumed(position), state)
        return self.cursor(context, source, position)

    def cursor(self, context: Context, source: Cursor, position: int) -> Cursor:
        if type(self) is Batch and self.parallel is None and not source.pure:
            return _OnDemandBatchCursor(self, source, position)
        if self.parallel is None or source.pure:  # Columns are batched by reshaping them.
            return BatchCursor(self, source, position)
        return _ParallelBatchCursor(self, source, position, context)

    def assemble(self, block: Block, size: int, first: int) -> Block:
        """A block's elements, `size` to a batch. `first` is the first batch's position."""
        count = len(block) // size
        if type(block) is Unconverted or (type(block) is Rows and self.stacks_by_columns):
            block = self.in_columns(block)
        if isinstance(block, Columns) and (arrays := columns_with_arrays(block, self.input.spec)):
            try:
                return self.stack_columns(arrays, count, size)
            except InvalidArgumentError:
                pass  # The rows below find the batch at fault, and word its error.
        if count > 1:
            parts = (block[index * size : (index + 1) * size] for index in range(count))
            return concatenate([self.assemble(p, size, i) for i, p in enumerate(parts, first)])
        elements = list(block.elements())
        if (failure := first_failure(elements)) is not None:
            return Rows([failure])
        try:
            return self.stack_elements(elements)
        except Exception as error:
            return Rows([Failure(error, f"In {self}, on {self.describe_batch(first, size)}.")])

    def in_columns(self, block: Block) -> Block:
        """The block as columns if it is regular, unless that would convert declared objects."""
        return block if self._structure_with_objects is not None else block.as_columns() or block

    def assemble_at(self, block: Block, sizes: list[int], positions: range | Array) -> Block:
        """As `assemble`, for batches that need not be neighbours, nor of one size."""
        if len(set(sizes)) == 1:
            batches = self.assemble(block, sizes[0], int(positions[0]))
            if len(sizes) == 1 or not batches.failures():  # Each error has to name its own batch.
                return batches
        places = zip(itertools.accumulate(sizes), sizes, map(int, positions), strict=True)
        return concatenate([self.assemble(block[end - n : end], n, at) for end, n, at in places])

    def dropped(self, remainder: Block) -> Block | None:
        """Drop a short last batch, but return any failure in it, which may be why it is short."""
        failure = first_failure(remainder.failures())
        return None if failure is None else Rows([failure])

    def describe_batch(self, position: int, size: int) -> str:
        return f"elements {position * self.size} to {position * self.size + size - 1}"

    def stack_columns(self, block: Columns, count: int, size: int) -> Block:
        """Make `count` batches. After an `InvalidArgumentError`, `assemble` tries them singly."""
        columns: list[Column | None] = []
        leaves = self.per_structure(self._paths_and_marks, block.structure)
        for source, (path, is_plain) in zip(block.columns, leaves, strict=True):
            if source is not None and not (is_plain and type(source) in (np.ndarray, Text)):
                source = self._as_marked(source, path)
            columns.append(None if source is None else column.grouped(source, count, size))
        return Columns(block.structure, columns, count)

    def stack_elements(self, elements: Sequence[Element]) -> Block:
        """A block of one batch. Each leaf is written straight into its array."""
        structure, columns = self.leaves_of(elements)
        paths = [path for path, _ in self.per_structure(self._paths_and_marks, structure)]
        leaves = map(self.with_arrays, columns, paths)
        return one_batch(structure, list(map(self.stack_leaves, leaves, paths)), len(elements))

    def leaves_of(self, elements: Sequence[Element]) -> tuple[nest.Structure, list[Sequence[Any]]]:
        """The elements' structure, and the values of each of its leaves."""
        if (declared := self._structure_with_objects) is not None:
            return declared, _values_at_leaves(declared, elements)
        if self._object_keys:
            return self._with_unlike_objects(elements, ())
        structure = nest.structure_of(elements[0])
        return structure, structure.columns_of(elements)

    def _with_unlike_objects(
        self, values: Sequence[Any], key: tuple[Any, ...]
    ) -> tuple[nest.Structure, list[Sequence[Any]]]:
        """As `leaves_of`. Unlike values stay whole under a key that held objects before a map."""
        if key in self._object_keys and not self._are_alike(values):
            return nest.LEAF, [UnlikeObjects(values)]
        if nest.container_kind(values[0].__class__) is None:
            return nest.LEAF, nest.LEAF.columns_of(values)
        top = nest.outermost_of(values[0])
        pairs = zip(top.children_of_each(values), top.keys, strict=True)
        parts = [self._with_unlike_objects(child, (name,)) for child, name in pairs]
        return top.graft(x for x, _ in parts), [leaves for _, x in parts for leaves in x]

    def _are_alike(self, values: Sequence[Any]) -> bool:
        try:
            for leaves in nest.structure_of(values[0]).columns_of(values):
                if not self.are_arrays(leaves):
                    self.stack_leaves(self.with_arrays(leaves, ""), "")
        except InvalidArgumentError:
            return False
        return True

    def are_arrays(self, leaves: Sequence[Any]) -> bool:
        """Whether one leaf's values are meant as arrays, so that unlike shapes make no objects."""
        return all(isinstance(x, np.ndarray) or framework_of(x.__class__) for x in leaves)

    def with_arrays(self, leaves: Sequence[Any], path: str) -> Sequence[Any]:
        """One leaf's values, with NumPy's arrays for its lists and tensors if all can have one."""
        if type(leaves) is UnlikeObjects or not _has_lists_or_tensors(leaves):
            return leaves
        arrays = list(map(batchable, leaves, itertools.repeat(self._input_specs.get(path))))
        return leaves if _has_lists_or_tensors(arrays) else arrays

    def per_structure(self, make: Callable[[nest.Structure], T], structure: nest.Structure) -> T:
        """`make(structure)`, remembered: most streams have one structure throughout."""
        known, key = self._per_structure, (make.__name__, structure)
        if (found := known.get(key)) is None:
            if len(known) >= _MAX_STRUCTURES:
                known.clear()
            found = known[key] = make(structure)
        return found

    def stack_leaves(self, leaves: Sequence[Any], path: str) -> Column | None:
        known, first = self._input_specs.get(path), leaves[0]
        is_sparse = isinstance(first, Sparse) and (known is None or type(known) is SparseSpec)
        if known and known.is_object and known.batched(None).shape == (None,) and not is_sparse:
            return object_array(leaves)  # Objects need not resemble each other.
        if type(leaves) is UnlikeObjects or _has_lists_or_tensors(leaves):
            return object_array(leaves)
        if first is None and all(leaf is None for leaf in leaves):
            return None
        rank = None
        if isinstance(first, np.ndarray | Ragged):
            own = first.ragged_rank if isinstance(first, Ragged) else None
            rank = self.ragged_rank(path, TensorSpec(first.shape, ragged_rank=own))
        try:
            if is_sparse:
                return SparseColumn.of(leaves)
            return stack_leaves(leaves) if rank is None else _stack_ragged(leaves, rank)
        except InvalidArgumentError as error:
            hint = " Use padded_batch or ragged_batch." if "shapes" in str(error) else ""
            raise InvalidArgumentError(
                f"Expected {path} to be alike throughout the batch, but got {error}.{hint}"
            ) from None

    def ragged_rank(self, path: str, found: TensorSpec) -> int | None:
        """The ragged rank to give a leaf, or `None` if its batch is a plain array.

        Only the input's spec can mark a plain array as ragged, so that the result does not depend
        on how a block happens to store it.
        """
        known = self._input_specs.get(path)
        return found.ragged_rank or (None if known is None else known.ragged_rank)

    def _as_marked(self, source: Column, path: str) -> Column:
        """A column that is ragged if its leaf is marked so, and dense otherwise."""
        found = column.spec(source)
        if (rank := self.ragged_rank(path, found)) is not None:
            return RaggedColumn.of(source, rank)
        source = source.dense_if_even() if isinstance(source, RaggedColumn) else source
        if isinstance(source, RaggedColumn):
            raise InvalidArgumentError("Leaves that are not marked must have one shape.")
        return source

    def _paths_and_marks(self, structure: nest.Structure) -> list[tuple[str, bool]]:
        """Each leaf's path, and whether a dense column of it is sure to stay dense."""
        specs, vector = self._input_specs, TensorSpec([None])
        return [(x, self.ragged_rank(x, specs.get(x) or vector) is None) for x in structure.paths()]

    @cached_property
    def _structure_with_objects(self) -> nest.Structure | None:
        """The input's structure, if it has objects. A dict in such a leaf is not a nest."""
        has_objects = any(x and x.is_object and x.shape == () for x in self._input_specs.values())
        return nest.structure_of(self.input.spec) if has_objects else None

    @cached_property
    def _object_keys(self) -> frozenset[tuple[Any, ...]]:
        return object_keys(self.input) if self.input.spec is UNKNOWN_SPEC else frozenset()

    @cached_property
    def _per_structure(self) -> dict[tuple[str, nest.Structure], Any]:
        return {}

    @cached_property
    def _input_specs(self) -> dict[str, TensorSpec | None]:
        if self.input.spec is UNKNOWN_SPEC:
            return {}
        leaves, structure = nest.flatten(self.input.spec)
        return dict(zip(structure.paths(), leaves, strict=True))


def one_batch(structure: nest.Structure, columns: Sequence[Column | None], size: int) -> Block:
    if all(type(leaf) is np.ndarray and not leaf.dtype.hasobject for leaf in columns):
        return Columns(structure, [np.asarray(leaf)[None] for leaf in columns], 1)
    rows = Columns(structure, columns, size)
    return normalize_dtypes(rows.map_columns(lambda leaf: column.grouped(leaf, 1, size), 1))


def _values_at_leaves(structure: nest.Structure, nests: Sequence[Any]) -> list[Sequence[Any]]:
    """As `Structure.columns_of`, but a leaf may hold anything."""
    if structure.kind is None:
        return [nests]
    pairs = zip(structure.children, structure.children_of_each(nests), strict=True)
    return [values for child, part in pairs for values in _values_at_leaves(child, part)]


def _has_lists_or_tensors(leaves: Sequence[Any]) -> bool:
    return any(cls is list or framework_of(cls) for cls in set(map(type, leaves)))


def _stack_ragged(leaves: Sequence[Any], rank: int) -> RaggedColumn:
    for leaf in leaves:
        if not isinstance(leaf, np.ndarray | Ragged):
            raise InvalidArgumentError(f"{preview(leaf)} among arrays")
    # An empty list became a float array, whatever it would have held.
    filled = [leaf for leaf in leaves if len(leaf)] or leaves[:1]
    require_alike("shapes beyond their ragged axes", [x.shape[rank + 1 :] for x in filled])
    require_alike("ranks", [len(leaf.shape) for leaf in filled])
    # This raises if the dtypes are of kinds that don't mix, such as numbers and text.
    stack_leaves([np.zeros(1, dtype) for dtype in {leaf.dtype for leaf in filled}])
    parts = [RaggedColumn.of(sliceable(leaf), rank - 1) for leaf in filled] if rank else filled
    return RaggedColumn(column.join(parts), splits_of(list(map(len, leaves))))


class BatchCursor(Cursor):
    def __init__(self, node: Batch, source: Cursor, position: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node = node
        self._input = source

    def state(self, position: int) -> State:
        consumed = self._node.consumed(position)
        return ENDED if consumed > self._input.position else self._input.state(consumed)

    def _produce(self, wanted: int) -> Block | None:
        size = self._node.size
        count = self._input.peek(size if self.pure else size * wanted) // size
        if count and (block := self._input.read_at_most(count * size)) is not None:
            return self._node.assemble(block, size, self.position)
        return self._next_batch(size)

    def _skip(self, count: int) -> int:
        """Skip the batches' elements, so that the input can seek."""
        node, source = self._node, self._input
        if not (self.pure and node.has_one_size):
            return super()._skip(count)
        start = source.position
        if (loss := source.skip_to_loss(count * node.size)) is not None:
            source.skip_past_losses(-source.position % node.size)
            report_skipped_loss(loss)
        # A short last batch that holds a loss is never dropped.
        drops = node.drop_remainder and loss is None
        return int(Batching(node.size, drops).length(source.position - start))

    def _next_batch(self, size: int) -> Block | None:
        if (block := self._input.read_exactly(size)) is None:
            return None
        if len(block) < size and self._node.drop_remainder:
            return self._node.dropped(block)
        return self._node.assemble(block, len(block), self.position)


class _OnDemandBatchCursor(BatchCursor):
    """Its input often makes just one batch at a time, whose columns are then that batch's leaves.

    Making a block of that one batch would take as long as a cheap function does on its rows.
    """

    def items(self) -> Iterator[Item]:
        node, source, spec = self._node, self._input, self._node.input.spec
        leaves = () if spec is UNKNOWN_SPEC else nest.flatten(spec)[0]
        is_dense = all(leaf is None or leaf.ragged_rank is None for leaf in leaves)
        while True:
            if not is_dense or self._pending is not None or source.peek(node.size) != node.size:
                if (batches := self.read_current()) is None:
                    return
                yield from batches.items()
                continue
            block = source.read_ready()
            assert block is not None
            self.position += 1
            if isinstance(block, Rows):
                block = node.in_columns(block)
            arrays: Any = isinstance(block, Columns) and columns_with_arrays(block, spec)
            if arrays and _DENSE.issuperset(map(type, arrays.columns)):
                yield arrays.structure.build(map(column.stacked, arrays.columns)), NO_ORIGIN
            else:
                is_dense = False  # Later rows would most likely be made into columns twice.
                yield from node.assemble(block, node.size, self.position - 1).items()


class _ParallelBatchCursor(TaskCursor, BatchCursor):
    def __init__(self, node: Batch, source: Cursor, position: int, context: Context):
        super().__init__(node, source, position)
        self._work_ahead(context, node.parallel)

    def _next_task(self, wanted: int) -> Task[Block] | None:
        node, first = self._node, self._input.position // self._node.size
        if (block := self._input.read_exactly(node.size)) is None:
            return None
        if len(block) < node.size and node.drop_remainder:
            return Task(functools.partial(node.dropped, block))
        return Task(functools.partial(node.assemble, block, len(block), first))
