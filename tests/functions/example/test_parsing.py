import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
    parse_example,
    parse_single_example,
    parse_single_sequence_example,
)
from tests.helpers import exact, full_message, outcomes, plain, stream
from tests.wire import entry, example, feature_lists, field, floats, frames, integers, strings

FEATURES = {
    "word": FixedLenFeature([], str, "none"),
    "grid": FixedLenFeature([2, 1], np.float32, [0.5, 1.5]),
    "ids": VarLenFeature(np.int64),
    "pairs": FixedLenSequenceFeature([2], bytes, allow_missing=True),
    "rows": RaggedFeature(np.int64, "ids", [RaggedFeature.RowLengths("lengths")]),
}
LISTS = {
    "xy": FixedLenSequenceFeature([2], np.float32, allow_missing=True),
    "words": VarLenFeature(str),
}
RECORDS = [
    example(
        word=strings("é".encode()),
        grid=floats(1, 2),
        ids=integers(-1, 2**63 - 1, 300),
        lengths=integers(1, 0, 2),
        pairs=strings(b"a", b"\0"),
    )
    + feature_lists(xy=[floats(1, 2), floats(3, 4)], words=[strings(b"a", b"b"), strings(), b""]),
    b"",
]
UNKNOWN = (
    b"\x20\x05" + b"\x29" + bytes(8) + b"\x35" + bytes(4) + field(999, b"x") + b"\x3b\x08\x01\x3c"
)


def both_ways(records, parse):
    """What a function gives for each record, the same on blocks as one at a time."""
    source = fl.Dataset.from_tensor_slices(list(records) * 5)
    results = list(outcomes(source.map(parse, vectorize=True)))
    assert list(map(exact, results)) == stream(source.map(parse, vectorize=False))
    return results[: len(records)]


def test_each_kind_of_feature_with_its_keys_sorted():
    full, empty = both_ways(RECORDS, lambda record: parse_single_example(record, FEATURES))
    assert exact(full) == exact(
        {
            "grid": np.array([[1], [2]], np.float32),
            "ids": np.array([-1, 2**63 - 1, 300]),
            "pairs": np.array([[b"a", b"\0"]], object),
            "rows": fl.Ragged([-1, 2**63 - 1, 300], np.array([0, 1, 1, 3], np.int32)),
            "word": "é",
        }
    )
    assert plain(empty) == {
        "grid": [[0.5], [1.5]],
        "ids": [],
        "pairs": [],
        "rows": [],
        "word": "none",
    }


def test_the_spec_marks_what_varies_and_batches_are_ragged():
    parsed = fl.Dataset.from_tensor_slices(RECORDS).map(lambda x: parse_single_example(x, FEATURES))
    assert parsed.element_spec == {
        "grid": fl.TensorSpec([2, 1], np.float32),
        "ids": fl.TensorSpec([None], np.int64, ragged_rank=0),
        "pairs": fl.TensorSpec([None, 2], bytes),
        "rows": fl.TensorSpec([None, None], np.int64, ragged_rank=1),
        "word": fl.TensorSpec([], str),
    }
    (ids,) = parsed.map(lambda row: row["ids"]).batch(2)
    assert ids.to_list() == [[-1, 2**63 - 1, 300], []]
    (pairs,) = parsed.map(lambda row: row["pairs"]).padded_batch(2)
    assert pairs.tolist() == [[[b"a", b"\0"]], [[b"", b""]]]


def test_features_may_be_declared_within_the_function():
    def parse(record):
        features = {"grid": fl.io.FixedLenFeature([2], np.float32, default_value=[0, 0])}
        return fl.io.parse_single_example(record, features)["grid"] * 2

    assert plain(both_ways(RECORDS, parse)) == [[2, 4], [0, 0]]


def test_a_batch_of_records_is_parsed_at_once():
    batch = parse_example(RECORDS, FEATURES)
    assert plain(batch["pairs"]) == [[[b"a", b"\0"]], [[b"", b""]]]
    assert (batch["rows"].shape, batch["grid"].shape) == ((2, None, None), (2, 2, 1))
    assert parse_example(np.array([], object), FEATURES)["grid"].shape == (0, 2, 1)

    features = {key: feature for key, feature in FEATURES.items() if key != "pairs"}
    records = fl.Dataset.from_tensor_slices(RECORDS * 20)
    late = records.batch(3).map(lambda x: parse_example(x, features), vectorize=True)
    early = records.map(lambda x: parse_single_example(x, features)).batch(3)
    assert (stream(late), late.element_spec) == (stream(early), early.element_spec)


@pytest.mark.parametrize(
    "record",
    [
        example(n=integers(1, -2, packed=False), x=floats(0.5, 2, packed=False)),
        example(x=floats(0.5) + floats(2, packed=False), n=integers(1) + integers(-2)),
        example(n=integers(9), x=floats(0.5, 2)) + example(n=integers(1, -2)),
        example(n=floats(3) + integers(1, -2), x=floats(7) + strings(b"a") + floats(0.5, 2)),
        field(1, field(1, field(2, integers(1, -2)), field(1, b"n")), entry("x", floats(0.5, 2))),
        UNKNOWN
        + field(1, UNKNOWN, entry("n", UNKNOWN + integers(1, -2)), entry("x", floats(0.5, 2))),
        example(n=field(3, UNKNOWN, b"\x08\x81\x00", integers(-2)[2:]), x=floats(0.5, 2), y=b""),
    ],
    ids=["unpacked", "merged", "repeated", "replaced", "reordered", "unknown", "overlong"],
)
def test_all_that_the_wire_format_allows_is_read(record):
    features = {"n": FixedLenFeature([2], np.int64), "x": VarLenFeature(np.float32)}
    assert plain(parse_single_example(record, features)) == {"n": [1, -2], "x": [0.5, 2]}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (example(), "lacks the feature 'n'"),
        (example(n=strings(b"a", b"b")), "to have 1 value"),
        (example(n=integers(1)), "to hold str, but it holds int64"),
        (example(n=strings(b"\xff")), "Declare it as bytes"),
        (example(n=strings(b"a"))[:-1], "not a serialized tf.Example"),
    ],
)
def test_a_record_that_does_not_fit_fails_alone_and_is_named(record, message, write):
    good = example(n=strings(b"a"))
    records = fl.TFRecordDataset(path := write(frames([good] * 20 + [record, good])))
    parsed = records.map(lambda x: parse_single_example(x, {"n": FixedLenFeature([], str)}))
    error = (results := list(outcomes(parsed))).pop(20)
    assert results == [{"n": "a"}] * 21
    assert isinstance(error, fl.InvalidArgumentError)
    assert message in str(error)
    assert f"{path}, record 20" in full_message(error)


