import gzip
import shutil
import sqlite3
import subprocess
import sys
import threading
import types

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import outcomes, plain, saved

both = pytest.mark.parametrize("keep", [Dataset.cache, Dataset.snapshot])


def generations(folder):
    return set(folder.glob("*/data-*"))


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


def lines_of(folder, name):
    (path := folder / name / "a.txt").parent.mkdir(exist_ok=True)
    if not path.exists():
        path.write_text(name[:3])
    return fl.TextLineDataset(path)


TWINS = {
    "body": lambda i, _: Dataset.range(9).map([lambda x: x + 1, lambda x: x - 1][i]),
    "fold": lambda i, _: Dataset.range(9).filter(lambda x: x % 3 != i),
    "arrays": lambda i, _: Dataset.from_tensor_slices(np.arange(9) + i),
    "files of one size": lambda i, folder: lines_of(folder, ["train", "val"][i]),
    "seed": lambda i, _: Dataset.range(9).shuffle(9, seed=i),
    "arguments": lambda i, _: Dataset.range(9).sliding_window(*[(3, 2), (2, 3)][i]),
}
SHARES = {
    "split": lambda i: Dataset.range(20).split([0.5, 0.5])[i],
    "streamed split": lambda i: Dataset.range(20).filter(bool).split([0.7, 0.3])[i],
    "shard": lambda i: Dataset.range(20).shuffle(20, seed=0).shard(2, i),
    "rank": lambda i: Dataset.range(20).batch(4).for_rank(i, 2),
}


@both
@pytest.mark.filterwarnings("ignore:.*another pipeline")
@pytest.mark.parametrize("name", TWINS)
def test_each_pipeline_gets_its_own_rows_from_one_folder(keep, name, tmp_path):
    for index in (0, 1, 0, 1):
        kept = keep(TWINS[name](index, tmp_path), tmp_path / "kept")
        assert plain(kept) == plain(TWINS[name](index, tmp_path))
    assert len(generations(tmp_path / "kept")) == 2


@both
@pytest.mark.parametrize("name", SHARES)
def test_parts_shards_and_ranks_share_a_folder_with_no_notice(keep, name, tmp_path):
    for index in (0, 1, 0, 1):
        assert plain(keep(SHARES[name](index), tmp_path)) == plain(SHARES[name](index))
    assert len(generations(tmp_path)) == 2
    with pytest.raises(fl.InvalidArgumentError, match="data of 2 pipelines"):
        Dataset.load(tmp_path)


def test_the_data_of_one_pipeline_opens_with_load(tmp_path):
    assert plain(Dataset.range(3).cache(tmp_path)) == plain(Dataset.load(tmp_path))


def test_one_dataset_follows_changes_to_its_data_and_captured_values(tmp_path):
    data, scale = np.arange(3), np.array([1])
    scaled = Dataset.from_tensor_slices(data).map(lambda x: x * scale[0]).snapshot(tmp_path)
    assert plain(scaled) == [0, 1, 2]
    scale[0] = 2
    assert plain(scaled) == [0, 2, 4]
    data[0] = 5
    assert plain(scaled) == [10, 2, 4]


@pytest.mark.parametrize("function", [lambda s, x: x + s.fold, lambda s, x: int(str(x)) + s.fold])
def test_a_pass_during_which_a_setting_changes_is_not_kept(function, tmp_path):
    settings = types.SimpleNamespace(fold=0)
    dataset = Dataset.range(3).map(lambda x: function(settings, x) + settings.fold)
    iterator = iter(dataset.snapshot(tmp_path))
    next(iterator)
    settings.fold = 1
    with pytest.warns(fl.DataWarning, match="settings.fold changed"):
        list(iterator)
    assert not generations(tmp_path)


def test_a_function_that_draws_or_keeps_a_memo_fills_its_cache_once(tmp_path):
    rng, memo = np.random.default_rng(0), {}
    drawn = Dataset.range(3).map(lambda x: memo.setdefault(int(x), rng.random())).cache(tmp_path)
    assert plain(drawn) == plain(drawn) == plain(drawn)
    assert len(generations(tmp_path)) == 1


def test_old_elements_in_memory_are_not_stored_under_a_new_key(tmp_path):
    scale = np.array([1])
    in_memory = Dataset.range(3).map(lambda x: x * scale[0]).cache()
    list(in_memory)
    scale[0] = 2
    assert plain(in_memory.snapshot(tmp_path)) == [0, 2, 4]


def test_another_process_reads_what_was_kept_and_a_log_is_no_input(tmp_path):
    (tmp_path / "run.py").write_text(
        "import re, feedline as fl\n"
        "DIGIT = re.compile('[0-9]')\n"
        "def double(x):\n"
        "    with open('calls.log', 'a') as log:\n"
        "        log.write('.')\n"
        "    return int(DIGIT.match(str(x))[0]) * 2\n"
        "doubled = fl.Dataset.range(4).shuffle(4).map(double)\n"
        "print(sum(doubled.snapshot('snapshots')), sum(doubled.cache('caches')))\n"
    )
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-W", "error", "run.py"], cwd=tmp_path)
        assert printed.split() == [b"12", b"12"]
    assert (tmp_path / "calls.log").read_text() == "." * 8


