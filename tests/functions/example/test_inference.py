import numpy as np
import pytest

import feedline as fl
from feedline.io import FixedLenFeature, VarLenFeature, infer_features
from tests.wire import example, floats, frames, integers, strings


def test_only_what_every_record_has_alike_is_fixed(write):
    common = {"one": integers(1), "two": strings(b"a", b"b")}
    first = write(frames([example(**common, some=floats(1), early=integers(1))]), "a")
    second = write(frames([example(**common, some=floats(1, 2), late=strings(b""))]), "b")
    assert infer_features([first, second]) == {
        "early": VarLenFeature(np.int64),
        "late": VarLenFeature(bytes),
        "one": FixedLenFeature([], np.int64),
        "some": VarLenFeature(np.float32),
        "two": FixedLenFeature([2], bytes),
    }


def test_thousands_of_keys_are_all_found(write):
    record = fl.io.serialize_example({f"k{i}": i for i in range(5000)})
    with fl.io.TFRecordWriter(path := write("")) as writer:
        writer.write(record)
    assert len(infer_features(path)) == 5000


@pytest.mark.parametrize(
    ("records", "message"),
    [([example(x=integers(1)), example(x=floats(1))], "holds both"), ([b"text"], "not a serial")],
)
def test_records_that_no_features_describe_are_refused(records, message, write):
    with pytest.raises(fl.InvalidArgumentError, match=f"data.csv: .*{message}"):
        infer_features(write(frames(records)))


def test_public_records_from_the_jvm(public_data):
    pattern = public_data / "tfrecord" / "spotify-tensorflow" / "tf-records-iris" / "*" / "part-*"
    features = infer_features(pattern)
    parsed = fl.TFRecordDataset(pattern).map(lambda x: fl.io.parse_single_example(x, features))
    batch = parsed.batch(200).get_single_element()
    assert batch["sepal_length"].shape == (150,)
    assert [value.values.sum() for key, value in batch.items() if "class" in key] == [50, 50, 50]
