"""Finds heavy work that every rank or worker would repeat, and that lanes would share out."""

from collections.abc import Iterator

from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node
from feedline.lanes.lanes import Lanes
from feedline.ops.calling.user_function import FunctionNode
from feedline.ops.combining.interleave import Interleaving
from feedline.ranks.deferred import Deferred, Resolved
from feedline.ranks.distribute import Distribute
from feedline.ranks.for_rank import ForRank
from feedline.ranks.shareable import batching_of
from feedline.rewrite.parallelism import postpone_maps
from feedline.rewrite.rules import drop_annotations, gather_late
from feedline.tracing.ir.program import Value


def repeated_stages(plan: Node) -> list[Node]:
    """The heavy stages of a prepared plan that run in full on each rank or worker.

    Only those are listed that lanes could share out.
    """
    if not (shared := [node for node in plan.walk() if _is_shared(node)]):
        return []
    has_lanes = any(isinstance(node, Lanes) for node in plan.walk())
    if not (has_lanes or _can_have_lanes(shared[0].inputs[0])):
        return []
    grouped = [node for node in shared[-1].walk() if node.gathers_from_groups]
    if has_lanes:
        return grouped
    last = Resolved(shared[-1].inputs[0]) if isinstance(shared[-1], Distribute) else shared[-1]
    runs = postpone_maps(gather_late(drop_annotations(last)))
    return [*grouped, *filter(_is_heavy, _run_in_full(runs))]


def advice_on_lanes(stages: list[Node]) -> str:
    grouped = [node for node in stages if node.gathers_from_groups]
    names = ", ".join(node.label() for node in grouped or stages)
    if grouped:
        return (
            f"Every rank or worker decodes all row groups of {names}, since global_shuffle gives "
            "it rows of each. To share that out, use shuffle with a buffer, and then lanes(n)."
        )
    return (
        f"Every rank or worker runs {names} on all of the data. To share that out, put lanes(n) "
        "before the batching."
    )


def _is_shared(node: Node) -> bool:
    if isinstance(node, Distribute):
        return node.is_shared
    return isinstance(node, ForRank) and node.world_size > 1


def _can_have_lanes(node: Node) -> bool:
    from feedline.lanes.cutting import in_lanes  # It brings in the readers' base.

    node = node.inputs[0] if isinstance(node, ForRank) else node
    batching = batching_of(node)
    try:
        in_lanes(node if batching is None else batching.inputs[0], 1, None)
    except InvalidArgumentError:
        return False
    return True


def _run_in_full(node: Node) -> Iterator[Node]:
    """The stages that are not postponed."""
    for source in node.inputs:
        yield from _run_in_full(source)
    if not isinstance(node, Deferred):
        yield node


def _is_heavy(node: Node) -> bool:
    """Whether a stage reads files or calls code. Arithmetic on columns is too cheap to mention."""
    if not isinstance(node, FunctionNode):
        return isinstance(node, Interleaving) and (node.reads_files or not node.pure)
    evaluator = node.analysis.evaluator
    return evaluator is None or any(map(_calls_a_library, evaluator.program.walk()))


def _calls_a_library(step: Value) -> bool:
    return step.primitive is not None and step.primitive.name in ("apply", "batched call", "call")
