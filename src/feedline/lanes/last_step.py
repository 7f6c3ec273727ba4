"""Has ranks agree on their last step, where nobody knows beforehand how long the lanes are.

Each step takes one small collective operation. Ranks have to make those in the same order as the
training's own, so the stage runs on the consumer's thread: after every stage that works ahead.
"""

import dataclasses
from dataclasses import field

from feedline.base.errors import DataWarning, FailedPreconditionError, InvalidArgumentError, warn
from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.seeds import Cell
from feedline.engine.traits import Traits
from feedline.lanes.for_rank import LanesForRank
from feedline.lanes.own_rows import OwnRowsCursor
from feedline.ops.ordering.selection import Take
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ranks.process_group import Extremes, extremes_among_ranks

_MAX_COUNTED_STEPS = 100
"""How far a rank reads on, to say how much it has left."""


class LastStep(UnaryNode):
    kind = "last_step"
    traits = Traits(
        reads="values", order="kept", count="by_value", rows="same", copies=False, whole_stream=True
    )
    in_checkpoint = False
    pure = inert = False

    rank: LanesForRank = field(compare=False)

    def title(self) -> str:
        return "agree_on_last_step()"

    def remark(self) -> str:
        return "among the ranks, with one collective operation a step"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        rows = Cell(None)
        source = self.input.open(dataclasses.replace(context, own_rows=rows), position, state)
        return source if rows.value is None else _AgreeingCursor(self.rank, source, rows.value)


def with_last_step_agreed(plan: Node) -> Node:
    """The plan, with a `LastStep` after each `for_rank` that needs one."""
    if not any(isinstance(node, LanesForRank) and node.needs_agreement for node in plan.walk()):
        return plan
    return plan.transform(_placed)


def _placed(node: Node) -> Node:
    if isinstance(node, LanesForRank) and node.needs_agreement:
        return LastStep(node, node, site=node.site)
    works_ahead = node.parallel is not None or isinstance(node, Prefetch)
    last = next((x for x in node.walk() if isinstance(x, LastStep)), None) if works_ahead else None
    return node if last is None else last.with_inputs(_without(last, node, node))


def _without(last: LastStep, node: Node, ahead: Node) -> Node:
    if node is last:
        return last.input
    if len(node.inputs) > 1 or not (node.traits.is_one_for_one or isinstance(node, Take)):
        raise InvalidArgumentError(
            f"The ranks of {last.rank} agree on their last step in the training loop's own thread, "
            f"but {ahead} works ahead of {node}. Move one of those two before for_rank, or pass "
            'remainder="uneven".'
        )
    return node.with_inputs(_without(last, node.inputs[0], ahead))


class _AgreeingCursor(RelayCursor):
    def __init__(self, rank: LanesForRank, source: Cursor, rows: OwnRowsCursor):
        super().__init__(source)
        self.pure = False
        self._rank, self._rows = rank, rows
        self._extremes: Extremes | None = None

    def _produce(self, wanted: int) -> Block | None:
        rank = self._rank
        self._extremes = self._extremes or self._group_operation()
        block = self._input.read_at_most(1)
        count = 0 if block is None else rank.rows_in_step(self._rows, self.position)
        if not self.position:  # One rank may look at its first batch alone, and must not wait.
            return self._first_step(block, count)
        least, most = self._extremes(count)
        if rank.remainder == "pad":
            return block if most else None
        if least == most:
            return block
        self._report_rest()
        return None

    def _first_step(self, block: Block | None, count: int) -> Block | None:
        rank = self._rank
        if rank.remainder == "drop" and count < rank.rows_a_step and self._rows.length is not None:
            raise FailedPreconditionError(
                f"The lanes of {rank} have too few rows for one batch. Use more data or smaller "
                'batches, or pass remainder="pad".'
            )
        return block

    def _group_operation(self) -> Extremes:
        rank = self._rank
        if (extremes := extremes_among_ranks(rank.group.value, rank.world_size)) is None:
            raise FailedPreconditionError(
                f'With remainder="{rank.remainder}", the ranks of {rank} agree on their last step '
                f"through torch.distributed or jax.distributed, but no group of {rank.world_size} "
                "ranks is running in this process. Start it first. A DataLoader's worker has none: "
                'use lanes(n, executor="process") in place of workers. Or pass remainder="uneven".'
            )
        return extremes

    def _report_rest(self) -> None:
        rank, rows = self._rank, self._rows
        has_ended = self._input.skip(_MAX_COUNTED_STEPS) < _MAX_COUNTED_STEPS
        start, stop = (step * rank.rows_a_step for step in (self.position, self._input.position))
        if left := rows.count_between(start, stop):
            amount = f"{'' if has_ended else 'more than '}{left}"
            warn(
                f"{rank} left {amount} {'row(s)' if rank.shares.size else 'element(s)'} of its "
                "lanes, since those of another rank had ended or had fewer. To keep them, pass "
                'remainder="pad" or "uneven".',
                DataWarning,
            )
