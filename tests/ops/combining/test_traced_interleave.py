"""A traced function's datasets are those that calling it makes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.helpers import exact, outcomes, saved, stream

D = fl.Dataset
TABLE = np.arange(12).reshape(4, 3)
DEBUG = fl.Options(debug=True)

TRACED = [
    lambda x: D.range(x),
    lambda x: D.range(3, x * 2, x - 2),
    lambda x: D.range(TABLE[x, 0]).batch(4),
    lambda x: D.range(x).batch(2, drop_remainder=True).batch(2),
    lambda x: D.range(x * 2**50, x * 2**50 + 2),
    lambda x: D.from_tensors({"x": x, "tag": "a", "none": None}).repeat(x - 1).take(5),
    lambda x: D.from_tensor_slices((TABLE[x], ["a", "b", "c"])).skip(x - 1),
    lambda x: D.from_tensor_slices((TABLE + x, TABLE[0])),
    lambda x: D.zip({"a": D.range(x), "b": (D.from_tensors(x / 2).repeat(),)}),
    lambda x: D.from_tensor_slices(TABLE).repeat(2).batch(3),
]


@given(st.sampled_from(TRACED), st.integers(1, 5), st.integers(1, 3), st.integers(0, 30), st.data())
def test_the_stream_and_the_states_are_those_of_calls(function, cycle, run, length, data):
    def build(options):
        numbers = D.range(length).map(lambda x: x * 5 % 7)
        return numbers.interleave(function, cycle, run).with_options(options)

    traced = fl.Options(block_bytes=data.draw(st.sampled_from([8, 100, 1 << 20])))
    assert build(traced).explain().endswith("vectorised")
    wanted, seen = stream(build(DEBUG)), []
    iterator = iter(build(traced))
    for options in (DEBUG, traced, traced):
        steps = range(data.draw(st.integers(0, 20)))
        seen += [exact(outcome) for _, outcome in zip(steps, outcomes(iterator), strict=False)]
        state, iterator = saved(iterator), iter(build(options))
        iterator.load_state_dict(state)
    assert seen + stream(iterator) == wanted


def test_datasets_that_never_end_take_turns_in_bounded_memory():
    turns = D.range(5).interleave(lambda x: D.from_tensors(x).repeat(), 3, 2)
    assert next(iter(turns.batch(8))).tolist() == [0, 0, 1, 1, 2, 2, 0, 0]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: D.range(x).shuffle(3, 1), "it uses .shuffle of a dataset"),
        (lambda x: D.range(5).batch(x + 1), "not a constant"),
        (lambda x: D.range(x, output_type=np.int8), "output_type"),
    ],
)
def test_explain_says_why_a_function_is_called_instead(function, reason):
    assert reason in D.range(3).flat_map(function).explain()


def test_a_map_that_returns_datasets_gives_real_ones():
    assert [len(inner) for inner in D.range(3).map(lambda x: D.range(x))] == [0, 1, 2]
