"""Warns of the two usual ways in which data meant to be kept apart gets mixed."""

import weakref

from feedline.core.errors import LeakWarning, warn
from feedline.core.node import Node
from feedline.ops.selection import Shard, Skip, Take

_cuts: weakref.WeakKeyDictionary[Node, set[str]] = weakref.WeakKeyDictionary()


def check_cut(cut: Take | Skip) -> None:
    """Warn when both `take` and `skip` have been applied to one dataset that reshuffles."""
    culprit = cut.input.reshuffler()
    if culprit is None or cut.count <= 0:
        return
    kinds = _cuts.setdefault(cut.input, set())
    if kinds and cut.kind not in kinds:
        warn(
            f"take and skip of this dataset overlap, since {culprit} gives each pass a new order. "
            "Use split, before shuffling.",
            LeakWarning,
        )
    kinds.add(cut.kind)


def check_shard(shard: Shard) -> None:
    """Warn when each process would shard an order of its own."""
    orders = ((node, node.random_order()) for node in shard.input.walk())
    culprit = next((node for node, order in orders if order and not order.seeded), None)
    if culprit is not None and shard.shards > 1:
        warn(
            f"These shards overlap between processes, since {culprit} has no seed. "
            "Give it one, or shard before it.",
            LeakWarning,
        )
