"""TensorFlow reads what feedline writes, and both read the same from what others wrote."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.functions.example.test_parsing import damaged_records
from tests.helpers import plain
from tests.wire import example, feature_lists, floats, integers, strings

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def translated(tf, features):
    def translate(feature):
        dtype = tf.string if feature.dtype is bytes else tf.as_dtype(feature.dtype)
        fields = dict(vars(feature), dtype=dtype)
        if isinstance(feature, fl.io.RaggedFeature):
            kinds = tf.io.RaggedFeature
            fields["partitions"] = [
                getattr(kinds, type(x).__name__)(*vars(x).values()) for x in feature.partitions
            ]
        return getattr(tf.io, type(feature).__name__)(**fields)

    return {name: translate(feature) for name, feature in features.items()}


def as_lists(tf, value):
    if isinstance(value, dict):
        return {key: as_lists(tf, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(as_lists(tf, item) for item in value)
    if isinstance(value, tf.SparseTensor):
        value = value.values if len(value.shape) == 1 else tf.RaggedTensor.from_sparse(value)
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.array(value).tolist()


def assert_agree(tf, ours, theirs):
    """The same values, or an error from both."""
    try:
        expected = as_lists(tf, theirs())
    except tf.errors.InvalidArgumentError:
        with pytest.raises(fl.InvalidArgumentError):
            ours()
    else:
        assert plain(ours()) == expected


lists = {
    np.int64: st.builds(
        lambda values, packed: integers(*values, packed=packed),
        st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=4),
        st.booleans(),
    ),
    np.float32: st.builds(
        lambda values, packed: floats(*values, packed=packed),
        st.lists(
            st.floats(width=32, allow_nan=False, allow_subnormal=False), min_size=1, max_size=4
        ),
        st.booleans(),
    ),
    bytes: st.lists(st.sampled_from([b"", b"a", b"\xff" * 200]), max_size=4).map(
        lambda x: strings(*x)
    ),
}
shapes = st.sampled_from([[], [1], [2], [2, 2]])


def declarations(dtype):
    default = st.sampled_from([None, b"d" if dtype is bytes else 7])
    return st.one_of(
        st.builds(fl.io.FixedLenFeature, shapes, st.just(dtype)),
        st.builds(fl.io.FixedLenFeature, st.just([]), st.just(dtype), default),
        st.builds(fl.io.FixedLenSequenceFeature, shapes, st.just(dtype), st.just(True), default),
        st.just(fl.io.VarLenFeature(dtype)),
        st.just(fl.io.RaggedFeature(dtype)),
    )


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_reads_the_others_files(tf, compression, tmp_path):
    records = [np.random.default_rng(size).bytes(size) for size in (0, 1, 8, 9, 300_000, 17)]
    for name, module in (("ours", fl.io), ("theirs", tf.io)):
        with module.TFRecordWriter(str(tmp_path / name), compression) as writer:
            for record in records:
                writer.write(record)
    assert plain(fl.TFRecordDataset(tmp_path / "theirs")) == records
    theirs = tf.data.TFRecordDataset(str(tmp_path / "ours"), compression)
    assert list(theirs.as_numpy_iterator()) == records


def test_tensorflow_parses_what_we_serialize(tf):
    row = {"n": [-1, 2**40], "x": np.float32([0.1]), "s": ["é", ""], "none": []}
    features = {
        "n": fl.io.FixedLenFeature([2], np.int64),
        "x": fl.io.FixedLenFeature([1], np.float32),
        "s": fl.io.VarLenFeature(bytes),
        "none": fl.io.VarLenFeature(np.int64),
    }
    parsed = tf.io.parse_single_example(fl.io.serialize_example(row), translated(tf, features))
    assert as_lists(tf, parsed) == plain(row) | {"s": ["é".encode(), b""]}


@given(st.data(), st.sampled_from(list(lists)))
def test_examples_parse_as_in_tensorflow(tf, data, dtype):
    features = {"a": data.draw(declarations(dtype))}
    value = lists[dtype] | lists[dtype] | st.just(b"")
    record = st.just(b"") | value.map(lambda x: example(other=integers(1), a=x))
    records, theirs = data.draw(st.lists(record, min_size=1, max_size=3)), translated(tf, features)
    assert_agree(
        tf,
        lambda: fl.io.parse_single_example(records[0], features),
        lambda: tf.io.parse_single_example(records[0], theirs),
    )
    assert_agree(
        tf,
        lambda: fl.io.parse_example(records, features),
        lambda: tf.io.parse_example(records, theirs),
    )


@given(st.data(), st.sampled_from(list(lists)), shapes, st.booleans())
def test_feature_lists_parse_as_in_tensorflow(tf, data, dtype, shape, allow_missing):
    fixed = fl.io.FixedLenSequenceFeature(shape, dtype, allow_missing)
    kinds = [fixed, fl.io.VarLenFeature(dtype), fl.io.RaggedFeature(dtype)]
    features = {"a": data.draw(st.sampled_from(kinds))}
    steps = data.draw(st.none() | st.lists(lists[dtype], max_size=3))
    record = example(n=integers(1)) + (b"" if steps is None else feature_lists(a=steps))
    assert_agree(
        tf,
        lambda: fl.io.parse_single_sequence_example(record, None, features),
        lambda: tf.io.parse_single_sequence_example(record, None, translated(tf, features)),
    )


def test_partitions_nest_as_in_tensorflow(tf):
    kinds = fl.io.RaggedFeature
    record = example(v=integers(*range(12)), a=integers(1, 0, 1), b=integers(0, 1, 4, 4, 6))
    outer = [kinds.RowLengths("a"), kinds.UniformRowLength(2), kinds.RowSplits("b")]
    features = {"x": kinds(np.int64, "v", [*outer, kinds.UniformRowLength(2)])}
    for name, records in (("parse_single_example", record), ("parse_example", [record, record])):
        theirs = getattr(tf.io, name)(records, translated(tf, features))
        assert plain(getattr(fl.io, name)(records, features)) == as_lists(tf, theirs)


@given(damaged_records())
def test_whatever_protobuf_accepts_has_its_values(tf, record):
    from google.protobuf.message import DecodeError

    try:
        message = tf.train.SequenceExample.FromString(record)
    except DecodeError:
        return
    feature = message.context.feature.get("ids")
    if feature is not None and feature.WhichOneof("kind") == "int64_list":
        parsed = fl.io.parse_single_example(record, {"ids": fl.io.VarLenFeature(np.int64)})
        assert parsed["ids"].tolist() == feature.int64_list.value


def test_public_files_have_the_same_values(tf, public_data):
    paths = sorted((public_data / "tfrecord").rglob("*.tfrecord*"))
    for path in paths:
        features = fl.io.infer_features(path), fl.io.infer_sequence_features(path)
        parse = functools.partial(fl.io.parse_single_sequence_example, context_features=features[0])
        ours = fl.TFRecordDataset(path).map(functools.partial(parse, sequence_features=features[1]))
        declared = [translated(tf, part) for part in features]
        records = tf.data.TFRecordDataset(str(path))
        theirs = [tf.io.parse_single_sequence_example(record, *declared) for record in records]
        assert tuple(plain(ours)) == as_lists(tf, theirs)
    assert len(paths) == 12


@given(
    st.lists(
        st.sampled_from(["1", "-2", " 3 ", "", "1.5", '"4"', "x", "1e3"]), min_size=2, max_size=4
    )
)
def test_decode_csv_agrees(tf, cells):
    line, defaults = ",".join(cells), [[7], [0.5], np.zeros(0, np.float32)]
    assert_agree(
        tf, lambda: fl.io.decode_csv(line, defaults), lambda: tf.io.decode_csv(line, defaults)
    )


@given(
    st.binary(min_size=1, max_size=9),
    st.sampled_from([np.uint8, np.int16, np.int32]),
    st.booleans(),
)
def test_decode_raw_agrees(tf, raw, dtype, little):
    for length in (None, 4):
        arguments = raw, dtype, little, length
        ours, theirs = (functools.partial(x.io.decode_raw, *arguments) for x in (fl, tf))
        assert_agree(tf, ours, theirs)
