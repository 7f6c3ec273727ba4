import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, plain

WORDS = fl.Ragged(np.arange(1, 11, dtype=np.int32), [0, 1, 4, 6, 10])


@pytest.mark.parametrize("source", [fl.Dataset.from_sequence, fl.Dataset.from_tensor_slices])
def test_padding_to_the_boundary_gives_each_bucket_one_shape(source):
    pairs = fl.Dataset.zip(source(WORDS), fl.Dataset.range(4))
    batches = pairs.bucket_by_sequence_length(
        lambda words, _: len(words), [4, 6], [3, 2, 2], None, -1, pad_to_bucket_boundary=True
    )
    assert plain(batches) == [
        ([[1, -1, -1], [2, 3, 4], [5, 6, -1]], [0, 1, 2]),
        ([[7, 8, 9, 10, -1]], [3]),
    ]
    assert batches.element_spec[0] == fl.TensorSpec([None, None], np.int32)


def test_a_length_past_the_last_boundary_fails_where_there_is_none_to_pad_to():
    rows = fl.Dataset.from_tensor_slices(WORDS)
    first, error = outcomes(rows.bucket_by_sequence_length(len, [4], [3, 1], None, None, True))
    assert first.shape == (3, 3)
    assert "below the last boundary, 4" in str(error)


def test_without_padding_marked_leaves_come_ragged():
    rows = fl.Dataset.from_tensor_slices(WORDS)
    batches = rows.bucket_by_sequence_length(len, [3], [2, 2], no_padding=True)
    assert [batch.to_list() for batch in batches] == [[[1], [5, 6]], [[2, 3, 4], [7, 8, 9, 10]]]


@pytest.mark.parametrize(("boundaries", "sizes"), [([3], [2]), ([5, 3], [1, 1, 1]), ([3], [1, 0])])
def test_buckets_that_make_no_sense_are_refused(boundaries, sizes):
    with pytest.raises(fl.InvalidArgumentError):
        fl.Dataset.range(3).bucket_by_sequence_length(len, boundaries, sizes)


@pytest.mark.parametrize("length_of", [len, lambda row: (row > 0).sum()])
def test_buckets_of_ragged_columns_are_chosen_for_a_whole_block_at_once(length_of):
    rows = fl.Dataset.from_tensor_slices(fl.Ragged([1, 2, 3, 4], [0, 1, 3, 4]))
    batches = rows.bucket_by_sequence_length(length_of, [2], [2, 2])
    assert batches._node.pure
    assert plain(batches) == [[[1], [4]], [[2, 3]]]


def test_a_sequence_beyond_the_last_bucket_is_named_by_its_length():
    calls = []

    def counted(row):
        calls.append(row)
        return len(row)

    for row, length in [(np.ones(4321), len), ("x" * 4321, len), ([1] * 4321, counted)]:
        rows = fl.Dataset.from_sequence([row])
        with pytest.raises(fl.InvalidArgumentError, match=r"boundary, 9, but got .*4321"):
            list(rows.bucket_by_sequence_length(length, [9], [2, 2], pad_to_bucket_boundary=True))
    assert len(calls) == 1
