"""Reads a few elements for feedline's own use, with no new epoch, thread or progress bar."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import Element
from feedline.data.spec import UNKNOWN_SPEC, DatasetSpec, Spec, spec_from_sample, without_lists
from feedline.engine.context import Context
from feedline.engine.handle import Handle, node_of
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.seeds import fixed_epoch
from feedline.leaks.cuts import require_seeded_splits
from feedline.ops.passthrough.annotations import Described
from feedline.rewrite.parallelism import drop_threads
from feedline.rewrite.rules import (
    drop_annotations,
    drop_progress,
    gather_late,
    plan_inner,
    prune_columns,
)

_MAX_FAILURES = 100
_ONE_THREAD = Options(max_threads=1)


def sample(plan: Node, count: int) -> list[Element]:
    """Up to `count` of the first elements that don't fail. If all do, the first error is raised."""
    plan = gather_late(drop_progress(drop_threads(drop_annotations(plan))))
    failures: list[Failure] = []
    elements: list[Element] = []
    with _first_epoch(plan) as context, contextlib.closing(plan.open(context)) as cursor:
        for element, _ in itertools.islice(cursor.items(), count + _MAX_FAILURES):
            (failures if type(element) is Failure else elements).append(element)
            if len(elements) == count:
                break
    if failures and not elements:
        raise failures[0].error
    return elements


def element_at(plan: Node, index: int) -> Element:
    """The element at `index` in the first epoch of a plan with random access."""
    with _first_epoch(plan) as context:
        require_seeded_splits(plan, context.draws)
        (element,) = (
            prune_columns(drop_threads(plan)).gatherer(context)(np.array([index])).elements()
        )
    if type(element) is Failure:
        raise element.deliver()
    return element_with_arrays(element, plan.spec)


def sampled_spec(plan: Node) -> Spec:
    """The spec of a plan, from one element of each stage that can't be described otherwise."""

    errors: list[Exception] = []

    def describe(node: Node) -> Node:
        try:
            found = sample(node, 1) if node.spec is UNKNOWN_SPEC else []
        except Exception as error:
            # A stage downstream may have elements from elsewhere.
            errors.append(error)
            return node
        return Described(node, nest.map_leaves(_spec_of_leaf, found[0])) if found else node

    spec = plan.spec if plan.spec is not UNKNOWN_SPEC else plan.transform(describe).spec
    if spec is UNKNOWN_SPEC and errors:
        raise errors[0]
    if spec is UNKNOWN_SPEC:
        raise InvalidArgumentError(
            f"The spec of {plan} has to come from one of its elements, but it has none. "
            "Declare an output_signature."
        )
    return without_lists(spec)


def _spec_of_leaf(leaf: Any) -> Spec:
    if isinstance(leaf, Handle):
        return DatasetSpec(sampled_spec(node_of("A leaf", leaf)))
    return spec_from_sample(leaf)


@contextlib.contextmanager
def _first_epoch(plan: Node) -> Iterator[Context]:
    draws = fixed_epoch(plan.random_sources(), 0)
    context = Context(_ONE_THREAD, draws, plan_inner, is_sample=True)
    try:
        yield context
    finally:
        context.resources.release()
