import numpy as np
import pytest

import feedline as fl
from feedline.ops.combining.choose import weighted_index
from tests.helpers import assert_resumes, outcomes, plain

CONSTANTS = [fl.Dataset.counter(value, 0) for value in range(3)]


@pytest.mark.parametrize(
    "weights", [[2, 0, 6], fl.Dataset.from_tensors([0.25, 0, 0.75]).repeat(4_000)]
)
def test_elements_come_in_proportion_to_the_weights(weights):
    mixed = fl.Dataset.sample_from_datasets(CONSTANTS, weights, seed=0)
    shares = np.bincount(next(iter(mixed.batch(4_000)))) / 4_000
    assert shares[1] == 0
    assert shares == pytest.approx([0.25, 0, 0.75], abs=0.025)


def test_it_goes_on_until_all_have_run_out_unless_told_to_stop():
    parts = [fl.Dataset.range(3), fl.Dataset.range(100, 200), fl.Dataset.range(-9, 0)]
    mixed = fl.Dataset.sample_from_datasets(parts, [1, 1, 0], seed=0)
    assert sorted(mixed) == [0, 1, 2, *range(100, 200)]
    assert (
        len(plain(fl.Dataset.sample_from_datasets(parts, seed=0, stop_on_empty_dataset=True))) < 50
    )
    assert "per element" not in mixed.explain()
    assert_resumes(lambda: fl.Dataset.sample_from_datasets([parts[0], parts[2]]))


@pytest.mark.parametrize(
    ("seed", "asked", "same"), [(0, None, True), (0, True, False), (None, None, False)]
)
def test_passes_repeat_the_draws_only_with_a_seed(seed, asked, same):
    mixed = fl.Dataset.sample_from_datasets(CONSTANTS, seed=seed, rerandomize_each_iteration=asked)
    assert mixed.cardinality() == fl.INFINITE_CARDINALITY
    assert (plain(mixed.take(50)) == plain(mixed.take(50))) == same


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="Expected 3 weights"):
        fl.Dataset.sample_from_datasets(CONSTANTS, weights)


@pytest.mark.parametrize("bad", [3, -1, 0.5, "a"])
def test_a_choice_that_names_no_dataset_fails_alone(bad):
    choices = fl.Dataset.from_sequence([2, bad, 1])
    first, error, last = outcomes(fl.Dataset.choose_from_datasets(CONSTANTS, choices))
    assert (first, last) == (2, 1)
    assert "Expected an index below 3" in str(error)


def counted(start, count, on_demand):
    rows = fl.Dataset.range(start, start + count)
    return rows.map(lambda x: print(end="") or x) if on_demand else rows


@pytest.mark.parametrize("on_demand", [False, True])
def test_the_last_dataset_of_a_mix_needs_no_draws(on_demand):
    def build(count):
        parts = [counted(0, 3, on_demand), counted(3, count, on_demand)]
        return fl.Dataset.sample_from_datasets(parts, [1, 1e-12], seed=0)

    assert plain(build(5000)) == list(range(5003))
    assert_resumes(lambda: build(4))


@pytest.mark.parametrize("on_demand", [False, True])
def test_rare_datasets_come_in_the_order_of_their_draws(on_demand):
    weights, parts = np.array([1, 1e-3, 2e-3]), [counted(10 * i, 6, on_demand) for i in range(3)]
    choices = fl.Dataset.random(0).map(lambda x: weighted_index(weights, x))
    expected = plain(fl.Dataset.choose_from_datasets(parts, choices, False))
    assert plain(fl.Dataset.sample_from_datasets(parts, weights, seed=0)) == expected
    with pytest.raises(fl.InvalidArgumentError, match="below 1e-07"):
        list(fl.Dataset.sample_from_datasets(parts, [1, 1e-12, 1e-12], seed=0))
