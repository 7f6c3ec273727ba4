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


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("shape", [(5,), (5, 2), (9000,), (40_000,)], ids=str)
@pytest.mark.parametrize("more", [None, 3])
def test_rows_of_any_size_and_form_are_padded_on_either_side(side, shape, more):
    lengths = [shape[0], 0, 1, shape[0] - 1, 2, 2]
    rng = np.random.default_rng(0)
    rows = [rng.integers(1, 9, (length, *shape[1:]), np.int32) for length in lengths]
    target = more and [size + more for size in shape]

    def padded(batch):
        full = target or np.max([row.shape for row in batch], axis=0)
        step = 1 if side == "right" else -1
        gaps = ([(0, n)[::step] for n in np.subtract(full, row.shape)] for row in batch)
        return np.stack(
            [np.pad(x, gap, constant_values=-1) for x, gap in zip(batch, gaps, strict=True)]
        )

    ragged = fl.Ragged(np.concatenate(rows), np.cumsum([0, *lengths]))
    for source in (
        fl.Dataset.from_generator(lambda: iter(rows)),
        fl.Dataset.from_sequence(rows),
        fl.Dataset.from_tensor_slices(ragged),
    ):
        batches = source.padded_batch(2, target, -1, padding_side=side)
        for start, batch in zip((0, 2, 4), batches, strict=True):
            np.testing.assert_array_equal(batch, padded(rows[start : start + 2]), strict=True)


def test_values_may_name_only_some_keys_and_no_others():
    rows = fl.Dataset.from_sequence([{"ids": x, "labels": x} for x in ([1], [2, 3])])
    expected = [{"ids": [[0, 1], [2, 3]], "labels": [[-100, 1], [2, 3]]}]
    padding = {"padding_values": {"labels": -100}, "padding_side": "left"}
    assert plain(rows.padded_batch(2, **padding)) == expected
    assert plain(rows.bucket_by_sequence_length(len, [], [2], **padding)) == expected
    with pytest.raises(fl.InvalidArgumentError, match=r"'label'.*\['ids', 'labels'\]"):
        list(rows.padded_batch(2, padding_values={"label": -100}))
    with pytest.raises(fl.InvalidArgumentError, match="padding_side"):
        rows.padded_batch(2, padding_side="both")


@pytest.mark.parametrize("debug", [False, True])
def test_one_value_for_a_nest_has_to_fit_only_the_leaves_that_get_it(debug):
    ids = fl.Ragged([1, 2, 3], [0, 1, 3])
    columns = fl.Dataset.from_tensor_slices((np.ones((2, 1), np.uint8), ["a", "b"], ids))
    for rows in (columns, fl.Dataset.from_sequence(list(columns))):
        rows = rows.with_options(fl.Options(debug=debug))
        expected = [([[1], [1]], ["a", "b"], [[1, -1], [2, 3]])]
        assert plain(rows.padded_batch(2, padding_values=-1)) == expected
        with pytest.raises(fl.InvalidArgumentError, match=r"uint8 can hold for element\[0\]"):
            list(rows.padded_batch(2, ([2], [], [None]), -1))


def test_text_is_padded_with_text_of_its_own_type():
    rows = fl.Dataset.from_sequence([[b"a"], []])
    assert plain(rows.padded_batch(2, padding_values="-")) == [[[b"a"], [b"-"]]]
    with pytest.raises(fl.InvalidArgumentError, match="bytes"):
        list(rows.padded_batch(2, padding_values=0))
