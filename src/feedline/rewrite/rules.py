"""The rewrite rules and their order. Each rule returns a plan that gives the same stream."""

import dataclasses

import numpy as np

from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.lanes.lanes import Lanes
from feedline.lanes.last_step import with_last_step_agreed
from feedline.leaks.placement import with_order_checks
from feedline.ops.elementwise.filter import Filter
from feedline.ops.elementwise.map import Map
from feedline.ops.ordering.selection import Shard, Skip
from feedline.ops.passthrough.annotations import Annotation
from feedline.ops.passthrough.prefetch import ReadAhead
from feedline.ops.passthrough.progress import Progress
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import Range
from feedline.rewrite.parallelism import (
    allow_disorder,
    drop_threads,
    postpone_maps,
    share_threads_among_lanes,
)
from feedline.rewrite.preparing import prepare

_MIN_INDEXED_SKIP = 1000


def with_indexes(plan: Node) -> Node:
    """The plan, with random access to those of its files that allow it."""
    return plan.transform(lambda node: node.with_index())


def rewrite(plan: Node, options: Options, *, in_order: bool = False) -> Node:
    """Apply the rules to a prepared plan, and return the plan that runs."""
    plan = drop_annotations(plan)
    if options.debug:
        return with_last_step_agreed(drop_threads(plan))
    plan = with_last_step_agreed(plan)
    # Runs even with optimize=False, since a bad cell that nothing reads must be no error.
    plan = prune_columns(plan)
    if options.optimize is not False:
        plan = postpone_maps(fuse_into_maps(seek_to_skip(gather_late(plan))))
    plan = plan if in_order else allow_disorder(plan, options)
    if options.optimize is not False and options.max_threads != 1:
        plan = read_ahead(plan)
    return share_threads_among_lanes(plan)


def plan_inner(plan: Node, options: Options) -> Node:
    """The plan that runs for a dataset that `flat_map` or `interleave` made."""
    if not plan.inputs:
        return plan
    # Many inner datasets are open at once, so a thread for each would cost more than it gains.
    # They also have to stay in order, since the outer stage replays them.
    plan = with_order_checks(prepare(plan, options), options)
    return rewrite(plan, options.merge(Options(max_threads=1)), in_order=True)


def drop_annotations(plan: Node) -> Node:
    return plan.transform(lambda node: node.input if isinstance(node, Annotation) else node)


def drop_progress(plan: Node) -> Node:
    return plan.transform(lambda node: node.input if isinstance(node, Progress) else node)


def prune_columns(plan: Node) -> Node:
    """Tell each reader which of its columns the traced functions downstream look at."""
    return plan.with_projection(None)


def seek_to_skip(plan: Node) -> Node:
    """Have readers index their files where a `skip` passes over many of their records."""

    def rule(node: Node) -> Node:
        if isinstance(node, Skip) and node.count >= _MIN_INDEXED_SKIP:
            return node.with_inputs(node.input.transform(lambda stage: stage.with_seeking()))
        return node

    return plan.transform(rule)


def fuse_into_maps(plan: Node) -> Node:
    """Have a traced map run the map before it too, or gather the rows that a filter kept.

    Intermediate values then stay in the CPU cache or, like a photo before its crop, are never made.
    """

    def rule(node: Node) -> Node:
        if not (isinstance(node, Map) and node.pure and isinstance(node.input, Map | Filter)):
            return node
        if node.dealt != node.input.dealt:  # One program has one set of positions.
            return node
        return node.with_inputs(dataclasses.replace(node.input, fused=True))

    return plan.transform(rule)


def read_ahead(plan: Node) -> Node:
    """Parse the next blocks of a file while the last is worked on. Parsers release the GIL."""

    def rule(node: Node) -> Node:
        if not (node.reads_files and node.pure):
            return node
        return ReadAhead(node.with_lookahead(), 1, site=node.site)

    return plan.transform(rule)


def gather_late(plan: Node) -> Node:
    """Shuffle and select indices instead of elements, and gather the elements afterwards."""
    # `take` and `skip` keep their rows side by side, which a slice reads faster than a gather.
    scatters = plan.traits.order == "by_position" or isinstance(plan, Shard)
    if (
        scatters
        and plan.traits.only_moves_rows
        and plan.inputs[0].random_access
        and _may_wait(plan.inputs[0])
    ):
        if isinstance(source := plan.inputs[0], Range):
            return plan
        indices = Range(range(source.cardinality), np.dtype(np.int64), site=plan.site)
        return Gather((source, plan.with_inputs(indices)), site=plan.site)

    plan = plan.with_inputs(*map(gather_late, plan.inputs))
    if (
        plan.traits.only_moves_rows
        and not isinstance(plan, Lanes)  # Their threads and workers are for the gathering.
        and isinstance(gather := plan.inputs[0], Gather)
        and _may_wait(gather)
    ):
        return gather.with_inputs(gather.source, plan.with_inputs(gather.indices))
    return plan


def _may_wait(node: Node) -> bool:
    """Whether nobody could tell if a stage's elements were made later, or not at all."""
    if isinstance(node, Gather):
        return _may_wait(node.source) and node.indices.pure
    return node.pure or (node.inert and not node.inputs)
