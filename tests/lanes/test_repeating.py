"""Under an endless repeat, lanes give no row too often, and none side by side."""

import collections

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain

D = fl.Dataset


def test_a_small_source_is_neither_lost_nor_oversampled():
    counts = np.bincount(plain(D.range(3).repeat().lanes(8).take(2400)))
    assert counts.tolist() == [800] * 3
    assert plain(D.range(5).filter(lambda x: x > 9).repeat().lanes(4)) == []


@pytest.mark.parametrize("stored", [lambda x: x, D.cache])
def test_fewer_rows_than_lanes_are_spread_over_each_batch(stored):
    batches = stored(D.range(40)).repeat().lanes(64).batch(64).take(50)
    assert all(set(np.bincount(batch).tolist()) == {1, 2} for batch in batches)


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda paths: D.from_tensor_slices(paths).interleave(fl.TextLineDataset, 2).repeat(),
        lambda paths: fl.TextLineDataset(D.from_tensor_slices(paths).repeat()),
        lambda paths: D.range(6).flat_map(lambda n: D.range(100 * n, 100 * n + 9)).repeat(),
        lambda paths: D.from_tensor_slices(np.arange(60).reshape(6, 10)).unbatch().repeat(),
    ],
)
def test_lanes_never_give_one_shard_side_by_side(shards, rows_of):
    rows = rows_of(sorted(map(str, shards.parent.iterdir())))
    assert len(set(plain(rows.lanes(6).take(24)))) == 24
    with pytest.raises(fl.InvalidArgumentError, match=r"6 element.*too few for 8 lanes"):
        rows.lanes(8)


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_cache_changes_neither_the_order_nor_how_often_a_row_comes(in_a_file, tmp_path):
    def rows(stored=True):
        kept = D.range(80).filter(lambda x: x >= 40 or x % 10 == 0)
        return (kept.cache(tmp_path if in_a_file else "") if stored else kept).repeat().lanes(8)

    cached = plain(rows().take(44 * 16))
    assert cached == plain(rows(stored=False).take(44 * 16))
    assert set(collections.Counter(cached).values()) == {16}
    assert_resumes(lambda: rows().take(30))


def test_a_repeated_cache_stops_calling_its_function():
    calls = []
    rows = D.range(40).map(lambda x: calls.append(x) or x).cache().repeat().lanes(4)
    assert len(plain(rows.take(2000))) == 2000
    assert len(calls) <= 80  # A lane starts on the next part while that is still being filled.


def test_a_small_cached_dataset_keeps_its_weight_in_a_mixture():
    zeros, ones = D.from_tensor_slices([0] * 99), D.from_tensor_slices([1] * 4).cache()
    mixed = D.sample_from_datasets([zeros.repeat(), ones.repeat()], seed=0)
    assert 0.4 < np.mean(plain(mixed.lanes(8).take(400))) < 0.6


def mixture(*datasets):
    return D.sample_from_datasets(datasets, seed=0)


def chunks(x):
    return D.range(10 * x, 10 * x + 10)


SHAPES = [
    lambda rows, keep: rows.filter(keep).repeat(),
    lambda rows, keep: rows.repeat().filter(keep),
    lambda rows, keep: rows.filter(keep).cache().repeat(),
    lambda rows, keep: rows.repeat().shuffle(20, 0).filter(keep).shuffle(3, 0).batch(2),
    lambda rows, keep: rows.repeat().filter(keep).interleave(chunks, 2),
    lambda rows, keep: mixture(rows.filter(keep).repeat(), D.range(3).repeat()),
    lambda rows, keep: mixture(rows.repeat(), rows.map(np.positive).repeat()).filter(keep),
]
FILTERS = [lambda x: x >= 6000, lambda x: hash(x) >= 6000, lambda x: x >= 6000 or x % 500 == 0]


@pytest.mark.parametrize("keep", FILTERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_lane_that_catches_up_with_the_next_is_an_error_whose_cure_works(shape, keep):
    def one_lane(rows):
        return shape(rows, keep).lanes(8).for_rank(5, 8).take(600)

    with pytest.raises(fl.FailedPreconditionError, match=r"Lane 5 .* side by side"):
        list(one_lane(D.range(8000)))
    assert len(list(one_lane(D.range(8000).global_shuffle(0)))) == 600


def test_traced_lanes_raise_before_they_give_a_row_twice():
    rows = D.range(800).filter(lambda x: x >= 600).repeat().lanes(8).batch(8)
    with pytest.raises(fl.FailedPreconditionError, match="side by side"):
        next(iter(rows))


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_tiny_file_among_whole_files_is_an_error(tmp_path, executor):
    for name, count in enumerate([500, 2, 500]):
        (tmp_path / f"{name}.txt").write_text("".join(f"{name} {n}\n" for n in range(count)))
    files = D.list_files(tmp_path / "*.txt", shuffle=False)
    lines = files.repeat().interleave(fl.TextLineDataset, 1)
    with pytest.raises(fl.FailedPreconditionError, match="Lane 1 "):
        list(lines.lanes(3, executor=executor).take(900))
    assert len(set(plain(fl.TextLineDataset(files).repeat().lanes(3).take(900)))) == 900


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_parts_that_differ_by_chance_pass(share):
    kept = np.random.default_rng(0).random(2000) < share
    rows = D.range(2000).repeat().filter(lambda x: kept[x]).lanes(16)
    assert len(list(rows.take(16 * 150))) == 16 * 150


@pytest.mark.parametrize(
    "read",
    [
        lambda files: files.interleave(fl.TextLineDataset, 3),
        lambda files: fl.TextLineDataset(files, num_parallel_reads=3),
        lambda files: files.shuffle(6, 0).flat_map(fl.TextLineDataset),
        lambda files: files.shuffle(6, 0).flat_map(lambda path: fl.TextLineDataset(str(path))),
    ],
)
def test_a_lane_never_opens_the_next_lanes_files_beside_its_own(shards, read):
    files = D.list_files(shards, shuffle=False)
    with pytest.raises(fl.InvalidArgumentError, match=r"each draw on . at once.*Move repeat"):
        read(files.repeat()).lanes(3)
    assert len(set(plain(read(files).repeat().lanes(3).take(30)))) == 30


@pytest.mark.parametrize("calls", [None, 2])
def test_lanes_of_one_long_file_each_pass(tmp_path, calls):
    for name in range(3):
        (tmp_path / f"{name}.txt").write_text("".join(f"{name} {n}\n" for n in range(300)))
    files = D.list_files(tmp_path / "*.txt", shuffle=False).repeat()
    lines = files.interleave(fl.TextLineDataset, 1, num_parallel_calls=calls).lanes(3).take(2700)
    assert set(collections.Counter(plain(lines)).values()) == {3}
