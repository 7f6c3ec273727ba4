"""The rule that adds run-time checks upstream of the stages which need a repeatable order.

Building such a stage has already refused what the analysis can see. Two risks remain: datasets that
`flat_map` and `interleave` have yet to make, and randomness hidden in a library.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feedline.data.digests import digest
from feedline.engine.context import Context
from feedline.engine.node import History, Node
from feedline.engine.options import Options
from feedline.engine.requirement import Cause, Requirement
from feedline.engine.spot_checks import is_checked
from feedline.leaks.order_checks import (
    AgreementCheck,
    ConsumptionCounter,
    Measure,
    ObservationLog,
    Observer,
)
from feedline.leaks.repeatability import (
    Need,
    Obstacle,
    chooses_its_order,
    need_of,
    obstacles,
    refuse,
    waived_by,
)
from feedline.ops.combining.flat_map import InnerDataset, Interleave
from feedline.ops.combining.interleave import Interleaving

_SAMPLED_ROWS = 8


class _Demand(NamedTuple):
    """A later stage's requirement, and what it implies for one stream upstream."""

    requirement: Requirement
    need: Need


def with_order_checks(plan: Node, options: Options) -> Node:
    if not any(node.requirement for node in plan.walk()):
        return plan
    return _CheckPlacer(options.external_state)(plan, [])


@dataclass
class _CheckPlacer:
    policy: str | None
    outer: ObservationLog | None = None
    """For an inner dataset, which each pass builds anew: the outer stage's log, which persists."""
    adds_checks: bool = True
    _numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def demands_of(self, requirement: Requirement | None) -> list[_Demand]:
        if requirement is None:
            return []
        need = Need(requirement.forbidden & ~waived_by(self.policy, requirement))
        return [_Demand(requirement, need)]

    def __call__(self, node: Node, demands: list[_Demand]) -> Node:
        # An inner dataset gets the checks for its own requirements when it is planned.
        own = [] if self.outer else self.demands_of(node.requirement)
        inputs = [
            self(source, [*own, *(_Demand(x, need_of(source, node, need)) for x, need in demands)])
            for source in node.inputs
        ]
        if not demands:
            return node.with_inputs(*inputs)
        log = self.log_for(node, demands)
        if isinstance(node, Interleave):
            check = _InnerCheck(self.policy, demands, log)
            reads_copies = any(Cause.COPIES in need.order for _, need in demands)
            node = dataclasses.replace(node, check=check, refuses_copies=reads_copies)
        if log is None or not self.adds_checks:
            return node.with_inputs(*inputs)
        return _with_checks(node, inputs, log)

    def log_for(self, node: Node, demands: list[_Demand]) -> ObservationLog | None:
        if not (at_risk := [x for x in demands if Cause.HIDDEN_DRAW in x.need.order]):
            return None
        strictest = max(at_risk, key=lambda demand: Cause.EPOCH in demand.need.order)
        is_posted = any(demand.requirement.spans_processes for demand in at_risk)
        # Only checks that are compared across processes get a number, since only those are in the
        # plan of every process.
        name = f"{next(self._numbers) if is_posted else node.kind}"
        varies = Cause.EPOCH not in strictest.need.order
        if (outer := self.outer) is None:
            return ObservationLog(strictest.requirement, node.history, name, varies, is_posted)
        scope = outer.scope, name, node.site, len(list(node.walk()))
        name = f"{outer.name}.{name}"
        return ObservationLog(strictest.requirement, outer.history, name, varies, is_posted, scope)


def _with_checks(node: Node, inputs: list[Node], log: ObservationLog) -> Node:
    """`node` on its new inputs, with an `AgreementCheck` if its order is in doubt."""

    def checked(source: Node, measure: Measure) -> Node:
        return AgreementCheck(source, measure, log, str(node), site=source.site)

    traits = node.traits
    if not inputs:
        return checked(node, "elements") if chooses_its_order(node) else node
    if traits.reads == "failures":
        return node.with_inputs(checked(inputs[0], "failures"))
    if isinstance(node, Interleaving):
        # An interleave may read its input ahead, so the number of inputs that it has consumed says
        # nothing about its order.
        is_sure = node.pure and not (isinstance(node, Interleave) and node.reads_files)
        node = node.with_inputs(*inputs)
        return node if is_sure else checked(node, "length")
    if not traits.by_value or node.pure:
        return node.with_inputs(*inputs)
    if node.parallel is not None:  # It reads ahead too. A loader's workers run it without that.
        stage = f"{node} {node.parallel}"
        return AgreementCheck(node.with_inputs(*inputs), "elements", log, stage, site=node.site)
    if len(inputs) == 1:
        return checked(node.with_inputs(ConsumptionCounter(inputs[0], site=node.site)), "consumed")
    chooses = [source in node.read_inputs and not source.pure for source in node.inputs]
    pairs = zip(inputs, chooses, strict=True)
    return node.with_inputs(*(checked(x, "elements") if doubt else x for x, doubt in pairs))


@dataclass(frozen=True)
class _InnerCheck:
    """Checks each dataset that an interleave's function makes against later stages' demands."""

    policy: str | None
    demands: list[_Demand]
    log: ObservationLog | None
    passed: History = dataclasses.field(default_factory=History)
    """The forms of dataset that have already passed the analysis."""

    def __call__(self, stage: Interleave, context: Context, inner: InnerDataset) -> Node:
        if (form := repr((inner.form, inner.has_drawn))) not in self.passed:
            for requirement, need in self.demands:
                refuse(_obstacles_in(inner, stage, need), requirement)
            self.passed[form] = True
        adds_checks = self.log is not None and is_checked(context.path)
        if not (adds_checks or any(isinstance(x, Interleave) for x in inner.node.walk())):
            return inner.node
        if (log := self.log) is None:
            return _CheckPlacer(self.policy, adds_checks=False)(inner.node, self.demands)
        scope: Hashable = log.pass_of(stage, context), context.path[-1]
        log = dataclasses.replace(log, scope=scope)
        if adds_checks and not stage.pure:
            _compare_arrays(inner.node, stage, context, log)
        return _CheckPlacer(self.policy, log, adds_checks)(inner.node, self.demands)


def _obstacles_in(inner: InnerDataset, stage: Interleave, need: Need) -> Iterator[Obstacle]:
    if inner.has_drawn and Cause.EPOCH in need.order:
        yield Obstacle(Cause.EPOCH, stage, f"{stage} draws anew in each pass")
    if inner.has_drawn and Cause.NO_SEED in need.order and not stage.randomness.chosen:
        yield Obstacle(Cause.NO_SEED, stage, f"{stage} has no seed")
    yield from obstacles(inner.node, need)


def _compare_arrays(inner: Node, stage: Node, context: Context, log: ObservationLog) -> None:
    """Record the first rows of arrays that a function loaded, since it may have shuffled them."""
    total = 0
    for node in inner.walk():
        is_data = not node.inputs and node.pure and node.random_access and node.random_use() is None
        if is_data and node.cardinality > 0:
            rows = node.gatherer(context)(np.arange(min(node.cardinality, _SAMPLED_ROWS)))
            total += sum(place * digest(row) for place, row in enumerate(rows.elements(), 1))
    Observer(log, stage, context, str(stage)).note("rows", total)
