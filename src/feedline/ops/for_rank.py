"""`for_rank`: one rank's slice of every global batch."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core import column, nest
from feedline.core.block import Block, Rows, concatenate, slices
from feedline.core.context import Context
from feedline.core.cursor import Cursor, EmptyCursor, State
from feedline.core.elements import Element
from feedline.core.errors import DataWarning, Failure, InvalidArgumentError, first_failure, warn
from feedline.core.node import Node, UnaryNode
from feedline.core.seeds import EpochCounter
from feedline.core.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    Spec,
    TensorSpec,
    map_specs,
)
from feedline.ops.batch import ENDED, Batch, dropped_remainder
from feedline.ops.deferred import resolved
from feedline.runtime.workers import Task, Workers

REMAINDERS = ("drop", "pad", "uneven")
DROPPED = "dropped_by_ranks"


@dataclass(frozen=True, eq=False, repr=False)
class ForRank(UnaryNode):
    kind = "for_rank"
    shapes_stream = False

    rank: int
    world_size: int
    remainder: str
    shares_seeds: bool = False
    """Whether the ranks' datasets are copies of one, and so agree even on seeds left to chance."""
    counter: EpochCounter = field(default_factory=EpochCounter, compare=False)
    """Counts the epochs of all that is upstream, by the passes that have reached their end."""
    early: int | None = field(default=None, kw_only=True, compare=False)
    """Set by rewriting where its input is a plain `batch` of postponed rows: what the work on
    one takes in bytes, or 0 if that must not be done ahead."""

    @cached_property
    def spec(self) -> Spec:
        def sliced(leaf: TensorSpec) -> TensorSpec:
            return leaf.with_shape(leaf.shape and (self._share(leaf.shape[0]), *leaf.shape[1:]))

        if self._is_whole or (spec := map_specs(sliced, self.input.spec)) is UNKNOWN_SPEC:
            return self.input.spec
        mask = TensorSpec([self._share(known_size(self.input.spec))], bool)
        return (spec, mask) if self.remainder == "pad" else spec

    @property
    def cardinality(self) -> int:
        length, batch = self.input.cardinality, batching_of(self.input, counts_alike=True)
        if self.remainder != "drop" or self.world_size == 1 or length == INFINITE_CARDINALITY:
            return length
        if batch is None or length < 0 or type(batch) is not Batch:
            return length if known_size(self.input.spec) else UNKNOWN_CARDINALITY
        last = 0 if batch.drop_remainder else batch.input.cardinality % batch.size
        return length - bool(last % self.world_size)

    @property
    def pure(self) -> bool:
        return self.input.pure and self.early != 0

    def title(self) -> str:
        return f"for_rank({self.rank} of {self.world_size})"

    def reading(self, leaves: frozenset[int] | None) -> Node:
        return self.with_inputs(self.input.reading(leaves if self.remainder != "pad" else None))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        dropped = 0
        if isinstance(state, dict) and DROPPED in state:
            dropped, state = state[DROPPED], state["input"]
        if self.world_size > 1 and not self.shares_seeds:
            context = dataclasses.replace(context, has_ranks=True)
        if self.early is None:
            source = self.input.open(context, position + dropped, state)
            if self._is_whole and not dropped:
                return source
            return _SlicingCursor(self, source, position)
        assert isinstance(self.input, Batch)
        if state == ENDED:
            return EmptyCursor(position=position, pure=True, state=state)
        rows = self.input.input.open(context, position * self.input.size, state)
        return _EarlyCursor(self, self.input, rows, context, position)

    def rows_of(self, size: int) -> range | None:
        """Its part of a global batch, unless that is dropped."""
        share, extra = divmod(size, self.world_size)
        if extra and self.remainder == "drop":
            warn(
                f"{self} dropped a batch of {size}, which {self.world_size} ranks can't share "
                'equally. To keep it, pass remainder="pad" or "uneven".',
                DataWarning,
            )
            return None
        start = self.rank * share + min(self.rank, extra)
        return range(start, start + share + (self.rank < extra))

    def cut(self, batch: Element, rows: range, size: int) -> Element:
        """Some rows of a batch, padded if need be with copies of one, as its share of `size`."""
        indices = np.arange(rows.start, rows.stop)
        if self.remainder == "pad":
            mask = np.arange(-(-size // self.world_size)) < len(rows)
            indices = np.append(indices, [rows.start if rows else 0] * int((~mask).sum()))
        table = slices(*nest.flatten(batch)).take(indices.astype(np.int64))
        own = table.structure.build(x if x is None else column.stacked(x) for x in table.columns)
        return (own, mask) if self.remainder == "pad" else own

    @property
    def _is_whole(self) -> bool:
        return self.world_size == 1 and self.remainder != "pad"

    def _share(self, size: int | None) -> int | None:
        if size is None or (size % self.world_size and self.remainder != "pad"):
            return None
        return -(-size // self.world_size)


def known_size(spec: Spec) -> int | None:
    leaves = [] if spec is UNKNOWN_SPEC else nest.flatten(spec)[0]
    return next((leaf.shape[0] for leaf in leaves if leaf and leaf.shape), None)


def batching_of(node: Node, *, counts_alike: bool = False) -> Any:
    """The stage that made a stage's batches, if those in between only hand them on."""
    relays = ("prefetch", "progress", "with_options", "cache")
    others = () if counts_alike else ("repeat", "take", "skip", "shuffle", "ignore_errors")
    while node.kind in (*relays, *others):
        (node,) = node.inputs
    return node if isinstance(node, Batch) or node.kind == "bucket_by_sequence_length" else None


class _SlicingCursor(Cursor):
    def __init__(self, node: ForRank, source: Cursor, position: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node, self._input = node, source
        self._dropped_before = source.position - position
        self._drops: list[int] = []
        """For each batch that it has dropped, the position of the next that it did not."""

    def state(self, position: int) -> State:
        dropped = self._dropped_before + bisect.bisect_left(self._drops, position)
        state = self._input.state(position + dropped)
        return {DROPPED: dropped, "input": state} if dropped else state

    def _produce(self, wanted: int) -> Block | None:
        while (block := self._input.pull(1)) is not None:
            if (own := self._sliced(*block.elements())) is not None:
                return Rows([own])
            self._drops.append(self.position)
        return None

    def _skip(self, count: int) -> int:
        node = self._node
        keeps_all = node.remainder != "drop" or node.world_size == 1
        return self._input.skip(count) if keeps_all else super()._skip(count)

    def _sliced(self, batch: Element) -> Element:
        if type(batch) is Failure or self._node._is_whole:
            return batch
        try:
            size = len(slices(*nest.flatten(batch)))
        except InvalidArgumentError as error:
            return Failure(error, f"In {self._node}, which takes batches.")
        rows = self._node.rows_of(size)
        return None if rows is None else self._node.cut(batch, rows, size)


class _EarlyCursor(Cursor):
    """Takes its rows before they are mapped and stacked. Only the last batch can be dropped."""

    def __init__(self, node: ForRank, batch: Batch, rows: Cursor, context: Context, position: int):
        super().__init__(rows, position=position, pure=node.pure)
        self._node, self._batch, self._input, self._context = node, batch, rows, context
        self._workers: Workers[Block] = Workers(context)

    def state(self, position: int) -> State:
        consumed = position * self._batch.size
        return ENDED if consumed > self._input.position else self._input.state(consumed)

    def _produce(self, wanted: int) -> Block | None:
        return self._workers.next_result(lambda: self._next_task(wanted))

    def _next_task(self, wanted: int) -> Task[Block] | None:
        node, size, source = self._node, self._batch.size, self._input
        row_bytes, first = (node.early or 0) * self.pure, source.position // size
        count = source.peek(size) // size if source.pure else 0
        most = (
            self._context.block_rows(row_bytes * size // node.world_size) if self.pure else wanted
        )
        if (block := source.collect(size * max(1, min(count, most)))) is None:
            return None
        if len(block) < size and self._batch.drop_remainder:
            last: Any = dropped_remainder(block)
            return None if last is None else Task(lambda: last, 0)
        size = min(size, len(block))
        rows = range(0) if size < self._batch.size and block.failures() else node.rows_of(size)
        if rows is None:
            return None
        make = functools.partial(self._batches, block, size, first, rows)
        return Task(make, len(block) // node.world_size * row_bytes)

    def _batches(self, block: Block, size: int, first: int, rows: range) -> Block:
        count, node = len(block) // size, self._node
        if block.failures() and count > 1:
            parts = (block[index * size : (index + 1) * size] for index in range(count))
            return concatenate(
                [self._batches(x, size, i, rows) for i, x in enumerate(parts, first)]
            )
        if (failure := first_failure(block.failures())) is not None:
            return Rows([failure])
        # A rank that gets no row still needs one, for the form of its batch.
        needed = np.array(rows or [0])
        own = block.take((np.arange(count)[:, None] * size + needed).reshape(-1))
        batches = self._batch.assemble(resolved(own), len(needed), first)
        if rows and node.remainder != "pad":
            return batches
        cut = functools.partial(node.cut, rows=range(len(rows)), size=size)
        return Rows([x if type(x) is Failure else cut(x) for x in batches.elements()])

    def _skip(self, count: int) -> int:
        size, source = self._batch.size, self._input
        if source.position != self.position * size:
            return super()._skip(count)
        whole, rest = divmod(source.skip(count * size), size)
        is_dropped = self._node.remainder == "drop" and rest % self._node.world_size
        return whole + bool(rest and not (self._batch.drop_remainder or is_dropped))

    def _release(self) -> None:
        self._workers.close()
