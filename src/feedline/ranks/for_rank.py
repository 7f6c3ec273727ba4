"""`for_rank`: one rank's slice of every global batch."""

import bisect
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import DataWarning, Failure, InvalidArgumentError, first_failure, warn
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array, Element
from feedline.data.joining import concatenate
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
from feedline.engine.cursor import Cursor, State, losses_by_index, report_skipped_loss
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import RANKS, WORKERS, Requirement
from feedline.engine.traits import Traits
from feedline.ops.batching.batch import Batch
from feedline.ranks.deferred import Unstacked, postponed_collation, resolved
from feedline.ranks.process_group import GivenGroup
from feedline.ranks.shareable import batching_of, hands_on_batches, known_size, unshareable
from feedline.ranks.slicing import as_batched_alone, batch_length, rows_at
from feedline.runtime.lookahead import Task, TaskCursor

DROPPED = "dropped_by_ranks"
"""In a state: how many batches the ranks have dropped, since they could not share them."""


class ForRank(UnaryNode):
    kind = "for_rank"
    traits = Traits(
        reads="values",
        order="kept",
        count="by_length",
        rows="split",
        copies=False,
        whole_stream=True,
    )
    in_checkpoint = False
    in_fingerprint = True

    rank: int
    world_size: int
    remainder: str
    shares_seeds: bool = field(default=False, compare=False)
    """Whether the ranks' datasets are copies of one, and so agree even on unchosen seeds."""
    defaults: tuple[str, ...] = field(default=(), compare=False)
    """Which of `rank` and `world_size` the user left out."""
    is_remainder_named: bool = field(default=True, kw_only=True, compare=False)
    group: GivenGroup = field(default_factory=GivenGroup, kw_only=True, compare=False)
    share_bytes: int | None = field(default=None, kw_only=True, compare=False)
    """The bytes in this rank's part of a postponed batch, or 0 if no batch may be made ahead.

    `None` if the batches are not postponed.
    """

    @cached_property
    def spec(self) -> Spec:
        def sliced(leaf: TensorSpec) -> TensorSpec:
            if isinstance(leaf, ListSpec) and len(leaf.items) > 1:  # One class for each position.
                leaf = ListSpec(leaf.shape, leaf.dtype, ())
            return leaf.with_first_size(self._share(leaf.shape[0])) if leaf.shape else leaf

        if self.is_whole or (spec := map_specs(sliced, self.input.spec)) is UNKNOWN_SPEC:
            return self.input.spec
        mask = TensorSpec([self._share(known_size(self.input.spec))], bool)
        return (spec, mask) if self.remainder == "pad" else spec

    @property
    def cardinality(self) -> int:
        return self._kept(self.input)

    @property
    def drops_only_the_last(self) -> bool:
        batch = batching_of(self.input, counts_alike=True)
        return self._keeps_all(self.input) or (isinstance(batch, Batch) and batch.has_one_size)

    @property
    def pure(self) -> bool:
        return self.input.pure and self.share_bytes != 0

    @property
    def requirement(self) -> Requirement | None:
        return None if self.world_size == 1 else WORKERS if self.shares_seeds else RANKS

    def arguments(self) -> dict[str, Any]:
        return {"rank": self.rank, "world_size": self.world_size, "remainder": self.remainder}

    def title(self) -> str:
        return f"for_rank({self.rank} of {self.world_size})"

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        read = None if self.remainder == "pad" else leaves
        return self.with_inputs(self.input.with_projection(read))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        slices_batches = self.share_bytes is None and not self.is_whole
        if slices_batches and (lists := postponed_collation(self.input)) is not None:
            rank = dataclasses.replace(self, input=lists, share_bytes=0)
            return rank.open(context, position, state)
        dropped = 0
        if isinstance(state, dict) and DROPPED in state:
            dropped, state = state[DROPPED], state["input"]
        source = self.input.open(context, position + dropped, state)
        if self.is_whole and not dropped:
            return source
        return _RankCursor(self, source, context, position)

    def rows_of(self, size: int) -> range | None:
        """This rank's rows of a global batch of `size`, or `None` if the batch is dropped."""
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
        """Some `rows` of a batch. Under "pad", copies of a row fill up the share of `size`."""
        indices = np.arange(rows.start, rows.stop)
        if self.remainder == "pad":
            mask = self.mask(rows, size)
            indices = np.append(indices, [rows.start if rows else 0] * int((~mask).sum()))
        own = nest.map_leaves(functools.partial(rows_at, indices.astype(np.int64)), batch)
        if self.input.spec is UNKNOWN_SPEC and isinstance(batching_of(self.input), Batch):
            own = nest.map_leaves(as_batched_alone, own)  # As when the stacking is postponed.
        return (own, mask) if self.remainder == "pad" else own

    def mask(self, rows: range, size: int) -> Array:
        """Which places of a padded share hold the rank's own `rows` of a batch of `size`."""
        return np.arange(-(-size // self.world_size)) < len(rows)

    @property
    def is_whole(self) -> bool:
        return self.world_size == 1 and self.remainder != "pad"

    def _keeps_all(self, node: Node) -> bool:
        """Whether the ranks are sure to drop none of a stage's batches."""
        if self.remainder != "drop" or self.world_size == 1 or known_size(node.spec):
            return True
        batch = batching_of(node)  # After an untraced function, no spec shows the size.
        return isinstance(batch, Batch) and batch.has_one_size and batch.drop_remainder

    def _kept(self, node: Node) -> int:
        """How many of a stage's batches the ranks keep, or `UNKNOWN_CARDINALITY`."""
        if (length := node.cardinality) < 0 or self._keeps_all(node):
            return length
        if isinstance(node, Batch):
            last = 0 if node.drop_remainder else max(0, node.input.cardinality) % node.size
            return length - bool(last % self.world_size)
        if not hands_on_batches(node) or node.traits.by_value:
            return UNKNOWN_CARDINALITY
        (source,) = node.inputs
        if source.cardinality < 0:
            batch = batching_of(source)
            is_endless = isinstance(batch, Batch) and batch.cardinality == INFINITE_CARDINALITY
            return length if is_endless else UNKNOWN_CARDINALITY
        if (kept := self._kept(source)) in (source.cardinality, UNKNOWN_CARDINALITY):
            return kept if kept < 0 else length
        is_cut = node.traits.count == "cut"
        return UNKNOWN_CARDINALITY if is_cut else kept * length // source.cardinality

    def _share(self, size: int | None) -> int | None:
        if size is None or (size % self.world_size and self.remainder != "pad"):
            return None
        return -(-size // self.world_size)


class _RankCursor(TaskCursor):
    """Picks this rank's rows before they are mapped and stacked, or else slices whole batches."""

    def __init__(self, node: ForRank, source: Cursor, context: Context, position: int):
        super().__init__(source, position=position, pure=source.pure and node.pure)
        self._node, self._input = node, source
        self._work_ahead(context)
        self._batches_per_task = context.block_rows(node.share_bytes) if node.share_bytes else 1
        self._position_ahead, self._first_size = position, 0
        self._dropped_before = source.position - position
        self._drops: list[int] = []
        """For each dropped batch, the output position of the next batch that was kept."""

    def state(self, position: int) -> State:
        dropped = self._dropped_before + bisect.bisect_left(self._drops, position)
        state = self._input.state(position + dropped)
        return {DROPPED: dropped, "input": state} if dropped else state

    def _next_task(self, wanted: int) -> Task[Block] | None:
        most = wanted if self._node.share_bytes == 0 else self._batches_per_task
        start = self._position_ahead
        shares: list[Callable[[], Block]] = []
        while not shares:
            if (block := self._input.read_at_most(min(most, self._input.peek()))) is None:
                return None
            shares = self._shares_of(block)
        nbytes = (self._position_ahead - start) * (self._node.share_bytes or 0)
        return Task(lambda: concatenate([share() for share in shares]), nbytes)

    def _skip(self, count: int) -> int:
        if self._position_ahead != self.position:
            return super()._skip(count)
        if self._node.share_bytes is None and self._node.drops_only_the_last:
            self._position_ahead += self._input.skip(count)
        while self._position_ahead == self.position and (block := self._input.read_at_most(1)):
            for loss in losses_by_index(block).values():
                report_skipped_loss(loss)
            self._shares_of(block)
        return self._position_ahead - self.position

    def _shares_of(self, block: Block) -> list[Callable[[], Block]]:
        """The calls that make this rank's part of each batch in a block. Records the drops."""
        shares = []
        parts = [block] if _unstacked_in(block) else [block[i : i + 1] for i in range(len(block))]
        for part in parts:
            batches = _unstacked_in(part)
            share = self._picked(part, batches) if batches else self._cut_out(*part.elements())
            if share is None:
                self._drops += [self._position_ahead] * len(part)
            else:
                self._position_ahead += len(part)
                shares.append(share)
        return shares

    def _picked(self, block: Block, batches: Unstacked) -> Callable[[], Block] | None:
        node = self._node
        if (failure := first_failure(batches.rows.failures())) is not None:
            return lambda: Rows([failure])  # Every rank fails, whichever has the row.
        if (rows := node.rows_of(batches.size)) is None:
            return None

        def make() -> Block:
            # A rank that gets no row still maps one, to learn its batch's shapes and dtypes.
            own = batches.take(np.arange(len(batches)), rows or [0])
            if node.remainder == "pad":
                own = own.filled(len(node.mask(rows, batches.size)))

            def narrowed(leaf: Any) -> Any:
                return own if leaf is batches else leaf

            if isinstance(block, Columns):
                made = resolved(block.map_columns(narrowed, len(block)))
            else:
                made = resolved(Rows([nest.map_leaves(narrowed, *block.elements())]))
            if rows and node.remainder != "pad":
                return made
            return Rows([self._finished(x, rows, batches.size) for x in made.elements()])

        return make

    def _finished(self, batch: Element, rows: range, size: int) -> Element:
        """Add the mask to a padded share, or empty the share of a rank that has no row."""
        node = self._node
        if type(batch) is Failure:
            return batch
        if node.remainder == "pad":
            return batch, node.mask(rows, size)
        try:
            batch_length(batch)
        except InvalidArgumentError as error:
            return Failure(error, f'In {node}, which got no row of a batch. Use remainder="pad".')
        return node.cut(batch, range(0), size)

    def _cut_out(self, batch: Element) -> Callable[[], Block] | None:
        node, own = self._node, batch
        try:
            if type(batch) is not Failure and not node.is_whole:
                size = batch_length(batch)
                if size == self._first_size and not self._position_ahead:  # So it is the full size.
                    raise unshareable([size], node.world_size)
                self._first_size = self._first_size or size
                if (rows := node.rows_of(size)) is None:
                    return None
                own = node.cut(batch, rows, size)
        except InvalidArgumentError as error:
            own = Failure(error, f"In {node}, which takes batches.")
        return lambda: Rows([own])


def _unstacked_in(block: Block) -> Unstacked | None:
    """The rows of a block of postponed batches, or `None` unless one call can pick from all."""
    if len(block) > 1 and not isinstance(block, Columns):
        return None
    leaves = block.columns if isinstance(block, Columns) else nest.flatten(*block.elements())[0]
    last = leaves[-1] if leaves else None
    is_alike = isinstance(last, Unstacked) and not (len(last) > 1 and last.rows.failures())
    return last if is_alike else None  # type: ignore[return-value]
