"""The rule that adds run-time checks beneath the stages which need a repeatable order.

Building such a stage has refused what the analysis could see. Two things are left: the datasets
that `flat_map` and `interleave` have yet to make, and chance that hides in a library.
"""

from __future__ import annotations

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
    Observations,
    PassObservations,
)
from feedline.leaks.repeatability import Need, Obstacle, need_of, obstacles, refuse, waived_by
from feedline.ops.combining.flat_map import InnerDataset, Interleave
from feedline.ops.combining.interleave import Interleaving

_SAMPLED_ROWS = 8


class _Demand(NamedTuple):
    """What a later stage's requirement comes to for one stream."""

    requirement: Requirement
    need: Need


def guarded(plan: Node, options: Options) -> Node:
    if not any(node.requirement for node in plan.walk()):
        return plan
    return _Guard(options.external_state)(plan, [])


@dataclass
class _Guard:
    policy: str | None
    outer: Observations | None = None
    """For an inner dataset, which is built anew in each pass: the outer stage's, which lasts."""
    is_witnessed: bool = True
    _numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def demands_of(self, requirement: Requirement | None) -> list[_Demand]:
        if requirement is None:
            return []
        need = Need(requirement.forbidden & ~waived_by(self.policy, requirement))
        return [_Demand(requirement, need)]

    def __call__(self, node: Node, demands: list[_Demand]) -> Node:
        # The stages of an inner dataset are guarded for its own requirements when it is planned.
        own = [] if self.outer else self.demands_of(node.requirement)
        inputs = [
            self(source, [*own, *(_Demand(x, need_of(source, node, need)) for x, need in demands)])
            for source in node.inputs
        ]
        if not demands:
            return node.with_inputs(*inputs)
        ledger = self.ledger(node, demands)
        if isinstance(node, Interleave):
            check = _InnerCheck(self.policy, demands, ledger)
            reads_copies = any(Cause.COPIES in need.order for _, need in demands)
            node = dataclasses.replace(node, check=check, minds_copies=reads_copies)
        if ledger is None or not self.is_witnessed:
            return node.with_inputs(*inputs)
        return _witnessed(node, inputs, ledger)

    def ledger(self, node: Node, demands: list[_Demand]) -> Observations | None:
        if not (doubting := [x for x in demands if Cause.HIDDEN_DRAW in x.need.order]):
            return None
        strictest = max(doubting, key=lambda demand: Cause.EPOCH in demand.need.order)
        is_posted = any(demand.requirement.spans_processes for demand in doubting)
        # Only the stages that are posted are sure to be in the plan of every process.
        name = f"{next(self._numbers) if is_posted else node.kind}"
        varies = Cause.EPOCH not in strictest.need.order
        if (outer := self.outer) is None:
            return Observations(strictest.requirement, node.history, name, varies, is_posted)
        scope = outer.scope, name, node.site, len(list(node.walk()))
        own = f"{outer.name}.{name}", varies, is_posted, scope
        return Observations(strictest.requirement, outer.history, *own)


def _witnessed(node: Node, inputs: list[Node], ledger: Observations) -> Node:
    """A stage on its new inputs, and with a witness if its order is in doubt."""

    def witness(source: Node, measure: Measure) -> Node:
        return AgreementCheck(source, measure, ledger, str(node), site=source.site)

    traits = node.traits
    if not inputs:
        return witness(node, "elements") if traits.whole_stream else node
    if traits.reads == "failures":
        return node.with_inputs(witness(inputs[0], "failures"))
    if isinstance(node, Interleaving):
        # It may read its input ahead, so what it has used by some position says nothing.
        is_sure = node.pure and not (isinstance(node, Interleave) and node.reads_files)
        node = node.with_inputs(*inputs)
        return node if is_sure else witness(node, "length")
    if not traits.by_value or node.pure:
        return node.with_inputs(*inputs)
    if len(inputs) == 1:
        return witness(node.with_inputs(ConsumptionCounter(inputs[0], site=node.site)), "consumed")
    chooses = [source in node.read_inputs and not source.pure for source in node.inputs]
    pairs = zip(inputs, chooses, strict=True)
    return node.with_inputs(*(witness(x, "elements") if doubt else x for x, doubt in pairs))


@dataclass(frozen=True)
class _InnerCheck:
    """Holds each dataset that a stage's function makes to what later stages need of that stage."""

    policy: str | None
    demands: list[_Demand]
    ledger: Observations | None
    passed: History = dataclasses.field(default_factory=History)
    """The forms of dataset that the analysis has found nothing in."""

    def __call__(self, stage: Interleave, context: Context, inner: InnerDataset) -> Node:
        if (form := repr((inner.form, inner.has_drawn))) not in self.passed:
            for requirement, need in self.demands:
                refuse(_obstacles_in(inner, stage, need), requirement)
            self.passed[form] = True
        is_witnessed = self.ledger is not None and is_checked(context.path)
        if not (is_witnessed or any(isinstance(x, Interleave) for x in inner.node.walk())):
            return inner.node
        if (ledger := self.ledger) is None:
            return _Guard(self.policy, is_witnessed=False)(inner.node, self.demands)
        scope: Hashable = ledger.pass_of(stage, context), context.path[-1]
        ledger = dataclasses.replace(ledger, scope=scope)
        if is_witnessed and not stage.pure:
            _compare_arrays(inner.node, stage, context, ledger)
        return _Guard(self.policy, ledger, is_witnessed)(inner.node, self.demands)


def _obstacles_in(inner: InnerDataset, stage: Interleave, need: Need) -> Iterator[Obstacle]:
    if inner.has_drawn and Cause.EPOCH in need.order:
        yield Obstacle(Cause.EPOCH, stage, f"{stage} draws anew in each pass")
    if inner.has_drawn and Cause.NO_SEED in need.order and not stage.randomness.chosen:
        yield Obstacle(Cause.NO_SEED, stage, f"{stage} has no seed")
    yield from obstacles(inner.node, need)


def _compare_arrays(inner: Node, stage: Node, context: Context, ledger: Observations) -> None:
    """Note the first rows of what a function has loaded, since it may have shuffled that."""
    total = 0
    for node in inner.walk():
        is_data = not node.inputs and node.pure and node.random_access and node.random_use() is None
        if is_data and node.cardinality > 0:
            rows = node.gatherer(context)(np.arange(min(node.cardinality, _SAMPLED_ROWS)))
            total += sum(place * digest(row) for place, row in enumerate(rows.elements(), 1))
    PassObservations(ledger, stage, context, str(stage)).note("rows", total)
