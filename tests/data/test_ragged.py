import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.helpers import plain, stream
from tests.tracing.oracle import define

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


DEEP = fl.Ragged(fl.Ragged(np.arange(14).reshape(7, 2), [0, 2, 2, 3, 7]), [0, 3, 3, 4])
BOUNDS = st.none() | st.integers(-5, 5)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, -1, -3]))


def sliced(rows, keys):
    return [sliced(row, keys[1:]) for row in rows[keys[0]]] if keys else rows


@given(st.lists(SLICES, min_size=1, max_size=4))
def test_slices_on_any_axis_are_those_of_lists(keys):
    assert DEEP[tuple(keys)].to_list() == sliced(DEEP.to_list(), keys)


def test_other_indices_are_numpys():
    rows = fl.Ragged([1, 2, 3], [0, 1, 1, 3])
    assert (rows[2, -1], DEEP[0, 2, 0, 1]) == (3, 5)
    assert rows[[2, 0]].to_list() == [[2, 3], [1]]
    assert rows[rows.row_lengths() > 0, :1].to_list() == [[1], [2]]
    assert rows[..., None].to_list() == [[[1]], [], [[2], [3]]]
    assert rows[:, None].to_list() == [[[1]], [[]], [[2, 3]]]
    assert rows[None].to_list() == [rows.to_list()]
    assert DEEP[..., 1].to_list() == [[[1, 3], [], [5]], [], [[7, 9, 11, 13]]]
    with pytest.raises(fl.InvalidArgumentError, match="slice on a ragged axis"):
        rows[:, 0]
    with pytest.raises(IndexError):
        rows[:, :, :]


def test_arithmetic_broadcasts():
    rows = fl.Ragged(np.int8([1, 2, 3]), [0, 1, 1, 3])
    assert (10 - rows * rows).to_list() == [[9], [], [6, 1]]
    assert (rows + 1).dtype == np.int8
    assert (np.array([[10], [20], [30]]) + rows).to_list() == [[11], [], [32, 33]]
    assert ((rows > 1) & (rows != 3)).to_list() == [[False], [], [True, False]]
    assert np.maximum(-rows, -2).astype(str).to_list() == [["-1"], [], ["-2", "-2"]]
    assert [part.to_list() for part in divmod(rows, 2)] == [[[0], [], [1, 1]], [[1], [], [0, 1]]]
    assert (DEEP * [0, 1])[0].to_list() == [[[0, 1], [0, 3]], [], [[0, 5]]]
    rows += 1
    assert rows.to_list() == [[2], [], [3, 4]]
    for other in (np.arange(3), fl.Ragged([1, 2, 3], [0, 2, 2, 3]), DEEP):
        with pytest.raises(fl.InvalidArgumentError, match="broadcasts"):
            rows + other
    with pytest.raises(fl.InvalidArgumentError, match="truth value"):
        bool(rows == rows)


def test_to_dense_cuts_and_pads_to_a_shape():
    rows = fl.Ragged([1, 2, 3], [0, 1, 3])
    assert rows.to_dense(-1, shape=[3, 1]).tolist() == [[1], [2], [-1]]
    assert rows.to_dense(shape=[1, None]).tolist() == [[1, 0]]
    assert fl.Ragged([b"a"], [0, 0, 1]).to_dense(shape=[1, 2]).tolist() == [[b"", b""]]
    assert DEEP.to_dense(shape=[None, 1, 5, 1]).shape == (3, 1, 5, 1)
    with pytest.raises(fl.InvalidArgumentError, match="each of 2 axes"):
        rows.to_dense(shape=[2])


@pytest.mark.parametrize(
    "call",
    ["x[:, :1] * 2", "x[::-1].astype(np.float32)", "x.to_dense(shape=[2, 3])", "x == 2", "x[0, 0]"],
)
def test_a_map_does_the_same_to_ragged_batches(call):
    batches = fl.Dataset.from_tensor_slices(fl.Ragged([1, 2, 3, 4], [0, 1, 3, 4, 4])).batch(2)
    function = define("x", call)
    assert stream(batches.map(function)) == stream(map(function, batches))
