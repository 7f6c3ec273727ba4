import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain


def matrices(shape):
    def make(n):
        return np.ones((int(n), shape[1] or int(n) + 1), np.int32)

    return fl.Dataset.range(3).map(make, output_signature=fl.TensorSpec(shape, np.int32))


@pytest.mark.parametrize(("shape", "rank"), [((None, 2), 1), ((None, None), 2)])
def test_axes_are_ragged_up_to_the_last_that_the_spec_leaves_open(shape, rank):
    batches = matrices(shape).ragged_batch(3, row_splits_dtype=np.int32)
    batch = batches.get_single_element()
    assert batches.element_spec == fl.TensorSpec((None, *shape), np.int32, ragged_rank=rank)
    assert (batch.ragged_rank, batch.row_splits.dtype) == (rank, np.int32)
    assert batch.to_list() == plain(matrices(shape))


def test_leaves_of_a_known_shape_stay_dense():
    batch = fl.Dataset.from_tensor_slices((np.eye(2), [1, 2])).ragged_batch(2).get_single_element()
    assert list(map(type, batch)) == [np.ndarray, np.ndarray]


def test_words_keep_their_type_among_empty_lines():
    lines = fl.Dataset.from_tensor_slices(["", "a b", ""]).map(str.split).ragged_batch(3)
    assert lines.get_single_element().to_list() == [[], ["a", "b"], []]
    assert lines.element_spec == fl.TensorSpec([None, None], str, ragged_rank=1)


def test_the_spec_is_what_comes_where_only_a_sample_knows_the_sizes():
    pairs = fl.Dataset.from_sequence([1, 2]).map(lambda x: np.stack([x, x])).ragged_batch(2)
    assert pairs.element_spec.ragged_rank == pairs.get_single_element().ragged_rank == 1


@pytest.mark.parametrize("rows", [[[1], ["a"]], [[1], [[1]]], [[1], 2]])
def test_rows_that_differ_in_more_than_length_fail_their_batch(rows):
    with pytest.raises(fl.InvalidArgumentError, match="alike throughout"):
        list(fl.Dataset.from_sequence(rows).ragged_batch(2))
