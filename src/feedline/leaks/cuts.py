"""Refuses a `split`, `shard`, or `take` and `skip` that would put one row into two parts."""

from collections.abc import Mapping
from typing import NamedTuple

from feedline.base.errors import LeakError, LeakWarning, warn
from feedline.engine.node import History, Node
from feedline.engine.requirement import SPLIT, STORED_CUT, TAKE_AND_SKIP, Cause
from feedline.engine.seeds import Randomness, SeedAndEpoch, is_within_a_pass
from feedline.leaks.repeatability import Need, obstacles, require, runs_input_in_workers, waived_by
from feedline.ops.ordering.selection import Skip, Take
from feedline.ops.passthrough.annotations import options_of


def check_stage(node: Node) -> None:
    """Raise a `LeakError` unless a stage's inputs meet its requirement."""
    if (requirement := node.requirement) is None:
        return
    waived = waived_by(options_of(node).external_state, requirement)
    if requirement is SPLIT and not is_within_a_pass():
        waived |= Cause.NO_SEED  # A restore may yet supply it: see `require_seeded_splits`.
    for source in node.inputs:
        require(source, requirement, waived, in_worker=runs_input_in_workers(node))


def require_seeded_splits(plan: Node, draws: Mapping[Randomness, SeedAndEpoch]) -> None:
    """Refuse a pass with an unseeded stage before a `split`, unless a state restored the seed."""
    splits = (node for node in plan.walk() if node.requirement is SPLIT)
    for source in (source for split in splits for source in split.inputs):
        for cause, stage, reason in obstacles(source, Need(Cause.NO_SEED)):
            seed = stage.random_source()
            if seed is None or seed not in draws or draws[seed].seed != seed.restored_seed:
                raise LeakError(SPLIT.explain(cause, reason))


def check_stored(node: Node) -> None:
    """Refuse to store rows that an unseeded stage selected, as the store's key omits that seed."""
    for stage in node.walk():
        if stage.traits.count == "cut" or stage.requirement is SPLIT:
            for source in stage.inputs:
                require(source, STORED_CUT)


class _Cut(NamedTuple):
    """A `take` or a `skip`, in terms of the source that it cuts."""

    kind: str
    route: tuple[str, ...]
    """The stages between the source and the cut that reorder or drop rows."""
    bound: int
    """The cut's position in the source's rows, allowing for batches and earlier skips."""


def check_cut(node: Take | Skip) -> None:
    """Refuse a `take` and a `skip` that divide one dataset at one point, if its order varies."""
    if node.count <= 0:
        return
    cut, source, is_direct = _traced_back(node)
    earlier: dict[_Cut, History] = source.history.setdefault("cuts", {})
    other = earlier.get(cut._replace(kind="skip" if cut.kind == "take" else "take"))
    if other is not None and not any(stage.history is other for stage in node.walk()):
        require(node.input, TAKE_AND_SKIP)
        node.history["requirement"] = other["requirement"] = TAKE_AND_SKIP
    elif is_direct:
        _warn_of_unequal_cuts(node, cut, source)
    earlier[cut] = node.history


def _warn_of_unequal_cuts(node: Node, cut: _Cut, source: Node) -> None:
    """Warn, and don't raise: cuts at different points may be just a peek and a resumed run."""
    kinds: set[str] = source.history.setdefault("direct cuts", {}).setdefault(cut.route, set())
    if kinds - {cut.kind}:
        for _, _, reason in obstacles(node.inputs[0], Need(TAKE_AND_SKIP.forbidden)):
            warn(f"take and skip of this dataset may overlap, since {reason}.", LeakWarning)
            break
    kinds.add(cut.kind)


def _traced_back(cut: Take | Skip) -> tuple[_Cut, Node, bool]:
    """The cut, its source, and whether no other `take` or `skip` lies in between."""
    node, route, bound, is_direct = cut.input, list[str](), cut.count, True
    while len(node.inputs) == 1:
        if isinstance(node, Take | Skip) and not route:
            bound, is_direct = bound + node.count * isinstance(node, Skip), False
        elif len(node.batch_sizes) == 1 and not (route or node.traits.by_value):
            bound *= node.batch_sizes[0]
        elif not node.traits.is_one_for_one:
            route.append(node.signature())
        (node,) = node.inputs
    return _Cut(cut.kind, tuple(route), bound), node, is_direct
