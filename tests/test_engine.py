"""The engine gives what the reference interpreter gives, however it is set up."""

import dataclasses
import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core import nest
from feedline.core.spec import leaf_spec
from tests import pipelines
from tests.helpers import exact, outcomes, saved, stream
from tests.pipelines import build
from tests.reference import Reference, failed

pytestmark = [
    pytest.mark.filterwarnings("ignore::feedline.DataWarning"),
    pytest.mark.filterwarnings("ignore::feedline.LeakWarning"),
]


def expected(source, epoch=0):
    return list(map(exact, build(source, Reference, []).start((epoch,))))


@given(pipelines.pipelines, pipelines.options)
def test_every_epoch_is_the_references(source, options):
    dataset = build(source, fl.Dataset, []).with_options(options)
    for epoch in range(2):
        assert stream(dataset) == expected(source, epoch)


@given(pipelines.pipelines.filter(lambda source: "prefetch" not in source), pipelines.options)
def test_side_effects_happen_as_often_and_when_the_references_do(source, options):
    ours, theirs = [], []
    for outcome in outcomes(build(source, fl.Dataset, ours).with_options(options)):
        ours.append(exact(outcome))
    for outcome in build(source, Reference, theirs).start((0,)):
        theirs.append(exact(outcome))
    assert ours == theirs


@given(pipelines.pipelines, pipelines.options, pipelines.options, st.data())
def test_restoring_again_and_again_under_other_options_changes_nothing(source, first, second, data):
    wanted, seen = expected(source), []
    second = dataclasses.replace(second, optimize=not first.optimize)
    iterator = iter(build(source, fl.Dataset, []).with_options(first))
    for options in (second, first, second):
        steps = data.draw(st.integers(0, len(wanted) - len(seen) + 1))
        seen += map(exact, itertools.islice(outcomes(iterator), steps))
        state = saved(iterator)
        iterator = iter(build(source, fl.Dataset, []).with_options(options))
        iterator.load_state_dict(state)
    assert seen + stream(iterator) == wanted


@given(pipelines.pipelines)
def test_cardinality_and_spec_claim_nothing_false(source):
    elements = list(build(source, Reference, []).start((0,)))
    dataset = build(source, fl.Dataset, [])
    # A length that is falsely asserted is the user's claim, and its error may be skipped.
    unchecked = re.search(r"repeat\(\)|assert_card.*(skip|shard|take|zip)", source)
    if not unchecked and not any(map(failed, elements)):
        assert dataset.cardinality() in (len(elements), fl.UNKNOWN_CARDINALITY)
    for element in itertools.filterfalse(failed, elements):
        specs, structure = nest.flatten(dataset.element_spec)
        for spec, leaf in zip(specs, structure.leaves_of(element), strict=True):
            found = leaf_spec(leaf)
            assert found.dtype == spec.dtype
            assert spec.admits(found.shape)
