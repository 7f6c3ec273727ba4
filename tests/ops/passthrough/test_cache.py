import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, plain, saved


def test_upstream_runs_once_but_only_a_whole_pass_counts():
    calls = []
    dataset = fl.Dataset.range(3).map(lambda x: calls.append(x) or x).cache()
    assert plain(dataset.take(1)) + plain(dataset.repeat(3)) == [0] + [0, 1, 2] * 3
    assert calls == [0, 0, 1, 2]


@pytest.mark.parametrize("rows", [np.ones((3, 2)), [np.ones(2), np.ones(3)], np.array([["a"]])])
def test_changing_an_element_does_not_change_the_cache(rows):
    source = fl.Dataset.from_sequence if isinstance(rows, list) else fl.Dataset.from_tensor_slices
    dataset = source(rows).shuffle(1).cache()
    for _ in range(3):
        for row, original in zip(dataset, rows, strict=True):
            assert row.tolist() == original.tolist()
            row[...] = 0


def test_a_pass_with_an_error_is_not_kept():
    errors = [OSError()]

    def flaky(x):
        if errors:
            raise errors.pop()
        return x

    dataset = fl.Dataset.range(2).map(flaky).cache()
    assert isinstance(next(iter(list(outcomes(dataset)))), OSError)
    assert plain(dataset) == [0, 1]


def test_a_restore_that_brings_another_seed_is_not_served_the_old_order():
    first, second = (fl.Dataset.range(20).shuffle(20).cache() for _ in range(2))
    plain(first), plain(second)
    original, restored = iter(first), iter(second)
    next(original)
    restored.load_state_dict(saved(original))
    assert plain(restored) == plain(original)
