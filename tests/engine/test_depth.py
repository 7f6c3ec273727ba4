"""Long chains of stages, and states that are nested too deeply."""

import dataclasses
import functools
import pickle
import sys

import pytest

import feedline as fl
from feedline.engine.node import Node
from tests.helpers import node_classes, plain, saved


@pytest.fixture(autouse=True)
def default_recursion_limit():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(before)


def chain(stage, length):
    dataset, step = fl.Dataset.range(6), eval(f"lambda rows: rows.{stage}")
    for _ in range(length):
        dataset = step(dataset)
    return dataset


@pytest.mark.parametrize(
    "stage",
    [
        "filter(lambda x: x >= 0)",
        "map(abs, vectorize=False)",
        "batch(2).unbatch()",
        "repeat(1)",
        "flat_map(fl.Dataset.from_tensors)",
        "concatenate(fl.Dataset.range(0))",
    ],
)
def test_a_chain_of_200_runs_resumes_and_explains(stage):
    dataset = chain(stage, 200)
    first, second = iter(dataset), iter(dataset)
    next(first)
    second.load_state_dict(saved(first))
    assert plain(second) == [1, 2, 3, 4, 5]
    assert len(dataset.explain().splitlines()) > 200


def test_the_longest_chain_runs_and_a_longer_one_names_the_limit():
    dataset = pickle.loads(pickle.dumps(chain("skip(0)", 999)))
    assert plain(dataset) == [0, 1, 2, 3, 4, 5]
    with pytest.raises(fl.InvalidArgumentError, match="1,000 stages"):
        dataset.batch(2)


def test_an_ordinary_pipeline_leaves_the_recursion_limit_alone():
    assert len(plain(chain("filter(lambda x: x >= 0)", 49))) == 6
    assert sys.getrecursionlimit() == 1000


def test_a_large_prefetch_is_one_stage():
    assert plain(chain("prefetch(128_000)", 2)) == [0, 1, 2, 3, 4, 5]
    assert sys.getrecursionlimit() == 1000


def test_no_operators_argument_hides_what_a_node_works_out():
    derived = {name for name, x in vars(Node).items() if isinstance(x, functools.cached_property)}
    assert "depth" in derived
    for cls in node_classes():
        assert not derived & {field.name for field in dataclasses.fields(cls)}, cls


@pytest.mark.parametrize("lanes", [False, True])
def test_a_deeply_nested_state_is_refused_and_the_iterator_goes_on(lanes, tmp_path):
    rows = fl.Dataset.range(8)
    iterator, nested = iter(rows.lanes(2) if lanes else rows), []
    for _ in range(100_000):
        nested = [nested]
    state = saved(iterator)
    for damaged in [nested, *({**state, key: nested} for key in state)]:
        with pytest.raises(fl.CheckpointError):
            iterator.load_state_dict(damaged)
    (tmp_path / "state").write_text("[" * 1_000_000)
    with pytest.raises(fl.CheckpointError, match="nested too deeply"):
        iterator.restore(tmp_path / "state")
    assert len(list(iterator)) == 8
