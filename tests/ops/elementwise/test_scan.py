import numpy as np
import pytest

import feedline as fl
from feedline.ops.elementwise.scan import Scanner
from tests.helpers import assert_resumes, exact, full_message, plain, stream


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


NUMBERS = np.random.default_rng(0).standard_normal(700, np.float32)
STEPS = [
    (0, lambda total, x: (total + x, total)),
    (0, lambda excess, x: (max(0, excess + x), {"excess": excess * 1.0, "x": x, "tag": "a"})),
    (np.zeros(3), lambda last, x: (np.append(last[1:], np.exp(x)), (last.sum(), last))),
    ({"n": 0, "top": -9.0}, lambda s, x: ({"n": s["n"] + 1, "top": max(s["top"], x)}, s["top"])),
    (0, lambda n, x: (n + 1, NUMBERS[n * 2] + fl.random.uniform([], seed=1))),
]


def scanned(initial, step, **options):
    source = fl.Dataset.from_tensor_slices(NUMBERS)
    return source.scan(initial, step).with_options(fl.Options(block_bytes=999, **options))


@pytest.mark.parametrize(("initial", "step"), STEPS)
def test_a_long_scan_is_compiled_and_gives_the_same_stream(initial, step, compiling, monkeypatch):
    expected = stream(scanned(initial, step, debug=True))
    calls, on_items = [], Scanner.on_items
    monkeypatch.setattr(
        Scanner, "on_items", lambda *x: (calls.append(y) or y for y in on_items(*x))
    )
    assert scanned(initial, step).explain().endswith("compiled once it is long")
    assert stream(scanned(initial, step)) == expected
    assert len(calls) < 100 + expected.count(("error", "IndexError"))
    assert_resumes(lambda: scanned(initial, step).batch(90))


@pytest.mark.parametrize(("initial", "step"), STEPS[:4])
@pytest.mark.parametrize("limit", [2.9, 99])
def test_scan_take_while_and_reduce_are_one_loop(initial, step, limit, skipped):
    def paired(state, x):
        state, result = step(state, x)
        result = result["excess"] if isinstance(result, dict) else result
        return state, (x, result[0] if isinstance(result, tuple) else result)

    def folded(**options):
        kept = scanned(initial, paired, **options).take_while(lambda x, result: x < limit)
        return kept.reduce((0, 0), lambda state, pair: (state[0] + 1, max(state[1], pair[1])))

    assert exact(folded()) == exact(folded(debug=True))
    assert sum(skipped) > 200


def test_an_error_in_a_long_reduce_names_its_element(skipped):
    with pytest.raises(IndexError) as raised:
        fl.Dataset.range(900).reduce(0.0, lambda total, i: total + NUMBERS[i])
    assert "on element 700" in full_message(raised.value)
    assert sum(skipped) > 600
