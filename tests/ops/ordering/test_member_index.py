"""`split` of inputs that are too long for a table of each part's indices."""

import tracemalloc

import numpy as np
import pytest

import feedline as fl
from feedline.ops.ordering import split
from tests.helpers import plain


@pytest.mark.parametrize("has_table", [True, False])
@pytest.mark.parametrize("length", [1, 300, 65_537, 200_001])
def test_every_way_to_find_the_members_finds_the_same(length, has_table, monkeypatch):
    if not has_table:
        monkeypatch.setattr(split, "_MAX_TABLE", 0)
    edges = [0, 0.9, 0.995, 1]
    for index, part in enumerate(fl.Dataset.range(length).split([0.9, 0.095, 0.005], seed=3)):
        expected = split.Part(edges[index], edges[index + 1], 3, length).members(0, length)
        assert len(part) == len(expected)
        if len(expected):
            assert part[len(part) // 2] == expected[len(part) // 2]
            assert np.array_equal(np.concatenate(list(part.batch(5000))), expected)
            shuffled = np.concatenate(list(part.global_shuffle(seed=0).batch(5000)))
            assert np.array_equal(np.sort(shuffled), expected)


def test_parts_of_a_trillion_rows_start_at_once_in_little_memory():
    tracemalloc.start()
    try:
        train, test, few = fl.Dataset.range(10**12).split([0.8, 0.2 - 1e-9, 1e-9], seed=0)
        firsts = plain(train.take(100)) + plain(test.take(100))
        assert len(set(plain(few))) == 1000
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert sorted(firsts)[:100] == list(range(100))
    with pytest.raises(fl.InvalidArgumentError, match="limit is 4,294,967,296"):
        train[-1]
