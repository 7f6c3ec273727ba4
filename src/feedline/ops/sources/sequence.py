"""`from_sequence`."""

from collections.abc import Generator
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Cancelled, Failure
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows, is_plain_value
from feedline.data.elements import Array, Element, to_element
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import UNKNOWN_SPEC
from feedline.data.unconverted import Unconverted
from feedline.engine.capabilities import ExternalState, Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import Node
from feedline.engine.traits import SOURCE
from feedline.ops.calling.parallel_map import (
    DeliveredRanges,
    ParallelMapCursor,
    Runner,
    in_parallel,
)
from feedline.ops.calling.user_function import external_state_of
from feedline.ops.sources.indexed import Range


class FromSequence(Node):
    """Indexing may run any code, so an item is fetched only when it is needed."""

    kind = "from_sequence"
    traits = SOURCE
    spec = UNKNOWN_SPEC
    pure = False
    random_access = True

    sequence: Any
    length: int

    @property
    def cardinality(self) -> int:
        return self.length

    def arguments(self) -> dict[str, Any]:
        return {"length": self.length}

    def remark(self) -> str:
        return "" if self.parallel is None else str(self.parallel)

    def external_state(self) -> ExternalState | None:
        state = external_state_of(self.sequence.__getitem__, None)
        return state if state is not None and state.draws else None

    @property
    def inert(self) -> bool:
        """Workers fetch items in an order of their own, so a shuffle may as well choose it."""
        return self.is_plain or self.parallel is not None

    @property
    def makes_objects(self) -> bool:
        """The items are taken to be like the first, as the rows of a block are."""
        return not (self.is_plain and all(map(is_plain_value, self.sequence[:1])))

    @cached_property
    def is_plain(self) -> bool:
        return type(self.sequence) in (list, tuple, range)

    def fetch(self, index: int) -> Element:
        try:
            return to_element(self.sequence[index])
        except Exception as error:
            return self._failure(error, index)

    def at(self, indices: range | Array) -> Block:
        """The elements at some indices. Those of a plain list are converted only when read."""
        sequence = self.sequence
        if not self.is_plain or len(sequence) < self.length:
            return Rows(list(map(self.fetch, map(int, indices))))
        if isinstance(indices, range):
            values = list(sequence[indices.start : indices.stop : indices.step])
        else:
            values = list(map(sequence.__getitem__, indices.tolist()))
        return Unconverted(values, indices, self._converted)

    def gatherer(self, context: Context) -> Gatherer:
        if self.parallel is None:
            return self.fetcher(context)
        run = in_parallel(self._runner(context), context, self.parallel)
        return lambda indices: run(Columns(nest.LEAF, [indices], len(indices)), indices)

    def fetcher(self, context: Context) -> Gatherer:
        """Fetches on the calling thread, or in one worker."""
        return self.at

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.parallel is None:
            return _SequenceCursor(self, position)
        return self.open_at(self.indices, context, position, state)

    @property
    def indices(self) -> Node:
        return Range(range(self.length), np.dtype(np.int64), site=self.site)

    def open_at(self, indices: Node, context: Context, position: int, state: State) -> Cursor:
        """A cursor whose workers fetch the items at a stream of indices, ahead of its consumer."""
        assert self.parallel is not None
        run, done = self._runner(context), DeliveredRanges(position)
        source = indices.open(context, position, state)
        return ParallelMapCursor(source, run, context, self.parallel, done, 0, may_omit_calls=True)

    def _runner(self, context: Context) -> Runner:
        fetch = self.fetcher(context)
        return lambda indices, positions: fetch(as_indices(indices))

    def _converted(self, value: Any, index: int) -> Element:
        try:
            return to_element(value)
        except Exception as error:
            return self._failure(error, index)

    def _failure(self, error: Exception, index: int) -> Failure:
        return Failure(error, f"In {self}, on element {index}.")


class _SequenceCursor(ElementCursor):
    def __init__(self, node: FromSequence, position: int):
        super().__init__(position=position)
        self._node = node

    def _generate(self) -> Generator[Item]:
        fetch = self._node.fetch
        for index in range(self.position, self._node.length):
            if self._cancelled:
                raise Cancelled
            yield fetch(index), NO_ORIGIN

    def _produce(self, wanted: int) -> Block | None:
        if not self._node.is_plain:
            return super()._produce(wanted)
        indices = range(self.position, min(self.position + wanted, self._node.length))
        return self._node.at(indices) if indices else None

    def _skip(self, count: int) -> int:
        self._stream = None  # `_generate` starts again from the new position.
        return min(count, self._node.length - self.position)


def as_indices(block: Block) -> Array:
    return np.asarray(block.columns[0] if isinstance(block, Columns) else block.elements())
