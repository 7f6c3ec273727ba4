"""The operators that run passes one after another: `repeat` and `concatenate`."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.data.block import Block, Item
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Spec, common_spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, State, fields_of, skip_has_met_loss
from feedline.engine.index_maps import Repeating
from feedline.engine.node import IndexedOnRequest, Node, UnaryNode, VariadicNode
from feedline.engine.replay import Replaying
from feedline.engine.traits import Traits
from feedline.ops.sources.gather import Gather, gather_from_parts

_MIN_TILES = 16
_FIRST_BLOCK = 256
_GATHERERS_KEPT = 64


class Chain(IndexedOnRequest):
    """A stage that reads parts one after another: the epochs of one input, or several inputs."""

    @abstractmethod
    def open_part(self, context: Context, index: int, position: int, state: State) -> Cursor: ...

    @abstractmethod
    def goes_on(self, context: Context, index: int, empty: int) -> bool:
        """Whether another part follows the part `index`. The last `empty` parts had no element."""

    def parts_like(self, context: Context, index: int, length: int, most: int) -> int:
        """How many parts after `index`, up to `most`, have its `length` and need not be read.

        At least one more part follows those.
        """
        return 0

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return ChainCursor(self, context, state).advance_to(position)


class Repeat(Chain, UnaryNode):
    kind = "repeat"
    forwards_leaves = True

    count: int
    """Negative to repeat for ever."""

    @property
    def traits(self) -> Traits:
        return Traits(
            reads="nothing",
            order="kept",
            count="by_length",
            rows="same",
            copies=self.count not in (0, 1),
            whole_stream=False,
        )

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        if self.count == 0 or length == 0:
            return 0
        if self.count < 0:
            return INFINITE_CARDINALITY
        return length if length < 0 else Repeating(self.count).length(length)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def gatherer(self, context: Context) -> Gatherer:
        source, length = self.input, self.input.cardinality
        if _has_identical_epochs(source):
            gather = source.gatherer(context)
            return lambda indices: gather(Repeating(self.count).input_indices(indices, length))

        @functools.lru_cache(_GATHERERS_KEPT)
        def gatherer_of(epoch: int) -> Gatherer:
            return source.gatherer(context.within(epoch))

        def gather_by_epoch(indices: Array) -> Block:
            epochs = np.unique(indices // length)
            starts = np.append(epochs, epochs[-1] + 1) * length
            return gather_from_parts(starts, lambda i, x: gatherer_of(int(epochs[i]))(x), indices)

        return gather_by_epoch

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source = self.input
        if source.random_access and _has_identical_epochs(source):
            size = max(node.row_bytes for node in source.walk())
            if 0 < source.cardinality <= context.block_rows(size) // _MIN_TILES:
                return _TiledCursor(self, context, position, size)
        return super().open(context, position, state)

    def open_part(self, context: Context, index: int, position: int, state: State) -> Cursor:
        if self.count == 0:
            return EmptyCursor(position=0, pure=self.pure)
        return self.input.open(context.within(index), position, state)

    def goes_on(self, context: Context, index: int, empty: int) -> bool:
        if self.count >= 0:
            return index + 1 < self.count
        # Repeating nothing for ever would hang. A lane reads another part of the data each time.
        return empty < (context.lanes[-1].total if context.lanes else 1)

    def parts_like(self, context: Context, index: int, length: int, most: int) -> int:
        source = self.input
        if context.lanes or not source.inert or not _keeps_its_length(source):
            return 0
        if source.cardinality not in (length, UNKNOWN_CARDINALITY):
            return 0
        return most if self.count < 0 else max(0, min(most, self.count - index - 2))


class Concatenate(Chain, VariadicNode):
    kind = "concatenate"
    traits = Traits(
        reads="nothing",
        order="kept",
        count="by_length",
        rows="same",
        copies=False,
        whole_stream=False,
    )

    @cached_property
    def spec(self) -> Spec:
        return functools.reduce(common_spec, (part.spec for part in self.parts))

    @property
    def cardinality(self) -> int:
        lengths = [part.cardinality for part in self.parts]
        if INFINITE_CARDINALITY in lengths:
            return INFINITE_CARDINALITY
        return UNKNOWN_CARDINALITY if UNKNOWN_CARDINALITY in lengths else sum(lengths)

    def gatherer(self, context: Context) -> Gatherer:
        gatherers = [part.gatherer(context) for part in self.parts]
        starts = splits_of([part.cardinality for part in self.parts])
        return functools.partial(gather_from_parts, starts, lambda i, x: gatherers[i](x))

    def open_part(self, context: Context, index: int, position: int, state: State) -> Cursor:
        return self.parts[index].open(context, position, state)

    def goes_on(self, context: Context, index: int, empty: int) -> bool:
        return index + 1 < len(self.parts)


def _has_identical_epochs(source: Node) -> bool:
    uses = (node.random_use() for node in source.walk())
    return source.pure and not any(use and use.each_epoch for use in uses)


def _keeps_its_length(node: Node) -> bool:
    """Whether a stream without effects has as many elements in one epoch as in any other."""
    if node.has_hidden_input:
        return False
    if node.cardinality >= 0 or _keeps_its_rows(node):
        return True
    counts_alike = bool(node.inputs) and not node.traits.by_value
    return counts_alike and all(map(_keeps_its_length, node.inputs))


def _keeps_its_rows(node: Node) -> bool:
    """Whether each epoch has the same elements, though perhaps in another order."""
    if not _varies_by_epoch(node):
        return True
    if isinstance(node, Gather):
        return not _varies_by_epoch(node.source) and _keeps_its_rows(node.indices)
    if len(node.inputs) != 1:
        return False
    traits = node.traits
    only_reorders = traits.order == "by_position" and traits.count == "same"
    takes_rows_singly = not (traits.whole_stream or traits.rows == "grouped" or node.random_use())
    sources = (*node.inputs, *node.inner_datasets())
    return (only_reorders or takes_rows_singly) and all(map(_keeps_its_rows, sources))


def _varies_by_epoch(source: Node) -> bool:
    return any(
        node.has_hidden_input
        or bool((use := node.random_use()) and use.each_epoch)
        or any(map(_varies_by_epoch, node.inner_datasets()))
        for node in source.walk()
    )


class _TiledCursor(Cursor):
    """Repeats a short input whose epochs are identical, by gathering many epochs at once."""

    def __init__(self, node: Repeat, context: Context, position: int, row_bytes: int):
        super().__init__(position=position, pure=True)
        self._node = node
        self._context = context
        self._row_bytes = row_bytes
        self._gather = node.gatherer(context)
        self._length = node.input.cardinality

    def state(self, position: int) -> State:
        part = max(0, position - 1) // self._length
        start = part * self._length
        return {"part": part, "start": start, "offset": position - start, "input": None}

    def _produce(self, wanted: int) -> Block | None:
        # Blocks grow as the pass goes on, since many consumers take only a few.
        rows = self._context.block_rows(self._row_bytes, wanted, self.position)
        count = self._skip(min(rows, max(wanted, self.position, _FIRST_BLOCK)))
        return self._gather(np.arange(count) + self.position) if count else None

    def _skip(self, count: int) -> int:
        total = self._node.cardinality
        return count if total < 0 else min(count, total - self.position)


@dataclass
class Part:
    index: int
    start: int
    cursor: Cursor
    length: int | None = None
    """Known once the part has ended."""


class ChainCursor(Replaying[Part], Cursor):
    def __init__(self, node: Chain, context: Context, state: State):
        state = fields_of(state) or {"part": 0, "start": 0, "offset": 0, "input": None}
        cursor = node.open_part(context, state["part"], state["offset"], state["input"])
        super().__init__(cursor, position=state["start"] + state["offset"], pure=node.pure)
        self._node = node
        self._context = context
        self._part = Part(state["part"], state["start"], cursor)
        self._empty = 0
        """How many parts in a row have had no element."""
        self._start_marking(self._part.start, self._part)

    def _state_from(self, start: int, part: Part, position: int) -> State:
        offset = position - start if part.length is None else min(position - start, part.length)
        input_state = part.cursor.state(offset)
        return {"part": part.index, "start": start, "offset": offset, "input": input_state}

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None or self._closed:
            yield from super().items()
            return
        position = self.position
        while True:
            for item in self._part.cursor.items():
                position += 1
                yield item
            if not self._next_part(position):
                return

    def _produce(self, wanted: int) -> Block | None:
        while (block := self._part.cursor.read_ready(wanted)) is None:
            if not self._next_part(self.position):
                break
        return block

    def _skip(self, count: int) -> int:
        while not (skipped := self._part.cursor.skip(count)):
            if not self._next_part(self.position):
                return 0
        # A part that was skipped whole, with nothing lost, shows how long those after it are.
        part = self._part
        if part.start == self.position and 2 * skipped <= count and not skip_has_met_loss():
            alike = self._node.parts_like(self._context, part.index, skipped, count // skipped - 1)
            if alike:
                self._next_part(self.position + skipped, alike)
            return skipped * (1 + alike)
        return skipped

    def _next_part(self, position: int, passed_over: int = 0) -> bool:
        """Open the part that follows the one that ended at `position`, or one further on."""
        ended = self._part
        ended.length = position - ended.start
        ended.cursor.close()
        self._empty = 0 if ended.length else self._empty + 1
        if not self._node.goes_on(self._context, ended.index, self._empty):
            return False
        index, start = ended.index + 1 + passed_over, position + passed_over * ended.length
        cursor = self._own(self._node.open_part(self._context, index, 0, None))
        self._part = Part(index, start, cursor)
        self.mark(start, self._part)
        return True
