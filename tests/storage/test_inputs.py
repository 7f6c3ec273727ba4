import contextlib
import os
import pickle
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import plain


def read_by_python(folder, mode="r"):
    with open(os.path.join(folder, "a.txt"), mode) as file:
        file.seek(0)
        return file.read()


def read_unseen(name):
    return subprocess.run(["cat", name], capture_output=True, text=True).stdout


def read_on_a_thread(folder):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(read_by_python, folder).result()


def folder_of(path):
    return Dataset.from_tensors(str(path.parent))


READERS = {
    "reader": lambda path: fl.TextLineDataset(path),
    "inner": lambda path: Dataset.from_tensors(f"{path.parent}/*").flat_map(fl.TextLineDataset),
    "read_file": lambda path: Dataset.list_files(path).map(lambda x: fl.io.read_file(x).decode()),
    "open": lambda path: folder_of(path).map(read_by_python).prefetch(),
    "open to append": lambda path: folder_of(path).map(lambda x: read_by_python(x, "a+")),
    "named": lambda path: Dataset.from_generator(lambda: [read_unseen(path)]),
    "own thread": lambda path: folder_of(path).map(read_on_a_thread),
    "process": lambda path: folder_of(path).map(
        lambda x: Path(x, "a.txt").read_text(), num_parallel_calls=1, executor="process"
    ),
    "inner cache": lambda path: folder_of(path).map(read_by_python).cache(f"{path.parent}-cache"),
}


def assert_follows(build, write, versions, folder):
    """Each version is stored once. All have one size and one time, as after `cp -p`."""
    generations = []
    for version in versions:
        os.utime(write(version), (1, 1))
        for _ in range(2):
            assert plain(build().snapshot(folder)) == [version]
            generations += folder.glob("*/data-*")
    assert generations[0] == generations[1] != generations[2] == generations[3]


def writer(path):
    path.parent.mkdir(exist_ok=True)
    return lambda text: path.write_text(text) and path


@pytest.mark.parametrize("name", READERS)
def test_a_changed_file_is_noticed_however_it_is_read(name, tmp_path):
    path = tmp_path / "data" / "a.txt"
    assert_follows(lambda: READERS[name](path), writer(path), ["old", "new"], tmp_path / "kept")


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="it needs /dev/shm")
def test_a_changed_file_is_noticed_in_shared_memory(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder, "a.txt")
        assert_follows(lambda: READERS["open"](path), writer(path), ["old", "new"], tmp_path)


def test_a_changed_file_is_noticed_where_a_library_opens_it_in_c(tmp_path):
    def write(value):
        pandas.DataFrame({"a": [value]}).to_parquet(path := f"{folder}/0.parquet")
        return path

    os.mkdir(folder := str(tmp_path / "data"))
    values = Dataset.range(1).map(lambda i: pandas.read_parquet(f"{folder}/{i}.parquet").a[0])
    assert_follows(lambda: values, write, [1, 2], tmp_path / "kept")


def test_a_changed_file_is_noticed_behind_a_memory_map(tmp_path):
    def build():
        values = np.load(path, mmap_mode="r")
        return Dataset.range(1).map(lambda i: values[i])

    path = tmp_path / "a.npy"
    assert_follows(build, lambda x: np.save(path, [x]) or path, [1, 2], tmp_path / "kept")


def test_changed_code_is_noticed_behind_a_pickle(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for text in ("old", "newer"):
        (tmp_path / "model.py").write_text(f"def predict(): return {text!r}")
        with mock.patch.dict(sys.modules):
            pickled = pickle.dumps(__import__("model").predict)
            texts = Dataset.from_tensors(pickled).map(lambda x: pickle.loads(x)())
            assert plain(texts.snapshot(tmp_path / "kept")) == [text]


def test_a_file_that_joins_a_listed_folder_is_noticed(write, tmp_path):
    (folder := tmp_path / "data").mkdir()
    os.utime(folder, (0, 0))
    names = Dataset.from_generator(lambda: os.listdir(folder)).snapshot(tmp_path / "snapshot")
    assert plain(names) == []
    write("", "data/a")
    assert plain(names) == ["a"]


def test_a_relative_name_means_another_file_in_another_working_folder(tmp_path, monkeypatch):
    for name in ("one", "two"):
        writer(tmp_path / name / "a.txt")(name)
        monkeypatch.chdir(tmp_path / name)
        texts = Dataset.from_tensors("").map(read_by_python)
        assert plain(texts.snapshot(tmp_path / "kept")) == [name]


def test_a_database_is_read_again_only_once_it_has_changed(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t AS SELECT 1 AS n")
        rows = fl.SqlDataset("sqlite", tmp_path / "db", "SELECT n FROM t", int).snapshot(tmp_path)
        assert plain(rows) == [1]
        stored = set(tmp_path.glob("*/data-*"))
        assert (plain(rows), set(tmp_path.glob("*/data-*"))) == ([1], stored)
        connection.execute("UPDATE t SET n = 2")
        assert plain(rows) == [2]
