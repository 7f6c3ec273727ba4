"""The one change to a pipeline that is most likely to speed it up."""

from feedline.base.arguments import AUTOTUNE
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.interleave import Interleaving
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.profiling.stages import Stage
from feedline.ranks.deferred import Deferred

_MOSTLY = 0.6
"""A stage or core counts as busy if it uses the CPU for this fraction of its time."""
_QUICK_CALL = 20e-6
"""Seconds. A call that takes less is mostly Python's overhead."""


def advice(slowest: Stage, last: Stage, cores: int, busy_cores: float) -> str:
    """One sentence of advice. `busy_cores` is how many cores the process kept busy on average."""
    node = slowest._node.stage if isinstance(slowest._node, Deferred) else slowest._node
    finding = node.analysis.finding if isinstance(node, AnalysedNode) else None
    waits = slowest.processor_seconds < _MOSTLY * slowest.seconds
    # Threads that queue for the GIL seem to wait too, but they keep one core busy between them.
    is_heavy = slowest.processor_seconds > 10 * _QUICK_CALL * slowest.elements
    takes_turns = is_heavy and _MOSTLY < busy_cores < 1.25 and min(cores, slowest.parallelism) > 1
    parallel = node.parallel
    if parallel is not None and node.is_remote:
        if parallel.count != AUTOTUNE and (parallel.executor == "ray" or parallel.count < cores):
            return "Give it more workers."
        return "Its workers have every core. Make its function cheaper, or add machines with Ray."
    if finding is not None and slowest.seconds < _QUICK_CALL * slowest.elements:
        return f"Rewrite its function so that it runs on blocks. It does not, as {finding.reason}."
    if node.takes_workers and (finding is not None or waits):
        if parallel is None:
            end = ", since it mostly waits" if waits else ', and executor="process" if it is Python'
            return f"Pass it num_parallel_calls=fl.AUTOTUNE{end}."
        if takes_turns:
            return 'Pass it executor="process". Its threads take turns, so it holds the GIL.'
        if waits and isinstance(node, Interleaving) and slowest.parallelism == node.cycle_length:
            return "Raise its cycle_length, which is how many datasets it can read at once."
        if parallel.count != AUTOTUNE and (waits or parallel.count < cores):
            return "Raise its num_parallel_calls, or pass fl.AUTOTUNE."
    if node.reads_files and waits:
        return "It waits for its files. Read several at once, with num_parallel_reads."
    if node.traits.rows == "new" and not node.pure and node.random_access and parallel is None:
        return 'Pass it num_parallel_calls=fl.AUTOTUNE, and executor="process" if it is Python.'
    if node.traits.rows == "new" and not node.pure and parallel is None:
        return "Have it give names or indices, and do its work in a map with num_parallel_calls."
    if node.traits.count == "by_value" and not node.takes_workers and finding is not None:
        return "Do its work in a map or an interleave with num_parallel_calls."
    if not isinstance(last._node, Prefetch):
        return "End the pipeline with prefetch(), so that it runs during the training step."
    if any(stage._node.fixes_epoch for stage in last.walk()):
        return "None is likely to help much. If the step still waits, try larger batches."
    return "If its elements are the same in every epoch, keep them with cache() or snapshot()."
