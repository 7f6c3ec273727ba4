import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain

LABELS = np.random.default_rng(0).choice(3, 100_000, p=[0.8, 0.15, 0.05])


@pytest.mark.parametrize("initial", [None, [0.8, 0.15, 0.05]])
def test_the_classes_come_in_the_targets_shares_and_no_element_twice(initial):
    rows = fl.Dataset.from_tensor_slices(LABELS).enumerate()
    resampled = rows.rejection_resample(lambda _, label: label, [0.2, 0.3, 0.5], initial, seed=1)
    classes, (positions, labels) = resampled.batch(len(LABELS)).get_single_element()
    assert np.array_equal(classes, labels)
    assert np.allclose(np.bincount(classes) / len(classes), [0.2, 0.3, 0.5], atol=0.015)
    assert (np.diff(positions) > 0).all()
    assert np.sum(classes == 2) == pytest.approx(np.sum(LABELS == 2), rel=0.01)


def test_each_epoch_drops_other_elements():
    resampled = fl.Dataset.range(200).rejection_resample(lambda x: x % 2, [0.1, 0.9], seed=1)
    assert plain(resampled) != plain(resampled)


def test_a_class_outside_the_target_is_an_error():
    with pytest.raises(fl.InvalidArgumentError, match="class below 2, but got 2"):
        list(fl.Dataset.range(3).rejection_resample(lambda x: x, [0.5, 0.5]))
