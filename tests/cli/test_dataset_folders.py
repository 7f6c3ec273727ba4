"""The commands on TFDS's folders and on trees of classes."""

import json

import pyarrow.parquet
import pytest

import feedline as fl
from tests.cli.test_commands import fails, run, succeeds
from tests.files.test_class_folders import tree
from tests.helpers import GOLDEN, plain

DIGITS, KINDS = GOLDEN / "tfds" / "digits", GOLDEN / "tfds" / "kinds"


def test_a_tfds_folder_is_decoded_and_its_training_split_is_the_default():
    assert succeeds("peek", DIGITS, "--split", "test", "-n", 0).splitlines() == [
        "tfds, 1 folder",
        "  id     int64",
        "  image  uint8[4, 4, 1]",
        "  label  int64",
    ]
    counted = run("count", DIGITS / "1.0.0")
    assert (counted.stdout, counted.stderr) == (
        "25\n",
        "Reading 'train'. --split chooses among train, test.\n",
    )
    assert succeeds("count", DIGITS, "--split", "train[:80%]+test") == "27\n"
    assert succeeds("verify", KINDS) == "OK: 4 records in 1 folder.\n"
    assert len(succeeds("peek", KINDS).splitlines()) > 40
    assert fails("count", DIGITS, "--skip", 1) == ["Error: --skip is not for tfds files."]


def test_a_tfds_folder_is_converted_with_its_images_as_files(tmp_path):
    succeeds("convert", KINDS, tmp_path / "out.parquet")
    expected = fl.TfdsDataset(KINDS, skip_decoding="photo jpeg deep depth mask video".split())
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == plain(expected)
    succeeds("convert", DIGITS, tmp_path / "out.csv", "--split", "test", "--columns", "id,label")
    assert plain(fl.CsvDataset(tmp_path / "out.csv")) == plain(
        fl.TfdsDataset(DIGITS, "test", columns=["id", "label"])
    )


def test_a_tree_of_classes_gives_paths_labels_and_names(tmp_path):
    root = tree(tmp_path / "pets", "cat/1.jpg cat/1.json dog/2.txt labels.csv")
    assert succeeds("count", root) == "3\n"
    assert succeeds("peek", root).splitlines()[0] == "classes, 1 folder"
    succeeds("convert", root, tmp_path / "out.jsonl")
    last = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert last == {"path": str(root / "dog" / "2.txt"), "label": 1, "class": "dog"}


@pytest.mark.parametrize("third", ["a/LICENSE", "a/notes.csv", "a/part-1.jpg", "age=3/1.png"])
def test_folders_that_hold_mostly_images_are_classes(tmp_path, third):
    root = tree(tmp_path, f"a/1.jpg b/2.JPG {third}")
    assert succeeds("peek", root).splitlines()[0] == "classes, 1 folder"


def test_a_shard_that_a_split_lacks_is_an_error():
    assert "past the split's 4 shards" in fails("count", DIGITS, "--split", "train[4shard]")[0]


@pytest.mark.parametrize("name", ["2024/a.jsonl", "2024/a.json", "day=1/a.txt", "2024/part-00000"])
def test_folders_of_record_files_are_no_classes(tmp_path, name):
    (tree(tmp_path / "logs", name) / name).write_text('{"a": 1}\n{"a": 2}\n')
    assert succeeds("count", tmp_path / "logs") == "2\n"
    assert succeeds("count", tmp_path / "logs", "--format", "classes") == "1\n"
