"""The commands on folders that `save_to_disk` wrote."""

import sys

import pyarrow.parquet
import pytest

from tests.cli.test_commands import fails, run, succeeds

datasets = pytest.importorskip("datasets")


@pytest.fixture
def splits(tmp_path):
    rows = {"id": [0, 1, None, 3], "grid": [[[i, 1]] for i in range(4)], "text": list("abcd")}
    whole = datasets.Dataset.from_dict(rows).cast_column("grid", datasets.Array2D((1, 2), "int8"))
    splits = datasets.DatasetDict(test=whole.select([0]), train=whole.select([3, 2, 1]))
    splits.with_format("numpy").save_to_disk(tmp_path / "saved")
    return splits


def test_a_saved_split_or_dict_of_splits_is_read(splits, tmp_path):
    assert run("count", tmp_path / "saved").stdout == "3\n"
    assert succeeds("count", tmp_path / "saved", "--split", "test") == "1\n"
    assert succeeds("verify", tmp_path / "saved" / "train") == "OK: 3 records in 1 folder.\n"
    assert succeeds("peek", tmp_path / "saved" / "test").splitlines() == [
        "huggingface, 1 folder",
        "  id    int64",
        "  grid  int8[1, 2]",
        "  text  str",
        "{'id': 0, 'grid': [[0, 1]], 'text': 'a'}",
    ]
    assert "{'id': None, 'grid': [[2, 1]]," in succeeds("peek", tmp_path / "saved" / "train")
    assert "no split 'dev', but ['test'," in fails("count", tmp_path / "saved", "--split", "dev")[0]


def test_a_saved_split_is_converted_with_its_nulls(splits, tmp_path):
    succeeds("convert", tmp_path / "saved" / "train", tmp_path / "out.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == list(splits["train"])
    succeeds("convert", tmp_path / "saved" / "train", tmp_path / "out.csv", "--columns", "text,id")
    assert (tmp_path / "out.csv").read_text() == "text,id\nd,3\nc,\nb,1\n"
    succeeds("convert", tmp_path / "saved" / "test", tmp_path / "out.psv", "--columns", "text,id")
    assert (tmp_path / "out.psv").read_text() == "text|id\na|0\n"


def test_a_missing_library_is_one_line_with_the_install_command(splits, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    (line,) = fails("count", tmp_path / "saved")
    assert 'pip install "feedline[datasets]"' in line


def test_a_split_that_was_saved_empty_is_one_line(splits, tmp_path):
    splits["test"].select([]).save_to_disk(tmp_path / "empty")
    assert "has no rows" in fails("count", tmp_path / "empty")[0]
