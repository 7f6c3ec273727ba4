import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain

SOURCES = {
    "random access": lambda n: fl.Dataset.range(n),
    "known length": lambda n: fl.Dataset.range(n).repeat(1),
    "unknown length": lambda n: fl.Dataset.range(n).filter(lambda x: x >= 0),
    "generator": lambda n: fl.Dataset.from_generator(range, args=[n]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_parts_are_disjoint_complete_ordered_and_the_same_in_every_epoch(source):
    parts = SOURCES[source](2_000).split([0.7, 0, 0.2, 0.1], seed=1)
    first = list(map(plain, parts))
    assert sorted(x for part in first for x in part) == list(range(2_000))
    assert [plain(part.with_options(fl.Options(block_bytes=99))) for part in parts] == first
    assert all(part == sorted(part) for part in first)
    slack = 0 if parts[0].cardinality() >= 0 else 60
    assert list(map(len, first)) == pytest.approx([1_400, 0, 400, 200], abs=slack)
    assert_resumes(lambda: SOURCES[source](30).split([0.5, 0.5])[1].shuffle(4))


def test_a_seed_gives_the_parts_that_experiments_depend_on():
    parts = [plain(SOURCES[source](20).split([0.8, 0.2])[1]) for source in SOURCES]
    assert parts == [[1, 8, 16, 17]] * 2 + [[3, 6, 7, 10, 14]] * 2


def test_a_part_keeps_random_access():
    train, _ = fl.Dataset.range(10).split([0.5, 0.5])
    assert sorted(train.global_shuffle()) == sorted(train.shuffle()) == plain(train)


def test_after_a_reshuffle_it_says_to_split_first():
    shuffled = fl.Dataset.range(10).shuffle(10, seed=0)
    with pytest.raises(ValueError, match="Split first"):
        shuffled.split([0.5, 0.5])
    assert len(shuffled.cache().split([0.5, 0.5])) == 2


@pytest.mark.parametrize("fractions", [[0.5, 0.4], [1.5, -0.5], [], 0.8, [80, 20]])
def test_fractions_add_up_to_one(fractions):
    with pytest.raises(ValueError, match="add up to 1"):
        fl.Dataset.range(10).split(fractions)
