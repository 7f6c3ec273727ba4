import pytest

import feedline as fl
from tests.helpers import plain


def test_take_and_skip_of_a_reshuffling_dataset_get_a_warning():
    ids = fl.Dataset.range(50).shuffle(50, seed=0).map(lambda x: x + 1)
    ids.take(40)
    with pytest.warns(fl.LeakWarning, match="overlap") as caught:
        ids.skip(40)
    assert caught[0].filename == __file__


def test_with_a_fixed_order_they_are_disjoint_and_get_none():
    ids = fl.Dataset.range(50).shuffle(50, reshuffle_each_iteration=False)
    assert sorted(plain(ids.take(40)) + plain(ids.skip(40))) == list(range(50))


def test_shard_after_an_unseeded_shuffle_gets_a_warning():
    with pytest.warns(fl.LeakWarning, match="no seed"):
        fl.Dataset.range(9).shuffle(9).shard(2, 0)
    fl.set_seed(0)
    assert len(fl.Dataset.range(9).shuffle(9).shard(2, 0)) == 5
