import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain

NESTED = fl.Ragged(fl.Ragged([1, 2, 3, 4], [0, 1, 1, 4]), [0, 2, 2, 3])


def test_rows_slices_and_shape():
    assert NESTED.to_list() == [[[1], []], [], [[2, 3, 4]]]
    assert (NESTED.shape, NESTED.ragged_rank, NESTED.dtype) == ((3, None, None), 2, np.int64)
    assert NESTED[-1].to_list() == [[2, 3, 4]]
    assert NESTED[1:].to_list() == NESTED.to_list()[1:]
    assert NESTED[2:1].to_list() == []
    with pytest.raises(IndexError):
        NESTED[3]


def test_to_dense_pads_every_ragged_axis():
    assert NESTED.to_dense(-1)[0].tolist() == [[1, -1, -1], [-1, -1, -1]]
    assert fl.Ragged([b"a", b"b"], [0, 0, 2]).to_dense().tolist() == [[b"", b""], [b"a", b"b"]]


@pytest.mark.parametrize("splits", [[], [1, 3], [0, 2], [0, 3, 2, 3], [0.0, 3.0], [[0, 3]]])
def test_splits_that_do_not_cover_the_values_are_refused(splits):
    with pytest.raises(fl.InvalidArgumentError, match="row_splits"):
        fl.Ragged([1, 2, 3], splits)


@pytest.mark.parametrize("debug", [False, True])
def test_marked_leaves_batch_as_ragged_even_when_their_lengths_agree(debug):
    rows = fl.Dataset.from_tensor_slices({"words": fl.Ragged(list("abcd"), [0, 2, 4]), "n": [1, 2]})
    batches = rows.map(lambda row: (row["words"], row["n"] + 1)).batch(2)
    assert batches.element_spec[0] == fl.TensorSpec([None, None], str, ragged_rank=1)
    words, numbers = batches.with_options(fl.Options(debug=debug)).get_single_element()
    assert (words.to_list(), numbers.tolist()) == ([["a", "b"], ["c", "d"]], [2, 3])


def test_a_declared_mark_holds_after_a_function_that_is_not_traced():
    spec = fl.TensorSpec([None], np.int32, ragged_rank=0)
    rows = fl.Dataset.range(3).map(lambda n: list(range(int(n))), output_signature=spec)
    batch = rows.batch(3).get_single_element()
    assert (batch.to_list(), batch.dtype) == ([[], [0], [0, 1]], np.int32)


def test_without_a_mark_batch_says_what_to_use():
    rows = fl.Dataset.from_tensor_slices(fl.Ragged([1, 2, 3], [0, 1, 3])).map(lambda x: x.tolist())
    with pytest.raises(fl.InvalidArgumentError, match="padded_batch or ragged_batch"):
        list(rows.batch(2))


def test_changing_a_batch_changes_neither_the_source_nor_a_cache():
    source = fl.Ragged(np.arange(3), [0, 1, 3])
    batches = fl.Dataset.from_tensor_slices(source).batch(2).cache()
    for _ in range(3):
        for batch in batches:
            assert batch.to_list() == source.to_list() == [[0], [1, 2]]
            batch.values += 1
            batch.row_splits[1] = 0


def test_ragged_leaves_batch_again_and_come_apart():
    rows = fl.Dataset.from_tensor_slices(NESTED)
    for source in (rows, fl.Dataset.from_sequence(NESTED)):
        assert plain(source.batch(2).batch(1).unbatch().unbatch()) == NESTED.to_list()
    assert fl.Dataset.from_tensors(NESTED).get_single_element().to_list() == NESTED.to_list()


def test_a_long_shuffle_of_ragged_rows_keeps_each_row_whole():
    lengths = np.arange(5000) % 7
    rows = fl.Ragged(np.repeat(np.arange(5000), lengths), np.cumsum([0, *lengths]))
    dataset = fl.Dataset.from_tensor_slices((np.arange(5000), rows)).filter(lambda i, _: i >= 0)
    shuffled = plain(dataset.shuffle(100).with_options(fl.Options(block_bytes=1000)))
    assert sorted(shuffled) == [(i, [i] * (i % 7)) for i in range(5000)]


def test_a_long_default_is_not_cut_to_the_width_of_the_text():
    rows = fl.Ragged(np.array(["a", "b", "c"]), [0, 1, 3])
    assert rows.to_dense("<pad>").tolist() == [["a", "<pad>"], ["b", "c"]]
    assert fl.Sparse([[0]], ["a"], [2]).to_dense("<pad>").tolist() == ["a", "<pad>"]
    assert fl.Sparse([[0]], [b"a"], [2]).to_dense().tolist() == [b"a", b""]


def test_a_default_that_the_integers_cannot_hold_is_refused():
    with pytest.raises(fl.InvalidArgumentError, match="fits int64"):
        fl.Ragged([1, 2, 3], [0, 1, 3]).to_dense(0.5)
