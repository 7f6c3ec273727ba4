"""Skipping whole epochs of a `repeat`."""

import gzip
import itertools

import pytest

import feedline as fl
from tests.helpers import outcomes, plain, saved, stream

EPOCHS = [
    ".shuffle(4, seed=0)",
    ".shuffle(4, seed=0).flat_map(fl.Dataset.range).filter(lambda x: x > 5)",
    ".filter(lambda x: x % 3 > 0).shuffle(4, seed=0).batch(3)",
    ".map(lambda x: x + fl.random.uniform([]), seed=0)",
]
UNEVEN_EPOCHS = [
    ".filter(lambda x: fl.random.uniform([], seed=0) < 0.5)",
    ".shuffle(9, seed=0).take(5).filter(lambda x: x < 5)",
    ".shuffle(9, seed=0).take_while(lambda x: x != 9)",
]


def rows(stages):
    return eval(f"fl.Dataset.range(10){stages}")


@pytest.mark.parametrize("after", [".repeat()", ".repeat(9)", ".repeat(9).batch(4, True)"])
@pytest.mark.parametrize("epoch", EPOCHS + UNEVEN_EPOCHS)
def test_skipping_gives_what_reading_gives(epoch, after):
    expected = plain(itertools.islice(rows(epoch + after), 110))
    for count in (13, 41, 54, 89, 100):
        assert plain(rows(epoch + after).skip(count).take(10)) == expected[count : count + 10]


@pytest.mark.parametrize("after", ["", ".batch(32)"])
@pytest.mark.parametrize("epoch", EPOCHS)
def test_a_skip_of_a_trillion_resumes(epoch, after):
    def build(count):
        return rows(f"{epoch}.repeat(){after}").skip(count).take(9)

    first, second = iter(build(10**12)), iter(build(10**12))
    next(first)
    second.load_state_dict(saved(first))
    assert stream(second) == stream(first) == stream(build(10**12 + 1))[:8]


def test_effects_happen_in_skipped_epochs():
    seen = []
    next(iter(fl.Dataset.range(3).map(lambda x: seen.append(x) or x).repeat().skip(30)))
    assert len(seen) == 31


@pytest.mark.parametrize("size", [1, 7])
def test_each_skipped_epoch_reports_its_loss(size, tmp_path):
    whole = gzip.compress("".join(f"{i}\n" for i in range(2000)).encode())
    (tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    batches = fl.TextLineDataset(tmp_path / "cut.gz").repeat(5).batch(size)
    assert [type(x) for x in outcomes(batches.skip(10**6))] == [fl.DataLossError] * 5


def test_shuffled_files_are_skipped_by_the_epoch(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"{name}\n" * 3)
    lines = fl.Dataset.list_files(tmp_path / "*.txt", seed=0).flat_map(fl.TextLineDataset)
    assert sorted(lines.repeat().skip(6 * 10**9).take(6)) == list("aaabbb")


def test_a_rank_that_gets_other_lanes_in_each_epoch_skips_by_reading():
    def build():
        kept = fl.Dataset.range(20).filter(lambda x: x < 13)
        return kept.lanes(2).batch(2).for_rank(0, 2, "uneven").repeat(12)

    assert plain(build().skip(50)) == plain(build())[50:]
