import numpy as np
import pytest

import feedline as fl


@pytest.mark.parametrize("source", [fl.Dataset.from_sequence, fl.Dataset.from_tensor_slices])
def test_each_element_lies_in_the_corner_of_its_row(source):
    batch = source(np.arange(1, 9).reshape(2, 2, 2)).sparse_batch(2, [3, -1]).get_single_element()
    assert batch.to_dense().tolist() == [[[1, 2], [3, 4], [0, 0]], [[5, 6], [7, 8], [0, 0]]]


def test_text_and_its_spec():
    words = fl.Dataset.from_tensor_slices(fl.Ragged(list("abc"), [0, 2, 2, 3])).sparse_batch(3, [4])
    assert words.element_spec == fl.SparseSpec([None, 4], str)
    assert words.get_single_element().indices.tolist() == [[0, 0], [0, 1], [2, 0]]


def test_an_element_that_does_not_fit_is_never_cut():
    with pytest.raises(fl.InvalidArgumentError, match=r"shape \(1,\), but it needs \(2,\)"):
        list(fl.Dataset.range(4).batch(2).sparse_batch(2, [1]))


def test_a_nest_is_refused():
    with pytest.raises(TypeError, match="one array"):
        list(fl.Dataset.range(4).enumerate().sparse_batch(2, []))
