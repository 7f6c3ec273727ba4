"""Keys the hidden draws of a whole plan that a worker runs, and tells which draws are keyed."""

import dataclasses
import functools
import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

from feedline.data.components import Wrapper
from feedline.engine.capabilities import ExternalState
from feedline.engine.handle import Handle, as_dataset, node_of
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.ops.calling.rekeying import (
    Rekeyer,
    draws,
    fix_keys,
    rekeyed,
    seedable_generators,
    share_of,
)
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ops.sources.keyed_sources import KeyedSequence, KeyedSource, keyed_source
from feedline.runtime.generators import has_known_seed
from feedline.tracing.inspection.findings import Effect, most_severe

_Calling = AnalysedNode | KeyedSource


class HiddenState(NamedTuple):
    """What is left of a stage's external state, once workers have keyed what they can."""

    unkeyed: ExternalState | None
    has_keyed_draws: bool = False
    maybe_unseeded: str | None = None
    """A keyed draw from a generator that may start differently in another process."""


def hidden_state(node: Node, *, in_worker: bool) -> HiddenState:
    """Sort a stage's external state into the draws that workers key, and the rest.

    `in_worker` says that a worker runs the whole plan, which `with_keys` has made ready.
    """
    state = node.external_state()
    if state is None or not state.draws or not isinstance(node, _Calling):
        return HiddenState(state)
    if (rekeyer := _rekeyer_of(node)) is None and not (in_worker or node.is_remote):
        return HiddenState(state)
    held = seedable_generators(node.function) if rekeyer is None else rekeyer.generators
    keyed = {id(x.generator) for x in held.values()}
    effects = node.effects if isinstance(node, KeyedSource) else node.analysis.effects
    missed = (found for x, found in effects.private_generators if id(x) not in keyed)
    doubts = (found.reason for x, found in effects.private_generators if not has_known_seed(x))
    left = most_severe(effects.finding_besides_generators, *missed)
    # What a sequence writes, such as a cache, is no state without workers either.
    if left is None or (left.effect is not Effect.DRAWS and isinstance(node, KeyedSequence)):
        return HiddenState(None, True, next(doubts, None))
    reads = left.effect is Effect.DRAWS
    decides_order = state.decides_order and (reads or isinstance(node, AnalysedNode))
    return HiddenState(ExternalState(left.reason, decides_order, reads), True, next(doubts, None))


def with_seeded_sources(plan: Node) -> Node:
    """The plan, with a seed for each sequence or generator that draws."""
    if not any(not node.inputs and draws(node) for node in plan.walk()):
        return plan
    return plan.transform(lambda x: keyed_source(x) if not x.inputs and draws(x) else x)


def with_keys(plan: Node) -> set[Randomness]:
    """Fix the keys of every stage that draws, and return those stages' sources of randomness."""
    drawing = [node for node in plan.walk() if isinstance(node, _Calling) and draws(node)]
    for node in drawing:
        fix_keys(node)
    return {node.randomness for node in drawing}


def keyed_plan(plan: Node, drawing: Collection[Randomness]) -> Node:
    """In a worker: the plan, with the stages that `with_keys` returned keyed to their elements."""

    def rule(node: Node) -> Node:
        if not isinstance(node, _Calling) or node.randomness not in drawing:
            return node
        return _keyed(node, Rekeyer(node.function, node.randomness, share_of(node)))

    return plan.transform(rule) if drawing else plan


def keyed_stage(node: AnalysedNode) -> Any:
    """In a worker: one stage keyed to its elements, along with any datasets that it makes."""
    return _keyed(node, Rekeyer(node.function, node.randomness, node.randomness.share))


def _keyed(node: _Calling, rekeyer: Rekeyer) -> Node:
    if isinstance(node, KeyedSource):
        return dataclasses.replace(node, rekeyer=rekeyer)
    then = functools.partial(_keyed_inner, rekeyer) if node.traits.rows == "split" else None
    return dataclasses.replace(node, function=rekeyed(node.function, rekeyer, then))


def _rekeyer_of(node: Any) -> Rekeyer | None:
    holder = node if isinstance(node, KeyedSource) else node.function
    while isinstance(holder, Wrapper):
        holder = holder.func
    rekeyer = getattr(holder, "__dict__", {}).get("rekeyer")
    return rekeyer if isinstance(rekeyer, Rekeyer) else None


def _keyed_inner(outer: Rekeyer, dataset: Any) -> Any:
    """A dataset that a keyed function has made, with all of its untraced code keyed too.

    It loses its threads, which would share the generators. A generator that was made along with it
    is left as it is.
    """
    numbers = itertools.count()

    def rule(node: Node) -> Node:
        if isinstance(node, Prefetch):
            return node.input
        if node.parallel is not None and not node.is_remote:
            node = dataclasses.replace(node, parallel=None)
        if not isinstance(node := keyed_source(node), _Calling):
            return node
        rekeyer = outer.within(next(numbers), share_of(node))
        return _keyed(node, rekeyer) if not node.is_remote and _may_draw(node) else node

    if not isinstance(dataset, Handle):
        return dataset
    return as_dataset(node_of("A function", dataset).transform(rule))


def _may_draw(node: _Calling) -> bool:
    """A quick guess that errs towards yes, since a worker may make many datasets."""
    if isinstance(node, KeyedSource):
        return True
    analysis = node.analysis
    if analysis.evaluator is not None or node.reads_files:
        return False
    return analysis.finding is not None or analysis.own_effects.finding is not None
