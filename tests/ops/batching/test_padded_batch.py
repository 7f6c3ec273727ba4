import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, outcomes, plain, stream


def test_pairs_are_padded_with_one_value_and_keep_their_dtypes():
    pairs = [(np.int16([1]), np.float32([1, 2])), (np.int16([2, 3]), np.float32([]))]
    expected = np.int16([[1, -1], [2, 3]]), np.float32([[1, 2], [-1, -1]])
    assert stream(fl.Dataset.from_sequence(pairs).padded_batch(2, padding_values=-1)) == [
        exact(expected)
    ]


def test_shapes_and_values_may_be_given_for_each_component():
    rows = [{"ids": [[1]], "words": [], "n": 1}, {"ids": [[2], [3]], "words": ["a"], "n": 2}]
    shapes, values = {"ids": (-1, 2), "words": 2, "n": []}, {"ids": 9, "words": None, "n": 0}
    assert plain(fl.Dataset.from_sequence(rows).padded_batch(2, shapes, values)) == [
        {"ids": [[[1, 9], [9, 9]], [[2, 9], [3, 9]]], "words": [["", ""], ["a", ""]], "n": [1, 2]}
    ]


def test_regular_elements_are_padded_too_and_the_spec_says_so():
    dataset = fl.Dataset.from_tensor_slices([[b"a"], [b"b"]]).padded_batch(
        2, [2], drop_remainder=True
    )
    assert plain(dataset) == [[[b"a", b""], [b"b", b""]]]
    assert dataset.element_spec == fl.TensorSpec([2, 2], bytes)


def test_an_element_too_long_for_its_shape_fails_its_batch_and_is_never_cut():
    error, batch = outcomes(fl.Dataset.from_sequence([[1, 2, 3], [4]]).padded_batch(1, [2]))
    assert "shape (2,), but it needs (3,)" in str(error)
    assert plain(batch) == [[4, 0]]


@pytest.mark.parametrize("value", [-1, 0.5, "x"])
def test_a_padding_value_that_the_dtype_cannot_hold_is_refused(value):
    with pytest.raises(fl.InvalidArgumentError, match="uint8"):
        list(fl.Dataset.from_sequence([np.uint8([1])]).padded_batch(1, padding_values=value))
