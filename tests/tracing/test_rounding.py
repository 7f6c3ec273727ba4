"""A program that is held to be exact gives its function's very bits."""

import itertools

import numpy as np
import pytest

import feedline as fl
from feedline.tracing.rounding import may_round_differently

TABLE = np.random.default_rng(1).random((500, 5), np.float32)


def rewritten_in_place(x, i):
    view = x.copy()[::-2]
    view *= 1.5
    return view


VIEWS = {
    "run": lambda x, i: x[3:],
    "row": lambda x, i: x[i],
    "column": lambda x, i: x[:, i],
    "steps": lambda x, i: x[::2, 1:],
    "reversed": lambda x, i: x[::-1, 0],
    "window": lambda x, i: TABLE[i : i + 300],
    "column of a window": lambda x, i: TABLE[i : i + 300, 1],
    "transposed": lambda x, i: x.T,
    "picked columns": lambda x, i: x[:, [2, 0, 1]],
    "branch": lambda x, i: x[::2] if i else x[1::2],
    "in place": rewritten_in_place,
}
STEPS = {
    "sum": lambda x: x.sum(),
    "std": lambda x: x.std(0),
    "exp": np.exp,
    "norm": lambda x: np.linalg.norm(x, axis=0),
    "sum of a result": lambda x: (x * 1.1).sum(),
    "exp of a result": lambda x: np.exp(x * 1.1),
}


def traced(view, step, source):
    def function(x, i):
        return step(view(x, i))

    dataset = fl.Dataset.from_tensor_slices((source, np.arange(4) % 3))
    mapped = dataset.map(function, vectorize=True)
    is_exact = not may_round_differently(mapped._node.analysis.evaluator.program)
    return is_exact, mapped, itertools.starmap(function, dataset)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("view", VIEWS)
def test_an_exact_program_gives_the_same_bits(view, step):
    dense = np.random.default_rng(0).random((4, 300, 20), np.float32)
    ragged = fl.Ragged(dense.reshape(-1, 20), [0, 200, 550, 900, 1200])
    for source in dense, ragged:
        is_exact, found, expected = traced(VIEWS[view], STEPS[step], source)
        assert not is_exact or [x.tobytes() for x in found] == [x.tobytes() for x in expected]


@pytest.mark.parametrize(
    ("view", "step", "is_exact"),
    [
        ("window", "std", True),
        ("column of a window", "sum", True),
        ("steps", "sum of a result", True),
        ("column", "exp of a result", True),
        ("steps", "sum", False),
        ("column", "exp", False),
        ("in place", "sum", False),
        ("branch", "sum", False),
        ("transposed", "sum of a result", False),
        ("picked columns", "sum of a result", False),
    ],
)
def test_only_a_layout_that_may_change_the_rounding_counts(view, step, is_exact):
    assert traced(VIEWS[view], STEPS[step], np.ones((4, 30, 20)))[0] == is_exact
