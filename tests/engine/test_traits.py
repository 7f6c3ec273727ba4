"""Each operator's traits are true of what it does in the reference interpreter.

The rows are distinct numbers from 1,000 on, so that they can be followed through any stage.
"""

import inspect

import numpy as np
import pytest

import feedline as fl
from feedline.data import nest
from feedline.engine.node import Node
from tests.helpers import node_classes
from tests.pipelines import build
from tests.reference import EXAMPLES, Reference

STAGES = (
    """
    {a}.map(lambda x: (x, 1))
    {a}.random_map(lambda x, rng: (x, rng.integers(9)), 0)
    {a}.scan(0, lambda count, x: (count + 1, x))
    {a}.filter(lambda x: x % 3 > 0)
    {a}.rejection_resample(lambda x: x % 2, [1, 3], [0.5, 0.5], 0)
    {a}.ignore_errors()
    {a}.take(7)
    {a}.skip(7)
    {a}.shard(3, 1)
    second_part({a}, 24)
    second_part({a}.filter(lambda x: x > 0), None)
    {a}.shuffle(8, 0)
    {a}.global_shuffle(0)
    {a}.repeat(1)
    {a}.repeat(2)
    {a}.concatenate(D.range(3))
    {a}.enumerate()
    D.zip({a}, D.range(20))
    D.choose_from_datasets([{a}, D.range(9)], D.range(99).map(lambda x: x % 2), False)
    {a}.batch(5)
    {a}.batch(5).unbatch()
    {a}.batch(5).rebatch([2, 3], False)
    {a}.batch(5).padded_batch(2)
    {a}.batch(5).ragged_batch(2)
    {a}.batch(5).sparse_batch(2, [None])
    {a}.batch(5).pack(7, "first_fit", open_rows=2)
    {a}.batch(5).bucket_by_sequence_length(lambda x: x[0] % 4, [2], [2, 2], drop_remainder=False)
    {a}.window(3, 3, 1, False)
    {a}.window(3, 1, 1, False)
    {a}.sliding_window(2, 3, 1)
    {a}.sliding_window(3, 2, 1)
    {a}.flat_map(lambda x: D.from_tensors(x).take(x % 2))
    {a}.batch(4).interleave(D.from_tensor_slices, 2, 1)
    {a}.group_by_window(lambda x: x % 3, lambda key, rows: rows.batch(2), 2)
    {a}.group_by_reducer(lambda x: x % 3, fl.experimental.Reducer(int, max, int))
    cut({a}).lanes(3)
    cut({a}.shuffle(8, 0).skip(1)).lanes(3)
    cut({a}).filter(lambda x: x > 0).cache().repeat().lanes(3).take(24)
    {a}.assert_cardinality(24)
    {a}.cache()
    {a}.snapshot(new_folder())
    {a}.prefetch(1)
    {a}.progress()
""".strip().split("\n    ")
    + ["{a}" + call for call in EXAMPLES]
)
BEYOND_THE_REFERENCE = {"Annotation", "Convert", "Distribute", "FilesPart", "ForRank", "OwnRows"}
"""Options, converting for a framework, the sizes of files, and ranks."""
MADE_BY_PASSES = {"Deferred", "Resolved", "ConsumptionCounter", "AgreementCheck", "LastStep"}
IDS = list(range(1001, 1025))
OTHER_IDS = (1000 + np.random.default_rng(0).permutation(500)[: len(IDS)]).tolist()


def on(stage, ids, dataset_class):
    return build(stage.format(a=f"D.from_tensor_slices(np.array({ids}))"), dataset_class, [])


def numbers_in(element):
    for leaf in nest.flatten(element)[0]:
        if isinstance(leaf, Reference):
            yield from leaf.start(())
        else:
            yield from np.ravel(getattr(leaf, "values", leaf))


def places(stage, ids):
    """For each element that the reference gives, the places in the input that its rows had."""
    elements = on(stage, ids, Reference).start((0,))
    return [[ids.index(x) for x in numbers_in(element) if x in ids] for element in elements]


def nodes_of(stage):
    return [node for node in on(stage, IDS, fl.Dataset)._node.walk() if node.inputs]


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_does_what_its_traits_claim(stage):
    traits, found = [node.traits for node in nodes_of(stage)], places(stage, IDS)
    rows = [place for element in found for place in element]
    assert rows
    if all(x.order == "kept" for x in traits):
        assert list(dict.fromkeys(rows)) == sorted(set(rows))
    if not any(x.by_value and x.reads == "values" for x in traits):
        assert places(stage, OTHER_IDS) == found
    if all(x.count == "same" for x in traits):
        assert len(found) == len(IDS)
    if all(x.count in ("same", "cut") for x in traits):
        assert len(found) <= len(IDS)
    if all(x.rows == "same" for x in traits):
        assert all(isinstance(x, np.integer) for x in on(stage, IDS, Reference).start((0,)))
    if not any(x.copies for x in traits):
        assert len(rows) == len(set(rows))
    if not any(x.whole_stream for x in traits) and "second_part" not in stage:
        halves = places(stage, IDS[:11]), places(stage, IDS[11:])
        apart = [11 * n + place for n, half in enumerate(halves) for x in half for place in x]
        assert sorted(apart) == sorted(rows)


def declaring(cls):
    return next(base for base in cls.__mro__ if "traits" in vars(base))


@pytest.mark.parametrize("stage", [x for x in STAGES if "lanes" not in x and "shuffle" not in x])
def test_a_stage_runs_in_a_lane_unless_it_needs_the_whole_stream(stage):
    streamed = stage.replace("{a}", "{a}.filter(lambda x: x > 0)")
    dataset = on(streamed, IDS, fl.Dataset)
    has_finite_choices = "choose_from" in stage
    if has_finite_choices or any(node.traits.whole_stream for node in dataset._node.walk()):
        with pytest.raises(fl.InvalidArgumentError, match="can't run in a lane"):
            dataset.lanes(2)
    else:
        assert list(dataset.lanes(2))


def test_every_operator_states_its_traits_and_is_held_to_them():
    classes = [cls for cls in node_classes() if hasattr(cls, "kind")]
    assert not any(map(inspect.isabstract, classes))
    operators = {declaring(cls).__name__ for cls in classes if cls.inputs is not Node.inputs}
    tried = {declaring(type(node)).__name__ for stage in STAGES for node in nodes_of(stage)}
    assert operators - tried <= BEYOND_THE_REFERENCE | MADE_BY_PASSES
    assert {cls.traits.rows for cls in classes if cls.inputs is Node.inputs} == {"new"}
