"""The rewrite rules for threads, workers and ranks."""

import dataclasses
from typing import Any, TypeGuard

import numpy as np

from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.traits import PASS_THROUGH
from feedline.lanes.for_rank import LanesForRank
from feedline.lanes.lanes import Lanes
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.collate import Collate
from feedline.ops.calling.parallel_map import Runner
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.flat_map import Interleave
from feedline.ops.elementwise.map import Map
from feedline.ops.ordering.selection import Take
from feedline.ops.passthrough.prefetch import Prefetch, ReadAhead
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import Range
from feedline.ops.sources.sequence import FromSequence, as_indices
from feedline.ranks.deferred import (
    Deferred,
    DeferredBatch,
    Resolved,
    postponed_collation,
    unchanged,
)
from feedline.ranks.for_rank import ForRank

_FEW_LANES = 2


def drop_threads(plan: Node) -> Node:
    def rule(node: Node) -> Node:
        if isinstance(node, Prefetch):
            return node.input
        return node if node.parallel is None else dataclasses.replace(node, parallel=None)

    return plan.transform(rule)


def share_threads_among_lanes(plan: Node) -> Node:
    """Take away the thread that each open file of each lane would have. The lanes have a set."""

    def without_threads(node: Node) -> Node:
        if isinstance(node, ReadAhead):
            return node.input
        is_threaded = node.reads_files and node.parallel is not None and not node.is_remote
        return dataclasses.replace(node, parallel=None) if is_threaded else node

    def rule(node: Node) -> Node:
        if not isinstance(node, Lanes) or len(node.own) <= _FEW_LANES:
            return node
        asked = (x.parallel.count for x in node.input.walk() if x.reads_files and x.parallel)
        lanes = node.with_inputs(node.input.transform(without_threads))
        return dataclasses.replace(lanes, min_threads=max(asked, default=1))

    return plan.transform(rule)


def allow_disorder(plan: Node, options: Options) -> Node:
    """Grant `deterministic=False` where no stage downstream replays or draws by position."""
    if (parallel := plan.parallel) is not None and plan.takes_workers:
        wanted = options.deterministic if parallel.deterministic is None else parallel.deterministic
        # Ranks have to agree on their order, since they share one state.
        if wanted is False and not any(isinstance(node, ForRank) for node in plan.walk()):
            return dataclasses.replace(plan, parallel=dataclasses.replace(parallel, in_order=False))
    if _takes_any_order(plan):
        return plan.with_inputs(allow_disorder(plan.inputs[0], options))
    return plan


def _takes_any_order(node: Node) -> bool:
    """Whether a stage neither replays its input, nor selects or draws by position."""
    traits = node.traits
    if len(node.inputs) != 1 or node.fixes_epoch or traits.copies:
        return False
    if isinstance(node, Take):  # On a finite input, it could keep rows that a `skip` keeps too.
        return node.input.cardinality == INFINITE_CARDINALITY
    if isinstance(node, AnalysedNode) and (node.analysis.evaluator is None or node.draws):
        return False
    return traits.order == "kept" and not (traits.by_value or traits.whole_stream)


def _is_one_size(node: Node) -> TypeGuard[Batch]:
    return isinstance(node, Batch) and node.has_one_size


def postpone_maps(plan: Node) -> Node:
    """Have a rank map only its own rows, and a worker only the rows of the batches it makes."""
    if plan.traits.reads == "failures":  # Every rank has to drop the same batches.
        return plan
    if isinstance(plan, Resolved):
        return plan.with_inputs(postponed(plan.input, skips_batches=True))
    if isinstance(plan, ForRank):
        return _for_rank(plan, skips_batches=False)
    return _postpone_in_inputs(plan)


def _postpone_in_inputs(plan: Node) -> Node:
    return plan.with_inputs(*map(postpone_maps, plan.inputs))


