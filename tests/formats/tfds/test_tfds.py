"""`TfdsDataset` against folders that the real library prepared, and what it read from them."""

import json
import pickle
import shutil

import fsspec
import numpy as np
import pytest

import feedline as fl
from feedline.formats.tfds import records
from tests.helpers import GOLDEN, outcomes, plain, run_script, saved, stream

DIGITS, KINDS = GOLDEN / "tfds" / "digits", GOLDEN / "tfds" / "kinds"
READ_BACK = json.loads((GOLDEN / "tfds" / "read_back.json").read_text())
TRAIN = READ_BACK["slices"]["train"]


def ids(dataset):
    return [int(row["id"]) for row in dataset]


@pytest.fixture
def digits(tmp_path):
    return shutil.copytree(DIGITS / "1.0.0", tmp_path / "digits" / "1.0.0")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def as_latin_1(value):
    if isinstance(value, list):
        return list(map(as_latin_1, value))
    value = value.encode() if isinstance(value, str) else value
    return value.decode("latin-1") if isinstance(value, bytes) else value


def assert_as_read(found, expected, key=""):
    if "dtype" not in expected:
        assert list(found) == sorted(expected), key
        for name in expected:
            assert_as_read(found[name], expected[name], f"{key}/{name}")
        return
    values = found.to_list() if isinstance(found, fl.Ragged) else plain(found)
    assert as_latin_1(values) == expected["values"], key
    assert isinstance(found, fl.Ragged) == (expected["shape"] is None), key
    if expected["shape"] is not None:
        assert list(np.shape(found)) == expected["shape"], key
    if expected["dtype"] != "string":
        assert found.dtype == expected["dtype"], key


@pytest.mark.parametrize("options", [{}, {"debug": True}, {"block_bytes": 1}])
def test_every_kind_of_feature_has_the_value_that_tfds_reads(options):
    rows = list(fl.TfdsDataset(KINDS).with_options(fl.Options(**options)))
    for found, expected in zip(rows, READ_BACK["kinds"], strict=True):
        assert_as_read(found, expected)
    assert {(type(row["text"]), type(row["blob"])) for row in rows} == {(str, bytes)}


def test_the_spec_is_known_and_the_decoding_is_vectorised():
    dataset = fl.TfdsDataset(KINDS)
    spec = dataset.element_spec
    assert spec["deep"] == fl.TensorSpec([2, 2, 1], np.uint16)
    assert spec["photo"] == fl.TensorSpec([None, None, 3], np.uint8)
    assert spec["objects"]["box"].shape == (None, 4)
    assert "vectorised" in dataset.explain()


@pytest.mark.parametrize("split", READ_BACK["slices"])
def test_a_slice_has_the_examples_that_tfds_selects(split):
    dataset, expected = fl.TfdsDataset(DIGITS, split), READ_BACK["slices"][split]
    assert (len(dataset), ids(dataset)) == (len(expected), expected)
    assert [dataset[i]["id"] for i in range(len(expected))[::4]] == expected[::4]


@pytest.mark.parametrize(
    "split",
    "train[5] train[:] train[] train[:101%] train[a:] train[1:2:3] all[:5] train+ train[1.5:] "
    "train[1shard:50%] train[:5".split(),
)
def test_a_malformed_slice_is_refused(split):
    with pytest.raises(fl.InvalidArgumentError, match=r"such as 'train', 'train\[:80%\]'"):
        fl.TfdsDataset(DIGITS, split)


def test_errors_name_the_splits_and_features_that_exist():
    with pytest.raises(fl.InvalidArgumentError, match=r"splits are \['train', 'test'\]"):
        fl.TfdsDataset(DIGITS, "validation")
    with pytest.raises(fl.InvalidArgumentError, match="past the split's 25 examples"):
        fl.TfdsDataset(DIGITS, "train[:26]")
    with pytest.raises(fl.InvalidArgumentError, match=r"features are \['id', 'image', 'label'\]"):
        fl.TfdsDataset(DIGITS, columns=["img"])
    with pytest.raises(fl.InvalidArgumentError, match=r"decoded are \['image'\]"):
        fl.TfdsDataset(DIGITS, skip_decoding=["id"])
    with pytest.raises(TypeError, match="Make a dataset for each"):
        fl.TfdsDataset(DIGITS, ["train", "test"])
    with pytest.raises(fl.InvalidArgumentError, match="declares no input and label"):
        fl.TfdsDataset(KINDS, as_supervised=True)


def test_supervised_pairs_batch_and_images_may_stay_encoded():
    images, labels = next(iter(fl.TfdsDataset(DIGITS, "test", as_supervised=True).batch(7)))
    assert images.tolist() == [row["image"]["values"] for row in READ_BACK["digits"]]
    assert labels.tolist() == [row["label"]["values"] for row in READ_BACK["digits"]]
    encoded = fl.TfdsDataset(DIGITS, "test", columns=["image"], skip_decoding=["image"])
    assert plain(fl.io.decode_png(row["image"]) for row in encoded) == images.tolist()


def test_classes_are_the_labels_names():
    assert pickle.loads(pickle.dumps(fl.TfdsDataset(DIGITS))).classes == ["zero", "one", "twö"]
    kinds = fl.TfdsDataset(KINDS)
    assert kinds.classes is None
    assert kinds.feature_classes == {
        "mask": ["sky", "sea"],
        "objects/kind": ["cat", "dog"],
        "outer/a/b": ["no", "yes"],
        "unnamed": ["0", "1", "2"],
    }


