"""`unbatch`."""

import contextlib
from functools import cached_property

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows, concatenate, normalize_dtypes, slices
from feedline.data.elements import Element
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    Spec,
    TensorSpec,
    map_specs,
)
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits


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


class _UnbatchCursor(ReplayingCursor):
    def __init__(self, node: Unbatch, replayed: ReplayedInput):
        super().__init__(replayed)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        while True:
            start = self._input.position
            self._mark(start)
            if (block := self._input.read_ready()) is None:
                return None
            if pieces := [piece for piece in self._pieces(block, start) if len(piece)]:
                return concatenate(pieces)

    def _pieces(self, block: Block, start: int) -> list[Block]:
        if isinstance(block, Columns):
            with contextlib.suppress(InvalidArgumentError):  # `_split` finds the bad batches.
                return [block.ungrouped()[0]]
        return [self._split(*item, i) for i, item in enumerate(block.items(), start)]

    def _split(self, batch: Element, origin: int, position: int) -> Block:
        if type(batch) is Failure:
            return Rows([batch.as_loss()])
        try:
            block = slices(*nest.flatten(batch))
        except InvalidArgumentError as error:
            note = f"In {self._node}, on element {position}."
            return Rows([Failure(error, note, truncates=True)])
        block.origins = None if origin == NO_ORIGIN else np.full(len(block), origin)
        return normalize_dtypes(block)