def _for_rank(rank: ForRank, *, skips_batches: bool) -> Node:
    source = rank.input
    if isinstance(rank, LanesForRank):  # All of its input's rows are its own.
        may_skip = skips_batches and rank.remainder != "pad"
        return rank.with_inputs(postponed(source, skips_batches=True)) if may_skip else rank
    # A `collate_fn` on several threads needs several of the rank's batches at once.
    is_parallel = isinstance(source, Collate) and source.parallel and rank.remainder == "drop"
    if source.traits == PASS_THROUGH or is_parallel:
        moved = rank.with_inputs(*source.inputs)
        return source.with_inputs(_for_rank(moved, skips_batches=skips_batches))
    if rank.world_size == 1 or (unstacked := _unstacked(source)) is None:
        if skips_batches:
            return rank.with_inputs(Resolved(postponed(source, skips_batches=True)))
        return _postpone_in_inputs(rank)
    works_ahead = source.pure and not (skips_batches or any(x.is_remote for x in source.walk()))
    batch = _batching_of(source)
    row_bytes = max(8, *(x.row_bytes for x in batch.input.walk()))
    share_bytes = row_bytes * -(-batch.size // rank.world_size) * works_ahead
    return dataclasses.replace(rank, input=unstacked, share_bytes=share_bytes)


def _deferred_batch(batch: Batch) -> DeferredBatch:
    own = batch.size, batch.drop_remainder, batch
    return DeferredBatch(postponed(batch.input), *own, site=batch.site, name=batch.name)


def _batching_of(node: Node) -> Batch:
    return node if isinstance(node, Batch) else _batching_of(node.inputs[0])


def _unstacked(node: Node) -> Node | None:
    """The plan with its batching postponed, if no row of a batch depends on the others."""
    if _is_one_size(node):
        return _deferred_batch(node) if node.is_row_by_row else None
    if isinstance(node, Map) and (
        all(stage.is_row_by_row for stage in node.stages) or postponed_collation(node)
    ):
        source = _unstacked(node.stages[0].input)
        return source and Deferred(source, node, node.runner, site=node.site, name=node.name)
    if len(node.inputs) == 1 and not node.read_inputs:
        return (source := _unstacked(node.inputs[0])) and node.with_inputs(source)
    return None


def postponed(node: Node, *, skips_batches: bool = False) -> Node:
    """The plan with its last maps postponed. With `skips_batches`, batching is postponed too."""
    own: dict[str, Any] = {"site": node.site, "name": node.name}
    if isinstance(node, Map):
        source = postponed(node.stages[0].input, skips_batches=skips_batches)
        return Deferred(source, node, node.runner, **own)
    if isinstance(node, Gather):
        return Deferred(node.indices, node, _Gathering(node.source), **own)
    if isinstance(node, FromSequence):
        indices = Range(range(node.length), np.dtype(np.int64))
        return Deferred(indices, node, _Gathering(node), **own)
    if isinstance(node, Lanes) and node.is_remote:
        return node
    if node.inputs != (read := node.read_inputs):
        inputs = (
            x if x in read else postponed(x, skips_batches=skips_batches) for x in node.inputs
        )
        return node.with_inputs(*inputs)
    if isinstance(node, Interleave) and not (node.is_vectorised or node.is_remote):
        source = dataclasses.replace(node, postpone=postponed)
        if node.parallel is None or node.pure:  # `for_rank` runs pure calls on its own threads.
            return source
        return Deferred(source, node, unchanged, parallel=node.parallel, **own)
    if skips_batches and _is_one_size(node):
        return _deferred_batch(node)
    if skips_batches and isinstance(node, ForRank):
        return _for_rank(node, skips_batches=True)
    return node


@dataclasses.dataclass(frozen=True)
class _Gathering:
    """Makes the runner that fetches the elements of `source` at a block of indices."""

    source: Node

    def __call__(self, context: Context) -> Runner:
        gather = self.source.gatherer(context)
        return lambda indices, positions: gather(as_indices(indices))
