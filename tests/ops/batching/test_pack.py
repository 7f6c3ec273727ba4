import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, full_message, outcomes, plain


def test_concat_cuts_sequences_and_positions_start_again_in_each_row():
    rows = plain(fl.Dataset.from_sequence([[1, 2], [], [3, 4, 5], [6]]).pack(4, "concat"))
    assert rows == [
        {"tokens": [1, 2, 3, 4], "segment_ids": [1, 1, 2, 2], "positions": [0, 1, 0, 1]},
        {"tokens": [5, 6, 0, 0], "segment_ids": [1, 2, 0, 0], "positions": [0, 0, 0, 0]},
    ]


def test_a_dict_keeps_its_keys_and_dtypes():
    sequence = {"ids": np.int16([1, 2]), "words": ["a", "b"], "pairs": np.ones((2, 2), bool)}
    packed = fl.Dataset.from_tensors(sequence).pack(3)
    row = packed.get_single_element()
    assert row["words"].tolist() == ["a", "b", ""]
    assert {
        k: fl.TensorSpec(v.shape, str if k == "words" else v.dtype) for k, v in row.items()
    } == (packed.element_spec)


@pytest.mark.parametrize(
    ("odd", "message"),
    [([1] * 5, "strategy='concat'"), (1, "an axis"), ([0.5], "like the first"), ([[1]], "like")],
)
def test_a_sequence_that_cannot_be_packed_fails_alone(odd, message):
    def build():
        return fl.Dataset.from_sequence([[1, 2], odd, [3, 4, 5], odd]).pack(4, open_rows=1)

    error, first, _, second = outcomes(build())
    assert message in str(error)
    assert "on element 1" in full_message(error)
    assert plain((first["tokens"], second["tokens"])) == ([1, 2, 0, 0], [3, 4, 5, 0])
    assert_resumes(build)


def test_first_fit_loses_no_token_and_wastes_little():
    lengths = np.random.default_rng(0).integers(1, 200, 5000)
    rows = fl.Ragged(np.arange(1, lengths.sum() + 1), np.cumsum([0, *lengths]))
    tokens = (
        fl.Dataset.from_tensor_slices(rows).pack(512).batch(5000).get_single_element()["tokens"]
    )
    assert np.array_equal(np.sort(tokens[tokens > 0]), rows.values)
    assert np.mean(tokens > 0) > 0.97


@pytest.mark.parametrize("strategy", ["first_fit", "concat"])
def test_padding_values_apply_to_the_sequences_alone(strategy):
    rows = fl.Dataset.from_sequence([{"ids": [1], "labels": [2]}])
    assert plain(rows.pack(2, strategy, padding_values={"labels": -100})) == [
        {"ids": [1, 0], "labels": [2, -100], "segment_ids": [1, 0], "positions": [0, 0]}
    ]
    tokens = fl.Dataset.from_tensors(np.uint8([1]))
    for value in (7, {"tokens": 7}):
        assert plain(tokens.pack(2, strategy, padding_values=value))[0]["tokens"] == [1, 7]
    with pytest.raises(fl.InvalidArgumentError, match="uint8"):
        list(tokens.pack(1, strategy, padding_values=-1))
