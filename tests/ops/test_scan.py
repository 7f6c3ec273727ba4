import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain


def test_any_state_of_numbers_dates_and_text_is_saved_exactly():
    def step(state, x):
        state["sums"] += x / 3
        state = {**state, "day": state["day"] + x, "words": [*state["words"][-1:], f"é{x}"]}
        return state, state

    initial = {
        "sums": np.float32([0, np.nan]),
        "day": np.datetime64("2024-01-01"),
        "words": ["a"],
        "rest": (b"\xff", None, "text", True),
    }
    assert_resumes(lambda: fl.Dataset.range(40).scan(initial, step).prefetch(20))
    assert initial["sums"][0] == 0


def test_a_state_of_other_objects_cannot_be_saved():
    iterator = iter(fl.Dataset.range(40).scan(0, lambda state, x: (object(), x)).batch(20))
    next(iterator)
    with pytest.raises(fl.CheckpointError, match="the state of scan"):
        iterator.state_dict()


def test_the_function_gets_the_element_whole_and_returns_a_pair():
    pairs = fl.Dataset.range(2).enumerate(5)
    assert plain(pairs.scan((), lambda state, pair: (state, pair[0]))) == [5, 6]
    with pytest.raises(TypeError, match=r"return \(state, element\)"):
        list(pairs.scan(0, lambda state, pair: state))
