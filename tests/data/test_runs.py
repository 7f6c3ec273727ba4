"""Every way of copying runs gives what a loop of slices gives."""

import numpy as np
import pytest

from feedline.data.runs import copy_runs


@pytest.mark.parametrize("longest", [1, 6, 900])
@pytest.mark.parametrize("item", [(), (3,), (0,)])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("in_order", [True, False])
def test_runs_are_copied_to_their_places(longest, item, step, in_order):
    rng = np.random.default_rng(0)
    lengths, starts = rng.integers(0, longest, 20), np.arange(20) * longest
    source = rng.normal(size=(20 * longest, *item))[::step]
    starts, places = starts if in_order else rng.permutation(starts) // 2, starts + 1
    expected = np.zeros((21 * longest, *item))
    for start, length, place in zip(starts, lengths, places, strict=True):
        expected[place : place + length] = source[start : start + length]

    packed = np.empty((lengths.sum(), *item))
    direct, through_packed = np.zeros_like(expected), np.zeros_like(expected)
    copy_runs(source, starts, lengths, direct, places)
    copy_runs(source, starts, lengths, packed, None)
    copy_runs(packed, None, lengths, through_packed, places)
    assert np.array_equal(direct, expected)
    assert np.array_equal(through_packed, expected)
