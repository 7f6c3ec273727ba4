"""The engine gives what the reference interpreter gives, however it is set up."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.data import nest
from feedline.data.spec import leaf_spec
from feedline.engine.context import Context
from feedline.engine.seeds import fixed_epoch
from feedline.ranks.deferred import Resolved
from feedline.rewrite.rules import plan_inner
from tests import pipelines
from tests.helpers import exact, outcomes, saved, stream
from tests.pipelines import build
from tests.reference import Reference, delivered, failed
from tests.searches import scaled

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


@settings(max_examples=scaled(100))
@given(pipelines.pipelines, st.sampled_from([24, 1 << 20]))
def test_so_it_is_where_all_that_can_be_is_compiled(compiling, source, block_bytes):
    dataset = build(source, fl.Dataset, []).with_options(fl.Options(block_bytes=block_bytes))
    assert stream(dataset) == expected(source)


@given(
    pipelines.pipelines.filter(lambda x: not re.search("prefetch|parallel", x)), pipelines.options
)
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


def share(batch, rank, ranks, remainder):
    if failed(batch) or (len(batch) % ranks and remainder == "drop"):
        return [batch] * failed(batch)
    own = np.array_split(batch, ranks)[rank]
    mask = np.arange(-(-len(batch) // ranks)) < len(own)
    return [(own, mask.sum(), len(mask)) if remainder == "pad" else own]


def agrees(seen, wanted, may_drop):
    """A batch fails only on the rank that maps the element at fault, and on none if dropped."""
    if not wanted:
        return not seen
    is_same = bool(seen) and (failed(wanted[0]) or exact(seen[0]) == exact(wanted[0]))
    return (is_same and agrees(seen[1:], wanted[1:], may_drop)) or (
        may_drop and failed(wanted[0]) and agrees(seen, wanted[1:], may_drop)
    )


@given(
    pipelines.integer_pipelines,
    st.sampled_from(
        [
            *("", ".prefetch(1)", ".repeat(2)", ".shuffle(3, 0).take(4)"),
            *(".map(lambda x: x - x[0])", ".skip(1).map(lambda x: x * 2).map(abs).repeat(2)"),
        ]
    ),
    st.sampled_from(["drop", "pad", "uneven"]),
    pipelines.options,
    st.data(),
)
def test_each_rank_has_its_share_of_the_references_batches(rows, ending, remainder, options, data):
    source = f"{rows}.batch({6 if remainder == 'drop' else 5}){ending}"
    batches = list(build(source, Reference, []).start((0,)))
    assume(not all(map(failed, batches)))
    ranks = data.draw(st.integers(1, 3))
    rank = data.draw(st.integers(0, ranks - 1))
    # Where the first two batches have one size that can't be shared, dropping is refused.
    sizes = [len(batch) for batch in batches if not failed(batch)][:2]
    assume(remainder != "drop" or sizes != [sizes[0]] * 2 or sizes[0] % ranks == 0)

    def start():
        dataset = build(source, fl.Dataset, []).with_options(options)
        return iter(dataset.for_rank(rank, ranks, remainder))

    first, second = start(), start()
    seen = list(itertools.islice(outcomes(first), data.draw(st.integers(0, len(batches)))))
    second.load_state_dict(saved(first))
    seen += outcomes(second)
    if remainder == "pad":
        seen = [x if failed(x) else (x[0][x[1]], x[1].sum(), len(x[0])) for x in seen]
    wanted = [own for batch in batches for own in share(batch, rank, ranks, remainder)]
    assert agrees(seen, wanted, may_drop=remainder == "drop" and ranks > 1)


@given(
    pipelines.integer_pipelines,
    st.sampled_from(["batch(4)", "batch(4).repeat(2)", "padded_batch(4)", "batch(4).map(abs)"]),
    st.lists(st.integers(0, 4), min_size=4, max_size=12),
)
def test_a_worker_of_one_consumer_skips_as_its_rank_counts(rows, ending, counts):
    own = build(f"{rows}.{ending}", fl.Dataset, []).for_rank(1, 2)
    assert_skips_right(own._node, stream(own.iterator(epoch=0)), counts)


@given(pipelines.pipelines, st.lists(st.integers(0, 4), min_size=4, max_size=12))
def test_a_worker_that_skips_some_batches_makes_the_others_right(source, counts):
    assert_skips_right(build(source, fl.Dataset, [])._node, expected(source), counts)


def assert_skips_right(node, wanted, counts):
    context = Context(fl.Options(), fixed_epoch(node.random_sources(), 0), plan_inner)
    cursor = plan_inner(Resolved(node), fl.Options()).open(context)
    for skipped, taken in itertools.pairwise(counts):
        start = cursor.position + skipped
        cursor.skip(skipped)
        block = cursor.read_exactly(taken)
        found = [delivered(getattr(x, "error", x)) for x in (block.elements() if block else ())]
        assert list(map(exact, found)) == wanted[start : start + taken]
    cursor.close()
    context.resources.release()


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
