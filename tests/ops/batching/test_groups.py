import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, full_message, outcomes, plain, saved

ANIMALS = {"kind": ["dog", "cat", "dog", "ant", "cat", "dog"], "n": np.arange(6)}


@pytest.mark.parametrize("debug", [False, True])
def test_keys_may_be_text_and_open_windows_come_last_in_their_order(debug):
    def build():
        rows = fl.Dataset.from_tensor_slices(ANIMALS).with_options(fl.Options(debug=debug))
        return rows.group_by_window(lambda row: row["kind"], lambda _, rows: rows.batch(9), 2)

    assert [batch["n"] for batch in plain(build())] == [[0, 2], [1, 4], [3], [5]]
    assert_resumes(build)


@pytest.mark.parametrize(
    ("key_func", "size_func", "message"),
    [
        (lambda x: x / 2, lambda key: 1, "an integer or a string"),
        (lambda x: x, lambda key: key * 0, "at least 1"),
    ],
)
def test_a_bad_key_or_size_fails_its_element(key_func, size_func, message):
    grouped = fl.Dataset.range(3).group_by_window(key_func, lambda _, w: w, None, size_func)
    errors = list(outcomes(grouped))
    assert len(errors) == 3
    assert message in str(errors[2])
    assert "on element 2" in full_message(errors[2])


def test_a_state_holds_positions_and_no_elements():
    rows = fl.Dataset.range(10**6).group_by_window(lambda x: x % 3, lambda _, w: w.batch(999), 999)
    iterator = iter(rows)
    for _ in range(500):
        next(iterator)
    assert len(str(saved(iterator))) < 1000


def test_a_key_drawn_at_random_prevents_saving():
    rows = fl.Dataset.range(9).group_by_window(lambda x: np.random.randint(2), lambda _, w: w, 2)
    with pytest.raises(fl.CheckpointError, match=r"np\.random"):
        iter(rows).state_dict()


def test_a_reducer_folds_each_key_and_may_collect_in_a_tuple():
    mean = fl.experimental.Reducer(
        lambda kind: (kind, 0, 0),
        lambda state, row: (state[0], state[1] + row["n"], state[2] + 1),
        lambda kind, total, count: (kind, total / count),
    )
    means = fl.experimental.group_by_reducer(lambda row: row["kind"], mean)
    assert plain(fl.Dataset.from_tensor_slices(ANIMALS).apply(means)) == [
        ("ant", 3),
        ("cat", 2.5),
        ("dog", 7 / 3),
    ]
