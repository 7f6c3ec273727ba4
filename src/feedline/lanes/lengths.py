"""Works out the lengths of lanes without reading them, where the stages allow."""

import numpy as np

from feedline.data.elements import Array
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.engine.node import Node
from feedline.formats.divisible import run_of
from feedline.lanes.parts import IndexPart
from feedline.lanes.source_part import SourcePart
from feedline.ops.combining.chain import Repeat
from feedline.ops.combining.choose import Choose
from feedline.ops.passthrough.assert_cardinality import AssertCardinality
from feedline.ops.sources.gather import Gather


def is_endless(plan: Node) -> bool:
    """Whether a lane never ends. After a `filter` of an endless stream, no cardinality says so."""
    if plan.cardinality != UNKNOWN_CARDINALITY:
        return plan.cardinality == INFINITE_CARDINALITY
    if isinstance(plan, Choose):
        return plan.is_endless_if(map(is_endless, plan.parts))
    return not plan.traits.whole_stream and any(map(is_endless, plan.inputs))


def lane_lengths(plan: Node, rotation: int) -> Array | None:
    """The length of each lane of a finite plan, once they have moved on by `rotation` parts."""
    if isinstance(plan, IndexPart):
        return np.roll(plan.lengths, -rotation)
    if isinstance(plan, SourcePart) and (total := plan.source.cardinality) >= 0:
        return np.roll([len(run_of(total, x, plan.count)) for x in range(plan.count)], -rotation)
    if isinstance(plan, Gather):
        return lane_lengths(plan.indices, rotation)
    if isinstance(plan, Repeat):
        return _repeated(plan, rotation)
    inputs = [lane_lengths(source, 0 if plan.fixes_epoch else rotation) for source in plan.inputs]
    known = [lengths for lengths in inputs if lengths is not None]
    if not known or len(known) < len(inputs):
        return None
    cases, case_of_lane = np.unique(np.stack(known, 1), axis=0, return_inverse=True)
    lengths = np.array([_length_given(plan, case) for case in cases.tolist()])
    return None if (lengths < 0).any() else lengths[case_of_lane.reshape(-1)]


def _length_given(node: Node, input_lengths: list[int]) -> int:
    return node.with_inputs(*map(AssertCardinality, node.inputs, input_lengths)).cardinality


def _repeated(node: Repeat, rotation: int) -> Array | None:
    if node.count < 0 or (first := lane_lengths(node.input, rotation)) is None:
        return None
    cycles, rest = divmod(node.count, len(first))
    total = np.zeros_like(first)
    for shift in range(len(first) if cycles else rest):
        if (lengths := lane_lengths(node.input, rotation + shift)) is None:
            return None
        total += lengths * (cycles + (shift < rest))
    return total
