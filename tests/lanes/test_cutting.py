"""Where a plan is cut, and what each lane then holds."""

import itertools
import os

import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain

D = fl.Dataset


def lanes_of(dataset, count, epoch=0):
    """Each lane's elements, as a rank that has only that lane gets them."""
    ranks = (dataset.lanes(count).for_rank(lane, count, "uneven") for lane in range(count))
    return [plain(rank.iterator(epoch=epoch)) for rank in ranks]


def test_lanes_hold_runs_and_are_dealt_in_turn():
    assert plain(D.range(8).lanes(3)) == [0, 3, 6, 1, 4, 7, 2, 5]


def test_each_epoch_and_each_round_moves_the_lanes_on():
    assert lanes_of(D.range(6), 3, epoch=1) == [[2, 3], [4, 5], [0, 1]]
    assert lanes_of(D.range(6).repeat(2), 3) == [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 0, 1]]


def test_a_counter_counts_as_it_would_and_random_numbers_differ_between_lanes():
    assert plain(D.counter(5, 2).lanes(3).take(5)) == [5, 7, 9, 11, 13]
    assert len(set(plain(D.random(0).lanes(4).take(40)))) == 40


@pytest.mark.parametrize(
    "rearranged",
    [
        lambda x: x.shuffle(seed=3),
        lambda x: x.global_shuffle(3),
        lambda x: x.shuffle(7, 3, reshuffle_each_iteration=False).take(20),
        lambda x: x.split([0.5, 0.5])[1],
        lambda x: D.zip(x, x.shuffle(seed=1)).map(lambda a, b: 100 * a + b).skip(3),
    ],
)
def test_the_cut_follows_what_only_rearranges_indices(rearranged):
    dataset = rearranged(D.range(40))
    for epoch in (0, 4):
        parts = lanes_of(dataset, 4, epoch)
        assert [*itertools.chain(*parts)] == plain(dataset.iterator(epoch=epoch))


def test_what_precedes_the_cut_needs_a_seed(shards):
    for unseeded in D.range(9).global_shuffle(), fl.TextLineDataset(D.list_files(shards)):
        with pytest.raises(fl.LeakError, match="has no seed"):
            unseeded.lanes(2)
    assert sorted(plain(D.range(9).shuffle(4).lanes(2))) == list(range(9))


@pytest.mark.parametrize(
    "drawing",
    [
        lambda x: x.map(lambda _: fl.random.uniform([]), seed=0),
        lambda x: x.map(lambda _: fl.random.uniform([], seed=5)),
        lambda x: x.random_map(lambda _, rng: rng.random(), 0),
        lambda x: x.flat_map(lambda _: D.range(1).map(lambda _: fl.random.uniform([]), seed=0)),
    ],
)
def test_each_lane_has_draws_of_its_own(drawing):
    assert len(set(plain(drawing(D.range(40)).lanes(4)))) == 40


def test_a_mixture_keeps_its_weights_in_every_stretch():
    zeros, ones = (D.from_tensor_slices([n] * 500).repeat() for n in (0, 1))
    mixed = D.sample_from_datasets([zeros, ones], [0.7, 0.3], seed=0).lanes(256).batch(256)
    assert all(0.2 < batch.mean() < 0.4 for batch in mixed.take(5))


@pytest.mark.parametrize("read", [fl.TextLineDataset, lambda x: fl.TextLineDataset(x).skip(0)])
def test_an_interleave_gets_whole_files_of_about_equal_size(shards, read):
    lines = D.list_files(shards, shuffle=False).interleave(read, 2, num_parallel_calls=2)
    assert [sorted({x[0] for x in lane}) for lane in lanes_of(lines, 2)] == [[*"12345"], ["6"]]
    assert all(len({x[0] for x in lane}) == 1 for lane in lanes_of(lines, 6))
    with pytest.raises(fl.InvalidArgumentError, match="6 are too few for 8 lanes"):
        lines.lanes(8)


def test_a_reader_cuts_the_files_of_a_shuffled_list(shards):
    lines = fl.TextLineDataset(D.list_files(shards, seed=1))
    for epoch in (0, 10):
        parts = lanes_of(lines, 10, epoch)
        assert list(map(len, parts)) == [10] * 10
        assert [*itertools.chain(*parts)] == plain(lines.iterator(epoch=epoch))
    assert_resumes(lambda: fl.TextLineDataset(D.list_files(shards, seed=1), None, 9, 2).lanes(4))


def test_rows_that_were_read_are_not_taken_for_files(write):
    rows = fl.TextLineDataset(write("a\nb\n")).global_shuffle(0).flat_map(D.from_tensors)
    assert sorted(plain(rows.lanes(4))) == ["a", "b"]


def test_names_that_a_map_reads_keep_their_length(shards):
    assert len(D.list_files(shards, seed=0).map(os.path.getsize).lanes(4).batch(4)) == 2


def test_each_lane_fills_a_cache_of_its_own_once(tmp_path):
    calls = []
    for path in ("", tmp_path / "cache"):
        rows = (
            D.range(12).map(lambda x: calls.append(x) or x).cache(path, key=(path and "v1") or None)
        )
        laned = rows.lanes(3)
        assert plain(laned) == plain(laned) == [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]
        assert len(calls) == 12
        calls.clear()


@pytest.mark.parametrize(
    ("build", "cure"),
    [
        (lambda x: D.from_generator(lambda: [1]), "list its shards"),
        (lambda x: x.take(3), "after lanes"),
        (lambda x: x.split([0.5, 0.5])[0], "key="),
        (lambda x: x.enumerate(), "random access"),
        (lambda x: x.unique(), "flat_map"),
        (lambda x: x.lanes(2), "lanes once"),
        (lambda x: x.batch(2).for_rank(0, 2), "lanes first"),
        (lambda x: D.choose_from_datasets([x, x], D.range(2).repeat(9)), "Repeat them"),
    ],
)
def test_a_stage_that_needs_the_whole_stream_is_refused_with_a_cure(shards, build, cure):
    with pytest.raises(fl.InvalidArgumentError, match=f"can't run in a lane.*{cure}"):
        build(fl.TextLineDataset(shards)).lanes(2)


def test_endless_choices_are_followed_in_every_lane():
    choices = D.range(3).repeat().filter(lambda x: x < 2)
    chosen = D.choose_from_datasets([D.range(4), D.range(4, 8)], choices)
    assert lanes_of(chosen, 2) == [[0, 4, 1, 5], [2, 6, 3, 7]]


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fl.InvalidArgumentError, match="is a pipe"):
        fl.TextLineDataset(tmp_path / "pipe").lanes(2)


def test_a_later_split_knows_that_lanes_move_on():
    with pytest.raises(fl.LeakError):
        D.range(10).lanes(2).split([0.5, 0.5])


def test_a_later_shard_is_checked_lane_by_lane():
    rows = D.range(200).filter(lambda x: hash(str(x % 1)) is not None).lanes(4)
    for _ in range(2):
        assert sorted(plain(rows.shard(2, 0)) + plain(rows.shard(2, 1))) == list(range(200))
