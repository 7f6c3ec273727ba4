"""The operators that select elements by position: `take`, `skip` and `shard`."""

import itertools
from abc import abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from feedline.base.errors import is_loss
from feedline.data.block import Block, Item, Rows
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import (
    Cursor,
    EmptyCursor,
    RelayCursor,
    State,
    fields_of,
    losses_by_index,
    report_skipped_loss,
    skip_items,
)
from feedline.engine.index_maps import IndexMap, Skipping, Taking
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import INNER_SHARDS, SHARDS, Requirement
from feedline.engine.seeds import is_within_a_pass
from feedline.engine.traits import CUT
from feedline.ops.calling.user_function import FunctionNode
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.generator import FromGenerator
from feedline.ops.sources.sequence import FromSequence

_ANCHOR = "after_loss"
"""In a state: the output and input positions after the last failure delivered from a gap."""
_MAX_ROWS = 1024


class Selection(UnaryNode):
    traits = CUT
    forwards_leaves = True

    @property
    @abstractmethod
    def index_map(self) -> IndexMap: ...

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        return length if length < 0 else int(self.index_map.length(length))

    @property
    def random_access(self) -> bool:
        return self.input.random_access

    def gatherer(self, context: Context) -> Gatherer:
        gather, index_map = self.input.gatherer(context), self.index_map
        return lambda indices: gather(index_map.input_indices(indices, self.input.cardinality))

    @property
    def requirement(self) -> Requirement | None:
        """Set on a `take` and a `skip` once both have been applied to the same dataset."""
        return self.history.get("requirement")


class Take(Selection):
    kind = "take"

    count: int
    """Negative for all."""

    @property
    def index_map(self) -> IndexMap:
        return Taking(self.count)

    @property
    def cardinality(self) -> int:
        if self.count >= 0 and self.input.cardinality == INFINITE_CARDINALITY:
            return self.count
        return super().cardinality

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source = self.input.open(context, position, state)
        return source if self.count < 0 else _TakeCursor(source, self.count)


class _TakeCursor(RelayCursor):
    def __init__(self, source: Cursor, count: int):
        super().__init__(source)
        self._count = max(count, source.position)  # A rank that pads may resume beyond its rows.

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            return super().items()
        return itertools.islice(self._input.items(), self._count - self.position)

    def _produce(self, wanted: int) -> Block | None:
        if not (left := self._count - self.position):
            return None
        return self._input.read_at_most(min(left, self._input.peek(min(left, wanted))))

    def _skip(self, count: int) -> int:
        return self._input.skip(min(count, self._count - self.position))


class Skip(Selection):
    kind = "skip"

    count: int
    """Negative for all."""

    @property
    def index_map(self) -> IndexMap:
        return Skipping(self.count)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.count < 0:
            return EmptyCursor(position=0, pure=self.pure)
        return _StrideCursor(self, context, position, state, first=self.count, step=1)


class Shard(Selection):
    kind = "shard"

    shards: int
    index: int
    is_inner: bool = field(default_factory=is_within_a_pass, kw_only=True, compare=False)

    @property
    def requirement(self) -> Requirement | None:
        # Each inner dataset draws its own order, so its shards need an order that never varies.
        return None if self.shards == 1 else INNER_SHARDS if self.is_inner else SHARDS

    @property
    def index_map(self) -> IndexMap:
        return Skipping(self.index, self.shards)

    def arguments(self) -> dict[str, Any]:
        return {"num_shards": self.shards, "index": self.index}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if type(source := self.input) is FromSequence and source.parallel is None:
            own = Gather((source, self.with_inputs(source.indices)), site=self.site)
            return own.open(context, position, state)
        return _StrideCursor(self, context, position, state, first=self.index, step=self.shards)


def _makes_what_it_skips(node: Node) -> bool:
    """Whether a stage is sure to make its elements one by one, even those that are skipped."""
    if node.parallel is not None or node.inert:
        return False
    if isinstance(node, FromGenerator | FunctionNode):
        return True
    return node.traits.rows == "same" and all(map(_makes_what_it_skips, node.inputs))


