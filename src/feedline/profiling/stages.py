"""What was measured of each stage, and the one change that is most likely to help."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from feedline.core.arguments import AUTOTUNE
from feedline.core.node import Node
from feedline.ops.deferred import Deferred
from feedline.ops.user_function import AnalysedNode

_MOSTLY = 0.6
_QUICK_CALL = 20e-6
"""Seconds. A call that takes less is mostly Python's overhead."""


@dataclass(frozen=True, eq=False)
class Stage:
    _node: Node = field(repr=False)
    inputs: tuple[Stage, ...]
    seconds: float
    """Of its own work, on all of its threads together."""
    processor_seconds: float
    elements: int
    parallelism: int
    queue_fill: float | None
    """The share of its queue that was ready when its consumer came, if it has one."""

    @property
    def name(self) -> str:
        return self._node.title() + ("" if self._node.name is None else f' "{self._node.name}"')

    @property
    def site(self) -> str:
        return self._node.site

    @property
    def remark(self) -> str:
        return self._node.remark()

    @property
    def load(self) -> float:
        """How long its work would take if it never had to wait for another stage."""
        return self.seconds / self.parallelism

    def walk(self) -> Iterator[Stage]:
        for stage in self.inputs:
            yield from stage.walk()
        yield self

    def indented(self) -> Iterator[tuple[Stage, str]]:
        """As `walk`, with each of several inputs marked as in `explain`."""
        for source in self.inputs:
            for index, (stage, indent) in enumerate(source.indented()):
                yield stage, ("" if len(self.inputs) == 1 else "  " if index else "+ ") + indent
        yield self, ""


def advice(slowest: Stage, last: Stage, cores: int, processor: float) -> str:
    """`processor` is how many cores the whole process kept busy."""
    node = slowest._node.stage if isinstance(slowest._node, Deferred) else slowest._node
    finding = node.analysis.finding if isinstance(node, AnalysedNode) else None
    takes_workers = node.kind in ("map", "random_map", "interleave")
    waits = slowest.processor_seconds < _MOSTLY * slowest.seconds
    # Threads that queue for the GIL seem to wait too, but they keep one core busy between them.
    is_heavy = slowest.processor_seconds > 10 * _QUICK_CALL * slowest.elements
    takes_turns = is_heavy and _MOSTLY < processor < 1.25 and min(cores, slowest.parallelism) > 1
    parallel = node.parallel
    if parallel is not None and node.is_remote:
        if parallel.count != AUTOTUNE and (parallel.executor == "ray" or parallel.count < cores):
            return "Give it more workers."
        return "Its workers have every core. Make its function cheaper, or add machines with Ray."
    if finding is not None and slowest.seconds < _QUICK_CALL * slowest.elements:
        return f"Rewrite its function so that it runs on blocks. It does not, as {finding.reason}."
    if takes_workers and (finding is not None or waits):
        if parallel is None:
            return "Pass it num_parallel_calls=fl.AUTOTUNE" + (
                ", since it mostly waits." if waits else ', and executor="process" if it is Python.'
            )
        if takes_turns:
            return 'Pass it executor="process". Its threads take turns, so it holds the GIL.'
        if waits and slowest.parallelism == getattr(node, "cycle_length", None):
            return "Raise its cycle_length, which is how many datasets it can read at once."
        if parallel.count != AUTOTUNE and (waits or parallel.count < cores):
            return "Raise its num_parallel_calls, or pass fl.AUTOTUNE."
    if node.reads_files and waits:
        return "It waits for its files. Read several at once, with num_parallel_reads."
    if node.kind in ("from_generator", "from_sequence"):
        return "Have it give names or indices, and do its work in a map with num_parallel_calls."
    if node.kind in ("filter", "flat_map") and finding is not None:
        return "Do its work in a map or an interleave with num_parallel_calls."
    if last._node.kind != "prefetch":
        return "End the pipeline with prefetch(), so that it runs during the training step."
    if any(stage._node.kind in ("cache", "snapshot") for stage in last.walk()):
        return "None is likely to help much. If the step still waits, try larger batches."
    return "If its elements are the same in every epoch, keep them with cache() or snapshot()."
