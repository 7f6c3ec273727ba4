import itertools
import os

import pytest

import feedline as fl
from tests.helpers import assert_resumes, full_message, outcomes, plain


@pytest.fixture
def paths(write):
    return [
        write("\n".join(f"{n}{i}" for i in range(k)), f"{n}.txt")
        for n, k in zip("abcd", (3, 1, 0, 4), strict=True)
    ]


def test_patterns_are_sorted_and_lists_keep_their_order(paths, tmp_path):
    assert plain(fl.TextLineDataset(tmp_path / "[ba].txt")) == ["a0", "a1", "a2", "b0"]
    assert plain(fl.TextLineDataset([paths[1], str(paths[0])])) == ["b0", "a0", "a1", "a2"]


def test_a_path_that_exists_is_no_pattern(write):
    write("other", "1.txt")
    assert plain(fl.TextLineDataset(write("mine", "[1].txt"))) == ["mine"]


def test_a_relative_path_outlives_a_change_of_folder(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = fl.TextLineDataset("b.txt")
    monkeypatch.chdir("..")
    assert plain(dataset) == ["b0"]


@pytest.mark.parametrize("name", ["missing.csv", "*.parquet"])
def test_a_missing_file_is_an_error_at_once(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=name.lstrip("*")):
        fl.CsvDataset(tmp_path / name)


def test_a_file_that_goes_missing_fails_in_its_turn(paths):
    dataset = fl.TextLineDataset(paths)
    paths[1].unlink()
    results = list(outcomes(dataset))
    assert isinstance(results.pop(3), fl.NotFoundError)
    assert results == ["a0", "a1", "a2", "d0", "d1", "d2", "d3"]


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize(
    ("reads", "order"),
    [
        (2, "a0 b0 a1 a2 d0 d1 d2 d3"),
        (3, "a0 b0 a1 d0 a2 d1 d2 d3"),
        (-1, "a0 b0 d0 a1 d1 a2 d2 d3"),
    ],
)
def test_parallel_reads_take_turns_and_resume(paths, reads, order, size):
    def build():
        return fl.TextLineDataset(paths, buffer_size=size, num_parallel_reads=reads)

    assert plain(build()) == order.split()
    assert_resumes(build)


def test_names_may_come_from_a_dataset(paths):
    def build():
        names = fl.Dataset.from_generator(lambda: map(str, paths)).shuffle(4, seed=0)
        return fl.TextLineDataset(names, num_parallel_reads=2).repeat(2)

    assert sorted(build()) == sorted(plain(fl.TextLineDataset(paths)) * 2)
    assert_resumes(build)


def test_an_error_downstream_names_the_file_and_line_even_after_a_shuffle(write):
    path = write("1\n2\nthree\n4\n")
    results = outcomes(fl.TextLineDataset(path).shuffle(4).map(int))
    (error,) = [outcome for outcome in results if isinstance(outcome, ValueError)]
    assert f"({path}, line 3): 'three'" in full_message(error)


def test_a_line_that_cannot_be_decoded_fails_alone(write):
    path = write(b"a\n\xe9\nc")
    first, error, last = outcomes(fl.TextLineDataset(path))
    assert (first, last) == ("a", "c")
    assert "line 2: the text is not valid utf-8. Pass the file's encoding" in str(error)
    assert plain(fl.TextLineDataset(path, encoding=None)) == [b"a", b"\xe9", b"c"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of open files")
def test_no_file_stays_open_after_a_break(paths):
    before = len(os.listdir("/proc/self/fd"))
    list(itertools.islice(fl.TextLineDataset(paths, buffer_size=1, num_parallel_reads=4), 2))
    assert len(os.listdir("/proc/self/fd")) == before


def test_shakespeare_has_all_its_lines(public_data):
    (path,) = (public_data / "text").rglob("*.txt")
    assert plain(fl.TextLineDataset(path).batch(50_000)) == [path.read_text().splitlines()]


def test_list_files_shuffles_each_pass_unless_told_not_to(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [path.name for path in paths]
    assert plain(fl.Dataset.list_files("*.txt", shuffle=False)) == names
    shuffled = fl.Dataset.list_files("*.txt", seed=1)
    orders = {tuple(shuffled) for _ in range(5)}
    assert (len(shuffled), len(orders) > 1, {*map(frozenset, orders)}) == (
        4,
        True,
        {frozenset(names)},
    )
    with pytest.raises(fl.LeakError, match="no seed"):
        fl.Dataset.list_files("*.txt").shard(2, 0)
    with pytest.raises(fl.NotFoundError, match=r"\*\.png"):
        fl.Dataset.list_files("*.png")