class _StrideCursor(Cursor):
    """Gives every `step`th element from `first` on, skipping each gap only when it has to.

    A failure that truncates the data is delivered even if it lies in a gap, as an extra element.
    """

    def __init__(
        self, node: Selection, context: Context, position: int, state: State, first: int, step: int
    ):
        self._first = first
        self._step = step
        self._anchors = [(0, 0)]
        """Pairs of output and input position, at the start and after each extra element."""
        if _has_anchor(state):
            self._anchors, state = [tuple(fields_of(state)[_ANCHOR])], fields_of(state)["input"]
        self._input = node.input.open(context, self._consumed(position), state)
        super().__init__(self._input, position=position, pure=self._input.pure)
        reads_gaps = step > 1 and not self.pure and _makes_what_it_skips(node.input)
        self._stream = self._through_gaps() if reads_gaps else None

    def state(self, position: int) -> State:
        anchor, state = self._anchor(position), self._input.state(self._consumed(position))
        # An input's state that has an anchor is wrapped too, so as not to be read as this stage's.
        return {_ANCHOR: list(anchor), "input": state} if anchor[0] or _has_anchor(state) else state

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            return super().items()
        return self._after_gap() if self._step == 1 else self._stream or super().items()

    def _through_gaps(self) -> Generator[Item]:
        position, member = self.position, self._consumed(self.position + 1)
        for consumed, item in enumerate(self._input.items(), self._input.position + 1):
            if consumed == member:
                member += self._step
            elif is_loss(item[0]):
                self._anchors.append((position + 1, consumed))
            else:
                continue
            position += 1
            yield item

    def _after_gap(self) -> Iterator[Item]:
        while self._gap() and (block := self.read_current()) is not None:
            yield from block.items()
        if not self._gap():
            yield from self._input.items()

    def _produce(self, wanted: int) -> Block | None:
        if self._stream is not None:
            items = list(itertools.islice(self._stream, min(wanted, _MAX_ROWS)))
            return Rows.of(items) if items else None
        if (gap := self._gap()) and (loss := self._input.skip_to_loss(gap)) is not None:
            self._anchors.append((self.position + 1, self._input.position))
            return Rows([loss])
        if self._gap():
            return None
        if self._step == 1:
            return self._input.read_ready(wanted)
        start = self._input.position
        block = self._input.read_ready() if self.pure else self._input.read_at_most(1)
        if block is None:
            return None
        if not (extras := [index for index in losses_by_index(block) if index % self._step]):
            return block[:: self._step]
        kept = sorted([*range(0, len(block), self._step), *extras])
        self._anchors += [(self.position + kept.index(x) + 1, start + x + 1) for x in extras]
        return block.take(np.array(kept))

    def _skip(self, count: int) -> int:
        if self._stream is not None:
            return skip_items(self._stream, count)
        source, before = self._input, self._members_before(self._input.position)
        loss = source.skip_to_loss(self._consumed(self.position + count) - source.position)
        skipped = self._members_before(source.position) - before
        if loss is not None:
            report_skipped_loss(loss)
            if self._members_before(source.position - 1) == before + skipped:  # It was in a gap.
                skipped += 1
                self._anchors.append((self.position + skipped, source.position))
        return skipped

    def _release(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _anchor(self, position: int) -> tuple[int, int]:
        return next((anchor for anchor in self._anchors[::-1] if anchor[0] <= position), (0, 0))

    def _members_before(self, consumed: int) -> int:
        """How many of the input's first `consumed` elements this stage selects."""
        return max(0, -((self._first - consumed) // self._step))

    def _consumed(self, position: int) -> int:
        """How much of the input it takes to give `position` elements."""
        start, consumed = self._anchor(position)
        if position == start:
            return consumed
        members = self._members_before(consumed) + position - start
        return self._first + (members - 1) * self._step + 1

    def _gap(self) -> int:
        """How many input elements lie before the next selected element."""
        return self._consumed(self.position + 1) - 1 - self._input.position


def _has_anchor(state: State) -> bool:
    return isinstance(state, dict) and _ANCHOR in state
