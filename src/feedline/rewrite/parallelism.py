"""The rules for threads, workers and ranks."""

import dataclasses
from typing import Any

import numpy as np

from feedline.core.block import Block
from feedline.core.context import Context
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.ops.assert_cardinality import AssertCardinality
from feedline.ops.batch import Batch
from feedline.ops.chain import Chain
from feedline.ops.choose import Choose
from feedline.ops.deferred import Deferred, Resolved
from feedline.ops.flat_map import Interleave
from feedline.ops.for_rank import ForRank
from feedline.ops.gather import Gather, as_indices
from feedline.ops.map import Map
from feedline.ops.parallel_map import Runner
from feedline.ops.prefetch import Prefetch
from feedline.ops.progress import Progress
from feedline.ops.selection import Selection, Take
from feedline.ops.sequence import FromSequence
from feedline.ops.shuffle import Shuffle
from feedline.ops.sources import Range
from feedline.ops.zip import Zip

_BLIND = AssertCardinality | Chain | Prefetch | Progress | Selection | Shuffle | Zip
"""The stages that never look at an element."""


def drop_threads(plan: Node) -> Node:
    def rule(node: Node) -> Node:
        if isinstance(node, Prefetch):
            return node.input
        return node if node.parallel is None else dataclasses.replace(node, parallel=None)

    return plan.transform(rule)


def allow_disorder(plan: Node, options: Options) -> Node:
    """Grant `deterministic=False` where no stage downstream replays or draws by position."""
    if (parallel := plan.parallel) is not None and isinstance(plan, Map | Interleave):
        wanted = options.deterministic if parallel.deterministic is None else parallel.deterministic
        if wanted is False:
            return dataclasses.replace(plan, parallel=dataclasses.replace(parallel, in_order=False))
    draws_nothing = isinstance(plan, Map) and plan.analysis.evaluator is not None and not plan.draws
    if draws_nothing or isinstance(plan, Prefetch | Progress | Take) or _is_one_size(plan):
        return plan.with_inputs(allow_disorder(plan.inputs[0], options))
    return plan


def _is_one_size(node: Node) -> bool:
    return isinstance(node, Batch) and node.kind != "rebatch"


def postpone_maps(plan: Node) -> Node:
    """Have a rank map only its own rows, and a worker only those of the batches that it makes."""
    if isinstance(plan, Resolved):
        return plan.with_inputs(postponed(plan.input, sparse=True))
    return _for_rank(plan, sparse=False) if isinstance(plan, ForRank) else _within(plan)


def _within(plan: Node) -> Node:
    return plan.with_inputs(*map(postpone_maps, plan.inputs))


def _for_rank(rank: ForRank, *, sparse: bool) -> Node:
    source = rank.input
    if isinstance(source, Prefetch | Progress):
        return source.with_inputs(_for_rank(rank.with_inputs(source.input), sparse=sparse))
    if type(source) is Batch and rank.world_size > 1:
        rows = postponed(source.input, sparse=sparse)
        work = max(8, *(node.row_bytes for node in source.input.walk()))
        early = work if source.input.pure and not sparse and not _has_executors(source) else 0
        return dataclasses.replace(rank, input=source.with_inputs(rows), early=early)
    return rank.with_inputs(Resolved(postponed(source, sparse=True))) if sparse else _within(rank)


def _has_executors(plan: Node) -> bool:
    return any(node.parallel and node.parallel.is_remote for node in plan.walk())


def postponed(node: Node, *, sparse: bool = False) -> Node:
    """A plan with its last maps put off. `sparse` says that whole batches will be skipped too."""
    own: dict[str, Any] = {"site": node.site, "name": node.name}
    if isinstance(node, Map):
        source = postponed(node.stages[0].input, sparse=sparse)
        return Deferred(source, node, node.runner, **own)
    if isinstance(node, Gather):
        return Deferred(node.indices, node, _Gathering(node.source), **own)
    if isinstance(node, FromSequence):
        return Deferred(
            Range(range(node.length), np.dtype(np.int64)), node, _Gathering(node), **own
        )
    if isinstance(node, _BLIND):
        return node.with_inputs(*(postponed(source, sparse=sparse) for source in node.inputs))
    if isinstance(node, Choose):
        return node.with_inputs(
            node.parts[0], *(postponed(x, sparse=sparse) for x in node.parts[1:])
        )
    if isinstance(node, Interleave) and node.parallel is None and not node.pure:
        return dataclasses.replace(node, postpone=postponed)
    if sparse and _is_one_size(node):
        return node.with_inputs(Resolved(postponed(node.inputs[0], sparse=True)))
    return _for_rank(node, sparse=True) if sparse and isinstance(node, ForRank) else node


@dataclasses.dataclass(frozen=True)
class _Gathering:
    source: Node

    def __call__(self, context: Context) -> Runner:
        gather = self.source.gatherer(context)

        def run(indices: Block, positions: Any) -> Block:
            return gather(as_indices(indices))

        return run
