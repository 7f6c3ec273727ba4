"""`unbatch`."""

import contextlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.elements import Element
from feedline.data.joining import concatenate
from feedline.data.list_column import ListColumn
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    ListSpec,
    Spec,
    TensorSpec,
    map_specs,
)
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits
from feedline.ops.batching.sequences import Flattener, Sliceable, joined

_MAX_ROWS = 1024


class Unbatch(UnaryNode):
    kind = "unbatch"
    traits = Traits(
        reads="values",
        order="kept",
        count="by_value",
        rows="split",
        copies=False,
        whole_stream=False,
    )
    forwards_leaves = True

    @cached_property
    def spec(self) -> Spec:
        def unbatched(leaf: TensorSpec) -> TensorSpec:
            if leaf.shape == ():
                raise InvalidArgumentError(
                    f"{self} expected a batch axis on every component, but got {self.input.spec}."
                )
            if isinstance(leaf, ListSpec) and leaf.items in ((list,), ()) and leaf.shape:
                return _inner_lists(leaf)
            return leaf.unbatched()

        return map_specs(unbatched, self.input.spec)

    @property
    def batch_size(self) -> int | None:
        """The size of every input batch, if the spec gives it."""
        leaves = [] if self.input.spec is UNKNOWN_SPEC else nest.flatten(self.input.spec)[0]
        sizes = {leaf.shape[0] for leaf in leaves if leaf is not None and leaf.shape} - {None}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def cardinality(self) -> int:
        if (length := self.input.cardinality) == INFINITE_CARDINALITY:
            return length
        size = self.batch_size
        return length * size if length >= 0 and size is not None else UNKNOWN_CARDINALITY

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        """A ragged leaf is read in any case, since its lengths say how many slices there are."""
        if leaves is not None:
            specs = enumerate(nest.flatten(self.input.spec)[0])
            leaves |= {i for i, leaf in specs if leaf is not None and leaf.ragged_rank is not None}
        return super().with_projection(leaves)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _UnbatchCursor(self, ReplayedInput(self.input, context, state)).advance_to(position)


def _inner_lists(spec: ListSpec) -> TensorSpec:
    """The spec of the items of a list that may be nested. Inner lists stay lists."""
    inner = spec.unbatched()
    if not inner.shape:
        return inner
    scalar = inner.dtype if inner.is_text else type(inner.dtype.type().item())
    items = spec.items and (list if len(inner.shape) > 1 else scalar,)
    return ListSpec(inner.shape, inner.dtype, items)


class _UnbatchCursor(ReplayingCursor):
    def __init__(self, node: Unbatch, replayed: ReplayedInput):
        super().__init__(replayed)
        self._node = node
        self._flatten = Flattener(keeps_items=True)
        self._batches: Iterator[tuple[int, Item]] | None = None
        """The input's numbered elements, if it makes them one at a time."""
        self._consumed = self._input.position
        if isinstance(self._input, ElementCursor) and not self.pure:
            self._batches = enumerate(self._input.items(), self._consumed)

    def _produce(self, wanted: int) -> Block | None:
        if self._batches is not None:
            return self._on_demand(self._batches, min(wanted, _MAX_ROWS))
        while True:
            start = self._input.position
            self._mark(start)
            if (block := self._input.read_ready()) is None:
                return None
            if pieces := [piece for piece in self._pieces(block, start) if len(piece)]:
                return concatenate(pieces)

    def _on_demand(self, batches: Iterator[tuple[int, Item]], wanted: int) -> Block | None:
        """Read batches until they hold `wanted` rows. Any one of them may be the last needed."""
        self._mark(self._consumed)
        pieces: list[Block] = []
        run: list[Sliceable] = []
        origins: list[int] = []

        def end_run() -> None:
            if run:
                pieces.append(block := joined(run))
                if origins.count(NO_ORIGIN) < len(origins):
                    block.origins = np.repeat(origins, [batch.length for batch in run])
                run.clear()
                origins.clear()

        for position, (batch, origin) in batches:
            self._consumed = position + 1
            if (found := self._flatten(batch)) is None:
                end_run()
                if len(piece := self._split(batch, origin, position)):
                    pieces.append(piece)
                wanted -= len(piece)
            elif found.length:
                if run and found.form != run[0].form:
                    end_run()
                run.append(found)
                origins.append(origin)
                wanted -= found.length
            if wanted <= 0:
                break
        end_run()
        return concatenate(pieces) if pieces else None

    def _pieces(self, block: Block, start: int) -> list[Block]:
        if isinstance(block, Columns):
            with contextlib.suppress(InvalidArgumentError):  # `_split` finds the bad batches.
                return [_ungrouped(block)]
        return [self._split(*item, i) for i, item in enumerate(block.items(), start)]

    def _split(self, batch: Element, origin: int, position: int) -> Block:
        if type(batch) is Failure:
            return Rows([batch.as_loss()])
        try:
            found = self._flatten(batch)
            block = self._flatten.slices(batch) if found is None else joined([found])
        except InvalidArgumentError as error:
            note = f"In {self._node}, on element {position}."
            return Rows([Failure(error, note, truncates=True)])
        block.origins = None if origin == NO_ORIGIN else np.full(len(block), origin)
        return block

    def _release(self) -> None:
        self._batches = None


def _ungrouped(batches: Columns) -> Columns:
    rows = batches.ungrouped()[0]
    columns = list(rows.columns)
    for index, (source, inner) in enumerate(zip(batches.columns, columns, strict=True)):
        if isinstance(source, ListColumn) and source.items == (list,) and inner is not None:
            spec = _inner_lists(source.spec)
            columns[index] = ListColumn(inner, spec.items) if isinstance(spec, ListSpec) else inner
    return Columns(rows.structure, columns, len(rows), rows.origins)
