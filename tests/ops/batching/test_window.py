import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain


def test_windows_of_any_nest_know_their_size_and_number():
    windows = fl.Dataset.from_tensor_slices({"n": range(6), "s": list("abcdef")}).sliding_window(
        2, 3, 2
    )
    assert plain(windows) == [{"n": [0, 2], "s": ["a", "c"]}, {"n": [3, 5], "s": ["d", "f"]}]
    assert (len(windows), windows.element_spec["s"]) == (2, fl.TensorSpec([2], str))


def test_windows_that_overlap_share_no_memory():
    for start, window in enumerate(fl.Dataset.range(9).sliding_window(3)):
        assert window.tolist() == [start, start + 1, start + 2]
        window[:] = -1


def test_each_leaf_gets_a_dataset_of_its_own():
    windows = fl.Dataset.from_tensor_slices({"x": [1, 2, 3], "y": ["a", "b", "c"]}).window(2)
    assert plain(windows) == [{"x": [1, 2], "y": ["a", "b"]}, {"x": [3], "y": ["c"]}]
    assert windows.element_spec["y"] == fl.DatasetSpec(fl.TensorSpec((), str))
    assert len(next(iter(windows))["x"]) == 2


def test_windows_of_a_generator_have_a_sampled_spec():
    windows = fl.Dataset.from_generator(lambda: [[1], [2, 3]]).window(2)
    assert windows.element_spec == fl.DatasetSpec(fl.TensorSpec([None], np.int64))
    assert plain(windows.flat_map(lambda w: w.padded_batch(2))) == [[[1, 0], [2, 3]]]


@pytest.mark.parametrize("source", [fl.Dataset.from_sequence, fl.Dataset.from_tensor_slices])
def test_changing_one_windows_element_changes_no_other_window(source):
    seen = []
    for window in source(np.zeros((3, 1))).window(2, 1):
        for row in [*window, *window]:
            seen.append(row[0])
            row += 1
    assert seen == [0] * 10


def test_the_usual_way_to_windows_of_pairs_is_vectorised():
    series = fl.Dataset.from_tensor_slices((np.arange(4), np.arange(4) * 10)).window(3, 1)
    pairs = series.flat_map(lambda x, y: fl.Dataset.zip(x.batch(3), y.skip(2)))
    assert plain(pairs) == [([0, 1, 2], 20), ([1, 2, 3], 30)]
    assert pairs.explain().endswith("vectorised")