@pytest.mark.parametrize(
    ("partition", "good", "bad"),
    [
        (RaggedFeature.RowLengths("p"), [0, 3, 0, 1], [5, -1]),
        (RaggedFeature.RowSplits("p"), [0, 0, 3, 3, 4], [1, 4]),
        (RaggedFeature.RowStarts("p"), [0, 0, 3, 3], [1, 3]),
        (RaggedFeature.RowLimits("p"), [0, 3, 3, 4], [3, 2, 4]),
        (RaggedFeature.ValueRowIds("p"), [1, 1, 1, 3], [1, 0, 2, 2**40]),
    ],
)
def test_partitions_cut_values_into_rows_and_are_checked(partition, good, bad):
    features = {"v": RaggedFeature(np.int64, None, [partition, RaggedFeature.UniformRowLength(1)])}
    records = [example(v=integers(1, 2, 3, 4), p=integers(*given)) for given in (good, bad)]
    rows, error, empty = both_ways(
        [*records, b""], lambda x: parse_single_example(x, features)["v"]
    )
    assert (rows.to_list(), empty.to_list()) == ([[], [[1], [2], [3]], [], [[4]]], [])
    assert "does not fit" in str(error)


def test_a_sequence_example_has_a_context_and_lists_of_steps():
    full, empty = both_ways(
        RECORDS, lambda x: parse_single_sequence_example(x, {"word": FEATURES["word"]}, LISTS)
    )
    assert plain(full) == ({"word": "é"}, {"words": [["a", "b"], [], []], "xy": [[1, 2], [3, 4]]})
    assert (empty[1]["xy"].shape, empty[1]["words"].shape) == ((0, 2), (0, None))
    with pytest.raises(ValueError, match="allow_missing=True"):
        parse_single_sequence_example(b"", None, {"xy": FixedLenSequenceFeature([], np.int64)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FixedLenFeature([], np.int32), "int64, float32, bytes or str"),
        (lambda: FixedLenFeature([3], np.int64, [1, 2]), "default of shape"),
        (lambda: FixedLenFeature([], np.int64, "a"), "default of int64"),
        (lambda: parse_single_example(b"", {}), "some features"),
        (lambda: parse_single_example(b"", {"a": np.int64}), "feature of fl.io"),
        (lambda: parse_single_example(RECORDS, FEATURES), "one record"),
        (lambda: parse_single_example(1, FEATURES), "expected bytes"),
    ],
)
def test_wrong_arguments_are_explained(call, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        call()


@st.composite
def damaged_records(draw):
    record = bytearray(RECORDS[0] + UNKNOWN)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(record)))
        record[start : start + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(record[: draw(st.none() | st.integers(0, len(record)))])


@given(st.lists(damaged_records() | st.binary(max_size=30), min_size=1, max_size=3))
def test_any_bytes_give_features_or_our_error(records):
    results = both_ways(records, lambda x: parse_single_sequence_example(x, FEATURES, LISTS))
    assert all(isinstance(result, tuple | fl.InvalidArgumentError) for result in results)


def test_make_batched_features_dataset_shuffles_for_ever_in_full_batches(write):
    paths = [write(frames([example(n=integers(i), y=floats(i))] * 2), f"{i}") for i in range(3)]
    features = {"n": FixedLenFeature([], np.int64), "y": FixedLenFeature([], np.float32)}
    endless = fl.make_batched_features_dataset(paths, 4, features, label_key="y", shuffle_seed=0)
    assert "opaque" not in endless.explain()
    batches = plain(endless.take(3))
    assert sorted(n for x, y in batches for n in x["n"] if x == {"n": y}) == sorted([0, 1, 2] * 4)
    once = fl.make_batched_features_dataset(paths, 4, features, num_epochs=1, shuffle=False)
    assert [batch["n"].tolist() for batch in once] == [[0, 0, 1, 1], [2, 2]]


def test_public_sequence_examples(public_data):
    path = public_data / "tfrecord" / "pytorch-data" / "sequence_example.tfrecord"
    features = fl.io.infer_features(path), fl.io.infer_sequence_features(path)
    parsed = fl.TFRecordDataset(path).map(lambda x: parse_single_sequence_example(x, *features))
    assert parsed.count() == 4
    for i, (context, lists) in enumerate(plain(parsed)):
        numbers = list(range(10 * i, 10 * i + 10))
        expected = {"x_byte": b"test str", "x_float": numbers, "x_int": [10 * n for n in numbers]}
        assert context == expected
        assert lists == {f"{key}_seq": [value] * (2 * i + 3) for key, value in expected.items()}
