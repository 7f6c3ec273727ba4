"""Makes one rank's plan of a plan with lanes, and refuses what ranks could not run apart."""

import dataclasses
import math
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node
from feedline.engine.traits import PASS_THROUGH
from feedline.lanes.dealing import UNENDED, share
from feedline.lanes.for_rank import LanesForRank, Shares
from feedline.lanes.lanes import Lanes, lanes_under
from feedline.lanes.own_rows import OwnRows
from feedline.ops.batching.batch import Batch
from feedline.ops.calling.user_function import Dealt
from feedline.ops.elementwise.map import Map
from feedline.ops.ordering.selection import Take
from feedline.ranks.for_rank import ForRank


def for_own_lanes(rank: ForRank) -> LanesForRank:
    """The stage that replaces a `for_rank` which has lanes upstream."""
    lanes, stages = _stages_after_lanes(rank.input)
    batch = next((stage for stage in stages if isinstance(stage, Batch)), None)
    _require_equal_shares(lanes, batch, rank.world_size)
    on_rows = stages if batch is None else stages[: stages.index(batch)]
    on_batches = stages[len(on_rows) :]

    parallel = lanes.parallel
    if parallel is not None and parallel.executor == "ray":  # All ranks use the one cluster.
        parallel = dataclasses.replace(parallel, share=rank.world_size)
    own: Node = dataclasses.replace(
        lanes, rank=rank.rank, world_size=rank.world_size, parallel=parallel
    )
    for stage in on_rows:
        own = _for_one_rank(stage, own, rank, counts_rows=True)
    padding_from = [lanes, *on_rows][-1] if rank.remainder == "pad" else None
    own = OwnRows(own, rank.rank, rank.world_size, padding_from, site=rank.site)
    for stage in on_batches:
        own = _for_one_rank(stage, own, rank, counts_rows=False)

    size = None if batch is None else batch.size // rank.world_size
    shares = Shares(size, bool(batch and batch.drop_remainder), _taken(on_rows), _taken(on_batches))
    fields: dict[str, Any] = {x.name: getattr(rank, x.name) for x in dataclasses.fields(rank)}
    fields["input"] = own
    node = LanesForRank(**fields, shares=shares, written=rank.input)
    if node.needs_agreement and not rank.is_remainder_named:
        raise InvalidArgumentError(
            f"The lengths of {lanes} are not known, so no rank can tell when the others' end. Pass "
            'remainder="pad" or "drop", which has the ranks agree on the last step, or "uneven", '
            "which lets each end on its own. Or repeat the data before lanes, and take some steps."
        )
    return node


def _stages_after_lanes(plan: Node) -> tuple[Lanes, list[Node]]:
    stages: list[Node] = []
    node = plan
    while not isinstance(node, Lanes):
        if isinstance(node, ForRank):
            raise InvalidArgumentError(
                f"{node} has shared out these lanes already. Call for_rank once, for all ranks."
            )
        if len(node.inputs) > 1 or lanes_under(node) is None:
            raise InvalidArgumentError(
                f"{node} joins datasets after their lanes, so a rank would need others' lanes. "
                "Call lanes once, after that stage."
            )
        stages.insert(0, node)
        (node,) = node.inputs
    is_batched = False
    for stage in stages:
        if (problem := _why_not_apart(stage, is_batched=is_batched)) is not None:
            raise InvalidArgumentError(f"{stage} can't stand between lanes and for_rank, {problem}")
        is_batched |= isinstance(stage, Batch)
    return node, stages


def _why_not_apart(stage: Node, *, is_batched: bool) -> str | None:
    """Why a stage would give other batches if each rank ran it on its own rows, and the cure."""
    if isinstance(stage, Map):
        mixes_rows = is_batched and stage.declared is None and stage.analysis.evaluator is not None
        if mixes_rows and not stage.is_row_by_row:
            return (
                "since it reads a whole batch, and a rank has only its rows. Put it after for_rank."
            )
        return None
    if isinstance(stage, Batch) and stage.has_one_size and not is_batched:
        if stage.is_row_by_row:
            return None
        return (
            "since the longest row may be another rank's. Give it padded_shapes, or put it before "
            "lanes with one rank's batch size."
        )
    if isinstance(stage, Take) or stage.traits == PASS_THROUGH:
        return None
    return (
        "where a rank has only its own lanes. Only maps, one batch, take and prefetch can. Put it "
        "before lanes, or after for_rank."
    )


def _require_equal_shares(lanes: Lanes, batch: Batch | None, world_size: int) -> None:
    common = lanes.count if batch is None else math.gcd(lanes.count, batch.size)
    if common % world_size:
        fitting = ", ".join(str(n) for n in range(1, common + 1) if not common % n)
        batches = "" if batch is None else f" and batches of {batch.size}"
        raise InvalidArgumentError(
            f"{world_size} ranks can't share {lanes.count} lanes{batches} equally. The numbers of "
            f"ranks that can are {fitting}."
        )


def _for_one_rank(stage: Node, source: Node, rank: ForRank, *, counts_rows: bool) -> Node:
    own = stage.with_inputs(source)
    if isinstance(own, Map):
        return dataclasses.replace(own, dealt=Dealt(rank.rank, rank.world_size))
    if isinstance(own, Batch):
        return dataclasses.replace(own, size=own.size // rank.world_size)
    if isinstance(own, Take) and counts_rows and own.count >= 0:
        return dataclasses.replace(own, count=share(own.count, rank.rank, rank.world_size))
    return own


def _taken(stages: list[Node]) -> int:
    counts = (stage.count for stage in stages if isinstance(stage, Take) and stage.count >= 0)
    return min([*counts, UNENDED])
