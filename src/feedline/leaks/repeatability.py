"""The static analysis of how repeatable a stream is, for stages that select or resume by position.

It works from the last stage up. A stage that must repeat its order needs the same of its inputs. A
stage that orders by value, as `filter` does, also needs their values to repeat. So a random draw in
a map is harmless until a later stage looks at the map's results.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from feedline.base.errors import LeakError, LeakWarning, warn
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.capabilities import RandomUse
from feedline.engine.node import Node
from feedline.engine.requirement import Cause, Requirement

_NOTHING = Cause(0)


class Need(NamedTuple):
    """The causes that must have no effect on a stream."""

    order: Cause
    """Causes that must not affect which row comes at which position."""
    values: Cause = _NOTHING
    """Causes that must not affect what the rows hold."""
    in_worker: bool = False
    """Whether the stream is made under `distribute`, whose workers key its hidden draws."""

    def without(self, causes: Cause) -> "Need":
        return self._replace(order=self.order & ~causes, values=self.values & ~causes)


class Obstacle(NamedTuple):
    cause: Cause
    stage: Node
    reason: str
    """A clause that names the stage."""


def require(
    node: Node, requirement: Requirement, waived: Cause = _NOTHING, *, in_worker: bool = False
) -> None:
    """Raise a `LeakError` unless the order of a stream is as repeatable as a stage needs."""
    need = Need(requirement.forbidden & ~waived, in_worker=in_worker)
    refuse(obstacles(node, need), requirement)


def runs_input_in_workers(node: Node) -> bool:
    """Whether the stage has workers, but no function of its own for them, as `distribute`."""
    return node.is_remote and bool(node.inputs) and not node.takes_workers


def refuse(found: Iterator[Obstacle], requirement: Requirement) -> None:
    for cause, stage, reason in found:
        if cause is not Cause.COPIES or stage.traits.rows != "grouped":
            raise LeakError(requirement.explain(cause, reason))
        # Windows that overlap are distinct examples, which some users do mean to split.
        warn(f"Neighbouring windows of {stage} share rows, and go to different parts.", LeakWarning)


def waived_by(policy: str | None, requirement: Requirement) -> Cause:
    """The causes that an `Options.external_state` policy allows despite the requirement."""
    is_waived = requirement.can_be_waived and policy in ("warn", "ignore")
    return Cause.HIDDEN_DRAW if is_waived else _NOTHING


def obstacles(node: Node, need: Need) -> Iterator[Obstacle]:
    """Everything that keeps a stream from meeting a need, from the last stage up."""
    if not need.order:
        return
    yield from _own_obstacles(node, need)
    for inner in node.inner_datasets():
        yield from obstacles(inner, need)
    for source in node.inputs:
        yield from obstacles(source, need_of(source, node, need))


def need_of(source: Node, node: Node, need: Need) -> Need:
    """What `node` needs of its input `source`, in order to meet `need` itself."""
    if runs_input_in_workers(node):
        need = need._replace(in_worker=True)
    if node.fixes_epoch:
        need = need.without(Cause.EPOCH)
    if _is_side_input(source, node):
        need = need.without(Cause.COPIES)
    if node.traits.by_value and source in node.read_inputs:
        return need._replace(values=need.order & ~Cause.COPIES)
    return need


def _is_side_input(source: Node, node: Node) -> bool:
    """Whether an input may repeat harmlessly: choices among datasets, or a label zipped to rows."""
    if len(node.inputs) < 2:
        return False
    if node.traits.rows == "grouped":
        return source.cardinality == INFINITE_CARDINALITY != node.cardinality
    return source in node.read_inputs


def chooses_its_order(node: Node) -> bool:
    """Whether the stage is a source whose order is up to other code, as a generator's is."""
    return not node.inputs and (node.traits.whole_stream or not (node.pure or node.random_access))


def _own_obstacles(node: Node, need: Need) -> Iterator[Obstacle]:
    traits = node.traits
    causes = need.order if traits.by_value or traits.order != "kept" else need.values
    if chooses_its_order(node):
        causes = need.order  # What a generator draws may be its order, though it reads no values.
    if causes & (Cause.EPOCH | Cause.NO_SEED) and (use := node.random_use()) is not None:
        yield from _of_keyed_draws(node, use, causes)
    if Cause.HIDDEN_DRAW in causes or (causes and (need.in_worker or node.is_remote)):
        yield from _of_hidden_draws(node, causes, need.in_worker)
    if Cause.COPIES in need.order and (traits.copies or _joins_copies(node)):
        yield Obstacle(Cause.COPIES, node, f"{node} gives a row more than once")


def _of_keyed_draws(node: Node, use: RandomUse, causes: Cause) -> Iterator[Obstacle]:
    if use.each_epoch and Cause.EPOCH in causes:
        yield Obstacle(Cause.EPOCH, node, f"{node} draws anew in each pass")
    if not use.seeded and Cause.NO_SEED in causes:
        yield Obstacle(Cause.NO_SEED, node, f"{node} has no seed")


def _of_hidden_draws(node: Node, causes: Cause, in_worker: bool) -> Iterator[Obstacle]:
    from feedline.ops.combining.keyed_plans import hidden_state  # It is slow to import.

    hidden = hidden_state(node, in_worker=in_worker)
    if Cause.HIDDEN_DRAW in causes and hidden.unkeyed is not None and hidden.unkeyed.draws:
        yield Obstacle(Cause.HIDDEN_DRAW, node, f"in {node} {hidden.unkeyed.reason}")
    if hidden.has_keyed_draws and (source := node.random_source()) is not None:
        yield from _of_keyed_draws(node, RandomUse(source.chosen, each_epoch=True), causes)
    if hidden.maybe_unseeded and Cause.HIDDEN_DRAW | Cause.NO_SEED in causes:
        reason = f"in {node} {hidden.maybe_unseeded}, which may start differently in each process"
        yield Obstacle(Cause.HIDDEN_DRAW, node, reason)


def _joins_copies(node: Node) -> bool:
    """Whether one input has all the rows of a dataset, and another has rows of it too."""
    parts = [source for source in node.inputs if source not in node.read_inputs]
    return node.traits.rows == "same" and any(
        _whole_origin(one).history is stage.history
        for one, other in itertools.permutations(parts, 2)
        for stage in other.walk()
    )


def _whole_origin(node: Node) -> Node:
    """The furthest stage upstream whose rows all reach `node`."""
    while len(node.inputs) == 1 and node.traits.count in ("same", "by_length"):
        (node,) = node.inputs
    return node
