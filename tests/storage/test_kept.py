import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import outcomes, plain, saved

both = pytest.mark.parametrize("keep", [Dataset.cache, Dataset.snapshot])


def logging(calls):
    return lambda x: calls.append(x) or x


@both
def test_only_a_whole_pass_is_kept_and_later_runs_read_it(keep, tmp_path):
    calls = []

    def build():
        return keep(Dataset.range(5).map(logging(calls)), tmp_path)

    assert plain(build().take(2)) == [0, 1]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert plain(build()) == plain(build()) == [0, 1, 2, 3, 4]
    assert plain(build().repeat(2).skip(8)) == [3, 4]
    assert len(calls) == 7


@both
def test_a_pass_with_an_error_is_not_kept(keep, tmp_path):
    dataset = keep(Dataset.range(3).map(lambda x: 1 // int(x)), tmp_path)
    assert [type(next(outcomes(dataset))) for _ in range(2)] == [ZeroDivisionError] * 2


@both
def test_changing_an_element_changes_nothing_that_is_kept(keep, tmp_path):
    dataset = keep(Dataset.from_tensor_slices(np.ones((9, 2))).map(lambda x: x * 2), tmp_path)
    for _ in range(3):
        for row in dataset:
            assert row.tolist() == [2, 2]
            row[:] = 0


@both
@pytest.mark.parametrize("meanwhile", ["kept", "removed", "made anew"])
def test_a_state_resumes_the_order_that_it_was_reading(keep, meanwhile, tmp_path):
    def build():
        return keep(Dataset.range(30).shuffle(), tmp_path)

    order = plain(build())
    iterator = iter(build())
    next(iterator)
    state = saved(iterator)
    if meanwhile != "kept":
        shutil.rmtree(tmp_path)
    if meanwhile == "made anew":
        assert plain(build()) != order
    (restored := iter(build())).load_state_dict(state)
    assert plain(restored) == order[1:]


def test_a_cache_tells_of_another_pipelines_data_once_and_leaves_it(tmp_path):
    calls = []
    shorter = Dataset.range(5).map(logging(calls)).cache(tmp_path)
    longer = Dataset.range(10).cache(tmp_path)
    list(shorter)
    with pytest.warns(fl.DataWarning, match="another pipeline"):
        assert (plain(longer), len(longer)) == (list(range(10)), 10)
    assert (plain(longer), plain(shorter), len(calls)) == (list(range(10)), list(range(5)), 5)


def test_a_snapshot_is_made_anew_for_other_code_data_or_captured_values(tmp_path):
    data, scale = np.arange(3), np.array([1])
    scaled = Dataset.from_tensor_slices(data).map(lambda x: x * scale[0]).snapshot(tmp_path)
    assert plain(scaled) == [0, 1, 2]
    scale[0] = 2
    assert plain(scaled) == [0, 2, 4]
    data[0] = 5
    assert plain(scaled) == [10, 2, 4]
    added = Dataset.from_tensor_slices(data).map(lambda x: x + scale[0]).snapshot(tmp_path)
    assert plain(added) == [7, 3, 4]


def read_by_python(folder):
    with open(os.path.join(folder, "a.txt")) as file:
        return file.read()


def read_unseen(name):
    return subprocess.run(["cat", name], capture_output=True, text=True).stdout


READERS = {
    "reader": lambda path: fl.TextLineDataset(path),
    "inner": lambda path: Dataset.from_tensors(f"{path.parent}/*").flat_map(fl.TextLineDataset),
    "read_file": lambda path: Dataset.list_files(path).map(lambda x: fl.io.read_file(x).decode()),
    "open": lambda path: Dataset.from_tensors(str(path.parent)).map(read_by_python).prefetch(),
    "named": lambda path: Dataset.from_generator(lambda: [read_unseen(path)]),
}


@pytest.mark.parametrize("name", READERS)
def test_a_snapshot_is_made_anew_when_a_file_changes_however_it_is_read(name, tmp_path):
    (path := tmp_path / "data" / "a.txt").parent.mkdir()
    folder, generations = tmp_path / "snapshot", []
    for version, text in enumerate(["old", "new"]):
        path.write_text(text)
        os.utime(path, (version, version))
        for _ in range(2):
            assert plain(READERS[name](path).snapshot(folder)) == [text]
            generations += folder.glob("*/data-*")
    assert generations[0] == generations[1] != generations[2] == generations[3]


def test_a_snapshot_is_made_anew_when_a_file_joins_a_folder_that_it_lists(write, tmp_path):
    (folder := tmp_path / "data").mkdir()
    os.utime(folder, (0, 0))
    names = Dataset.from_generator(lambda: os.listdir(folder)).snapshot(tmp_path / "snapshot")
    assert plain(names) == []
    write("", "data/a")
    assert plain(names) == ["a"]


def test_a_snapshot_is_made_anew_when_a_database_changes(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t AS SELECT 1 AS n")
        rows = fl.SqlDataset("sqlite", tmp_path / "db", "SELECT n FROM t", int).snapshot(tmp_path)
        assert plain(rows) == [1]
        connection.execute("UPDATE t SET n = 2")
        assert plain(rows) == [2]


def test_another_process_reads_a_snapshot_and_a_log_is_no_input(tmp_path):
    (tmp_path / "run.py").write_text(
        "import feedline as fl\n"
        "def double(x):\n"
        "    with open('calls.log', 'a') as log:\n"
        "        log.write('.')\n"
        "    return x * 2\n"
        "print(sum(fl.Dataset.range(4).map(double).snapshot('snapshots')))\n"
    )
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "run.py"], cwd=tmp_path).strip() == b"12"
    assert (tmp_path / "calls.log").read_text() == "...."


def test_a_snapshot_refuses_what_could_change_unseen(tmp_path):
    lock = threading.Lock()
    with pytest.raises(ValueError, match="can't be fingerprinted"):
        Dataset.range(3).map(lambda x: (lock.locked(), x)).snapshot(tmp_path)
    with pytest.raises(ValueError, match="could not tell when sql"):
        fl.SqlDataset(sqlite3.connect, ":memory:", "SELECT 1", int).snapshot(tmp_path)


def test_a_spec_is_sampled_without_writing(tmp_path):
    dataset = Dataset.from_generator(lambda: [1]).snapshot(tmp_path / "a").cache(tmp_path / "b")
    assert dataset.element_spec == fl.TensorSpec((), np.int64)
    assert not list(tmp_path.iterdir())