def test_a_folder_above_one_version_is_read_and_several_are_listed(digits):
    shutil.copytree(digits, digits.parent / "incomplete.AB12_2.0.0")
    assert ids(fl.TfdsDataset(digits.parents[1])) == TRAIN
    shutil.copytree(digits, digits.parent / "2.0.0")
    with pytest.raises(fl.InvalidArgumentError, match=r"one of them: .*1\.0\.0, .*2\.0\.0"):
        fl.TfdsDataset(digits.parent)
    with pytest.raises(fl.NotFoundError, match=r"no dataset_info\.json"):
        fl.TfdsDataset(digits / "absent")


def test_a_folder_is_read_by_its_url():
    memory = fsspec.filesystem("memory")
    memory.put(str(DIGITS), "/tfds/digits", recursive=True)
    try:
        assert ids(fl.TfdsDataset("memory://tfds/digits", "train[5:]")) == TRAIN[5:]
    finally:
        memory.rm("/tfds", recursive=True)


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"pythonClassName": "my.Graph", "jsonFeature": {}}, "'image' is a my.Graph .* columns="),
        ({"tensor": {"dtype": "bfloat16"}}, "holds bfloat16"),
        ({"audio": {"dtype": "int16", "lazyDecode": True}}, r"skip_decoding=\['image'\]"),
    ],
)
def test_an_unsupported_feature_is_named_and_can_be_left_out(digits, feature, message):
    edit(digits / "features.json", lambda x: x["featuresDict"]["features"].update(image=feature))
    with pytest.raises(fl.InvalidArgumentError, match=message):
        fl.TfdsDataset(digits)
    assert ids(fl.TfdsDataset(digits, columns=["id"])) == TRAIN


def test_other_file_formats_and_missing_files_are_refused(digits):
    (digits / "digits-train.tfrecord-00003-of-00004").unlink()
    with pytest.raises(fl.NotFoundError, match="00003-of-00004 does not exist"):
        fl.TfdsDataset(digits)
    (digits / "features.json").unlink()
    with pytest.raises(fl.InvalidArgumentError, match="save_config"):
        fl.TfdsDataset(digits)
    edit(digits / "dataset_info.json", lambda info: info.update(fileFormat="array_record"))
    with pytest.raises(fl.InvalidArgumentError, match="holds array_record"):
        fl.TfdsDataset(digits)


@pytest.mark.parametrize("kept_bytes", [0, 200])
def test_each_record_that_a_file_lacks_fails_in_its_place(digits, kept_bytes):
    shard = digits / "digits-train.tfrecord-00001-of-00004"
    shard.write_bytes(shard.read_bytes()[:kept_bytes])
    found = [
        type(x) if isinstance(x, Exception) else x["id"] for x in outcomes(fl.TfdsDataset(digits))
    ]
    lost = range(6 + bool(kept_bytes), 12)
    assert found == [fl.DataLossError if i in lost else x for i, x in enumerate(TRAIN)]
    fl.testing.assert_resumable(fl.TfdsDataset(digits, columns=["id"]))


@pytest.mark.parametrize("least_seek", [1, 1000])
def test_resuming_skipping_and_lanes_are_exact(least_seek, monkeypatch):
    monkeypatch.setattr(records, "_MIN_SEEK", least_seek)
    dataset = fl.TfdsDataset(DIGITS, "train[3:22]+test[1:]", columns=["id"])
    whole = ids(dataset)
    assert [ids(dataset.skip(n)) for n in (2, 11, 99)] == [whole[2:], whole[11:], []]
    fl.testing.assert_resumable(dataset.shuffle(4, seed=0).batch(3))
    fl.testing.assert_resumable(dataset.repeat(2).lanes(3).batch(7))
    ranks = [ids(dataset.lanes(4).for_rank(rank, 4, remainder="uneven")) for rank in range(4)]
    assert ranks == [whole[:7], whole[7:13], whole[13:19], whole[19:]]
    with pytest.warns(fl.DataWarning, match="dropped the last 1"):
        assert [len(ids(dataset.lanes(4).for_rank(rank, 4))) for rank in range(4)] == [6] * 4
    assert sorted(ids(dataset.lanes(40))) == sorted(whole)
    assert sorted(ids(dataset.global_shuffle(0).lanes(3))) == sorted(whole)


def test_a_state_is_refused_by_another_slice():
    iterator = iter(fl.TfdsDataset(DIGITS, "train[:10]"))
    next(iterator)
    with pytest.raises(fl.CheckpointError):
        iter(fl.TfdsDataset(DIGITS, "train[1:11]")).load_state_dict(saved(iterator))


def test_a_cache_follows_the_slice_the_features_and_the_files(digits, tmp_path, recwarn):
    def cached(split, **options):
        return fl.TfdsDataset(digits, split, **options).cache(tmp_path / "cache")

    assert stream(cached("train[:6]")) == stream(cached("train[:6]"))
    assert len(list((tmp_path / "cache").iterdir())) == 1
    assert ids(cached("train[6:12]")) == TRAIN[6:12]
    assert list(next(iter(cached("train[:6]", columns=["id"])))) == ["id"]
    shards = sorted(digits.glob("*train*"))
    shutil.copy(shards[1], shards[0])
    assert ids(cached("train[:6]")) == TRAIN[6:12]


def test_neither_tfds_nor_tensorflow_is_imported():
    script = f"""
        import sys, feedline as fl
        digits = fl.TfdsDataset({str(DIGITS)!r})
        print(len(digits), [name for name in sys.modules if name.startswith("tensorflow")])
    """
    assert run_script(script, text=True).communicate()[0] == "25 []\n"