@both
def test_what_could_change_unseen_needs_a_key(keep, tmp_path):
    lock = threading.Lock()
    with pytest.raises(fl.InvalidArgumentError, match=r'lock.locked.*Pass key="v1"'):
        keep(Dataset.range(3).map(lambda x: (lock.locked(), x)), tmp_path)
    with pytest.raises(fl.InvalidArgumentError, match="could not tell when sql"):
        keep(fl.SqlDataset(sqlite3.connect, ":memory:", "SELECT 1", int), tmp_path)


@both
@pytest.mark.filterwarnings("ignore:.*another pipeline")
def test_a_key_stands_for_what_cannot_be_seen_and_for_nothing_else(keep, tmp_path):
    hidden = threading.local()

    def read(value, fold, key):
        hidden.value = value
        return plain(keep(Dataset.range(1).map(lambda x: (hidden.value, fold)), tmp_path, key=key))

    assert read(1, 0, "v1") == read(2, 0, "v1") == [(1, 0)]
    assert (read(2, 0, "v2"), read(2, 1, "v1")) == ([(2, 0)], [(2, 1)])


def test_a_key_is_a_string_for_a_cache_on_disk(tmp_path):
    with pytest.raises(TypeError, match="key must be a string"):
        Dataset.range(3).cache(tmp_path, key=1)
    with pytest.raises(ValueError, match="Pass a filename too"):
        Dataset.range(3).cache(key="v1")


@both
@pytest.mark.parametrize(
    "cut",
    [
        *(lambda x, i=i: x.shard(4, i) for i in range(4)),
        *(lambda x, i=i: x.split([0.5, 0.5])[i] for i in range(2)),
        lambda x: x.skip(10**6),
        lambda x: x.shard(4, 0).batch(7).prefetch(),
    ],
)
def test_a_cut_gzip_file_is_an_error_and_nothing_is_kept(keep, cut, write, tmp_path):
    whole = gzip.compress("".join(f"{i}\n" for i in range(5000)).encode())
    lines = fl.TextLineDataset(write(whole[: len(whole) // 2], "lines.gz"))
    with pytest.raises(fl.DataLossError):
        list(keep(cut(lines), tmp_path / "kept"))
    assert any(isinstance(x, Exception) for x in outcomes(keep(cut(lines), tmp_path / "kept")))
    assert not generations(tmp_path / "kept")


def inverse(x):
    return 6 // int(x)


LOSSY = {
    "plain": lambda: Dataset.range(4).map(inverse).ignore_errors(),
    "on a thread": lambda: Dataset.range(4).map(inverse).ignore_errors().prefetch(),
    "cut short": lambda: Dataset.range(9).map(inverse).ignore_errors().take(3),
    "inner": lambda: Dataset.from_tensors(4).flat_map(
        lambda n: Dataset.range(n).map(inverse).ignore_errors()
    ),
    "in memory": lambda: Dataset.range(4).map(inverse).ignore_errors().cache(),
    "in a process": lambda: Dataset.from_tensors(4).interleave(
        lambda n: Dataset.range(n).map(lambda x: 6 // int(x)).ignore_errors(),
        num_parallel_calls=1,
        executor="process",
    ),
}


@pytest.mark.parametrize("name", LOSSY)
def test_every_pass_reports_what_was_dropped_and_how_to_fill_it_again(name, tmp_path):
    with pytest.warns(fl.DataWarning, match="dropped 1"):
        assert plain(LOSSY[name]().cache(tmp_path)) == [6, 3, 2]
    for _ in range(2):
        with pytest.warns(fl.DataWarning, match=f"remove {tmp_path}.*dropped 1.*ZeroDivision"):
            assert plain(LOSSY[name]().cache(tmp_path)) == [6, 3, 2]


def test_a_file_that_was_away_is_reported_until_it_is_back(write, tmp_path):
    names = [str(write("a", "a.txt")), str(tmp_path / "b.txt")]
    texts = Dataset.from_tensor_slices(names).map(fl.io.read_file).ignore_errors()
    for _ in range(2):
        with pytest.warns(fl.DataWarning, match="b.txt"):
            assert plain(texts.cache(tmp_path / "cache")) == [b"a"]
    write("b", "b.txt")
    with pytest.warns(fl.DataWarning, match="filled again"):
        assert plain(texts.cache(tmp_path / "cache")) == [b"a", b"b"]
    assert plain(texts.cache(tmp_path / "cache")) == [b"a", b"b"]


def test_a_spec_is_sampled_without_writing(tmp_path):
    dataset = Dataset.from_generator(lambda: [1]).snapshot(tmp_path / "a").cache(tmp_path / "b")
    assert dataset.element_spec == fl.TensorSpec((), np.int64)
    assert not list(tmp_path.iterdir())
