"""Fetches elements by index, so that only indices need be shuffled and rows are moved once."""

import functools
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from feedline.data.block import Block, Item
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node, VariadicNode
from feedline.engine.traits import CUT, Traits
from feedline.ops.sources.sequence import FromSequence, as_indices
from feedline.runtime.lookahead import Task, TaskCursor

_PARALLEL_ROWS, _MAX_ROWS = 256, 1024
_GATHERS_A_PASS, _GATHERS_IN_BUDGET = 64, 16
_INDEX_BYTES = 32
"""What sorting and restoring a row's index takes."""


class Gather(VariadicNode):
    """The elements of its first input, which has random access, at the indices of its second."""

    kind = "gather"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_length",
        rows="same",
        copies=False,
        whole_stream=False,
    )

    @property
    def source(self) -> Node:
        return self.parts[0]

    @property
    def indices(self) -> Node:
        return self.parts[1]

    @property
    def read_inputs(self) -> tuple[Node, ...]:
        return (self.indices,)

    @property
    def spec(self) -> Spec:
        return self.source.spec

    @property
    def cardinality(self) -> int:
        return self.indices.cardinality

    @property
    def inert(self) -> bool:
        return self.source.inert and self.indices.inert

    @cached_property
    def row_bytes(self) -> int:
        return max(node.row_bytes for node in self.source.walk())

    @property
    def random_access(self) -> bool:
        return self.indices.random_access

    def gatherer(self, context: Context) -> Gatherer:
        elements, indices = self.source.gatherer(context), self.indices.gatherer(context)
        return lambda positions: elements(as_indices(indices(positions)))

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        source, indices = self.source.with_projection(leaves), self.indices.with_projection(None)
        return self.with_inputs(source, indices)

    def title(self) -> str:
        return "look_up(elements, indices)"

    def remark(self) -> str:
        found = _parallel_sequence_under(self)
        return "" if found is None else f"fetches {found[0].parallel}"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if (found := _parallel_sequence_under(self)) is not None:
            sequence, indices = found
            return sequence.open_at(indices, context, position, state)
        return _GatherCursor(self, context, self.indices.open(context, position, state))


def _parallel_sequence_under(node: Node) -> tuple[FromSequence, Node] | None:
    """The sequence with workers whose items a stage only selects, and the indices of those."""
    if isinstance(node, FromSequence):
        return None if node.parallel is None else (node, node.indices)
    only_selects = isinstance(node, Gather) or node.traits == CUT
    if not only_selects or (found := _parallel_sequence_under(node.inputs[0])) is None:
        return None
    return found[0], node.with_inputs(found[1], *node.inputs[1:])


class _GatherCursor(RelayCursor, TaskCursor):
    def __init__(self, node: Gather, context: Context, indices: Cursor):
        super().__init__(indices)
        self.pure = node.pure
        self._node = node
        self._context = context
        self._gather = node.source.gatherer(context)
        self._work_ahead(context)
        self._is_parallel = any(stage.parallel for stage in node.source.walk())
        self._takes_blocks = all(stage.takes_blocks for stage in node.source.walk())
        self._rows_from_groups = _rows_from_groups(node, context)

    def items(self) -> Iterator[Item]:
        if type(source := self._node.source) is FromSequence and self._pending is None:
            return self._fetched(source)
        return super().items()

    def _fetched(self, sequence: FromSequence) -> Iterator[Item]:
        for index, _ in self._input.items():
            self._check_cancelled()
            yield sequence.fetch(int(index)), NO_ORIGIN

    def _next_task(self, wanted: int) -> Task[Block] | None:
        size = self._node.row_bytes if self.pure else 0
        if self.pure:
            rows = self._context.block_rows(size, wanted, self._input.position)
            if (more := self._rows_from_groups - rows) > 0:
                return self._task(self._input.read_exactly(rows + more - more % wanted), size)
        elif self._is_parallel:
            lanes = self._context.lanes[-1].total if self._context.lanes else 1
            rows = max(wanted, _PARALLEL_ROWS // lanes, 2 * self._context.max_threads)
        else:  # One at a time, if functions could see the order of each other's calls.
            rows = min(wanted, _MAX_ROWS) if self._takes_blocks else 1
        return self._task(self._input.read_at_most(min(rows, self._input.peek(wanted))), size)

    def _task(self, indices: Block | None, row_bytes: int) -> Task[Block] | None:
        if indices is None:
            return None
        return Task(functools.partial(self._gather, as_indices(indices)), len(indices) * row_bytes)

    def _skip(self, count: int) -> int:
        if self._input.position == self.position:
            return self._input.skip(count)
        return super()._skip(count)


def _rows_from_groups(node: Gather, context: Context) -> int:
    """The fewest rows to gather at once, if each gather visits all of a source's row groups."""
    if not any(stage.gathers_from_groups for stage in node.source.walk()):
        return 0
    fitting = context.ram_budget // _GATHERS_IN_BUDGET // (node.row_bytes + _INDEX_BYTES)
    return min(fitting, node.source.cardinality // _GATHERS_A_PASS)


def gather_from_parts(splits: Array, take: Callable[[int, Array], Block], indices: Array) -> Block:
    """The rows at `indices` of consecutive parts, where part i starts at index `splits[i]`.

    `take(part, indices)` is called once for each part that is needed.
    """
    if len(splits) == 2:
        return take(0, indices - splits[0])
    order = np.argsort(indices)
    ordered = indices[order]
    cuts = np.searchsorted(ordered, splits)
    parts = np.flatnonzero(cuts[1:] > cuts[:-1]).tolist()
    blocks = [take(part, ordered[cuts[part] : cuts[part + 1]] - splits[part]) for part in parts]
    return concatenate(blocks).take(np.argsort(order))
