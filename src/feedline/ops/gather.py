"""The stage that rewriting puts in, so that indices are shuffled and rows are moved only once."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline.core.block import Block, Columns
from feedline.core.context import Context
from feedline.core.cursor import Cursor, RelayCursor, State
from feedline.core.node import Node, VariadicNode
from feedline.core.spec import Spec, row_bytes
from feedline.runtime.workers import Task, Workers


@dataclass(frozen=True, eq=False, repr=False)
class Gather(VariadicNode):
    """The elements of its first input, which has random access, at the indices of its second."""

    kind = "gather"

    @property
    def source(self) -> Node:
        return self.parts[0]

    @property
    def indices(self) -> Node:
        return self.parts[1]

    @property
    def spec(self) -> Spec:
        return self.source.spec

    @property
    def cardinality(self) -> int:
        return self.indices.cardinality

    @cached_property
    def row_bytes(self) -> int:
        return max(row_bytes(node.spec) for node in self.source.walk())

    def title(self) -> str:
        return "gather(elements, indices)"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _GatherCursor(self, context, self.indices.open(context, position, state))


class _GatherCursor(RelayCursor):
    def __init__(self, node: Gather, context: Context, indices: Cursor):
        super().__init__(indices)
        self._node = node
        self._context = context
        self._gather = node.source.gatherer(context)
        self._workers: Workers[Block] = Workers(context)

    def _produce(self, wanted: int) -> Block | None:
        return self._workers.next_result(lambda: self._next_task(wanted))

    def _next_task(self, wanted: int) -> Task[Block] | None:
        rows = self._context.block_rows(self._node.row_bytes, wanted, self._input.position)
        indices = self._input.pull(min(rows, self._input.peek(wanted)))
        if indices is None:
            return None
        assert isinstance(indices, Columns)
        gather = functools.partial(self._gather, np.asarray(indices.columns[0]))
        return Task(gather, len(indices) * self._node.row_bytes)

    def _skip(self, count: int) -> int:
        if self._input.position == self.position:
            return self._input.skip(count)
        return super()._skip(count)

    def _release(self) -> None:
        self._workers.close()
