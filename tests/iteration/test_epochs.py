"""Shards and ranks stay in step, whatever one of them does alone."""

import itertools

import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain, saved

D = fl.Dataset
PEEKS = {
    "next": lambda x: next(iter(x)),
    "an iterator that stays open": lambda x: [elements := iter(x), next(elements)],
    "an iterator that is never read": lambda x: iter(x).close(),
    "take": lambda x: list(x.take(1)),
    "take of a map": lambda x: list(x.map(abs).take(1).prefetch(1)),
    "get_single_element": lambda x: x.take(1).get_single_element(),
    "element_spec": lambda x: x.map(str).element_spec,
}


def shuffled():
    return D.range(60).shuffle(seed=0)


def rows(batches):
    return np.concatenate(list(batches), axis=None).tolist()


def test_shards_of_one_shuffle_are_disjoint_in_every_epoch():
    ids, orders = shuffled(), []
    for epoch in range(3):
        first, second = (plain(ids.shard(2, index)) for index in range(2))
        orders.append(order := plain(ids.iterator(epoch=epoch)))
        assert (first, second) == (order[::2], order[1::2])
    assert orders[0] != orders[1] != orders[2]


@pytest.mark.parametrize("peek", PEEKS)
@pytest.mark.parametrize(
    "share", [lambda x, i: x.shard(2, i).batch(5), lambda x, i: x.batch(10).for_rank(i, 2)]
)
def test_a_peek_in_one_process_sets_it_no_epoch_ahead(share, peek):
    ours, theirs = (share(shuffled(), index) for index in range(2))
    for _ in range(4):
        kept = PEEKS[peek](ours)
        assert sorted(rows(ours) + rows(theirs)) == list(range(60))
        del kept


def test_a_shard_that_is_left_early_has_had_its_epoch():
    shard = shuffled().shard(2, 0)
    starts = [plain(itertools.islice(shard, 2)) for _ in range(3)]
    assert starts == [plain(shard.iterator(epoch=n))[:2] for n in range(3)]


def test_two_passes_over_a_shard_side_by_side_have_an_epoch_each():
    shard = shuffled().shard(2, 0)
    first, second = map(list, zip(*plain(zip(shard, shard, strict=True)), strict=True))
    assert [first, second, plain(shard)] == [plain(shard.iterator(epoch=n)) for n in range(3)]


def test_a_shard_restored_after_one_element_goes_on_to_the_next_epoch():
    shard, restored = shuffled().shard(2, 0), shuffled().shard(2, 0)
    next(elements := iter(shard))
    (rest := iter(restored)).load_state_dict(saved(elements))
    assert [plain(rest), plain(restored)] == [plain(elements), plain(shard)]


LOOPS = {
    "to the end": list,
    "over range(len)": lambda x: [batch for _, batch in zip(range(len(x)), x, strict=False)],
    "take": lambda x: list(x.take(3)),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("rebuilds", [False, True])
def test_each_loop_of_a_rank_has_a_new_order(loop, rebuilds):
    batches = shuffled().batch(10)
    built = batches.for_rank(0, 2)
    for epoch in range(4):
        seen = plain(LOOPS[loop](batches.for_rank(0, 2) if rebuilds else built))
        assert seen == plain(built.iterator(epoch=epoch))[: len(seen)]


@pytest.mark.parametrize("build", [shuffled, lambda: shuffled().repeat()])
def test_a_rank_that_keeps_leaving_early_is_told_to_set_the_epoch(build):
    own = build().batch(10).for_rank(0, 2)
    for _ in range(2):
        list(itertools.islice(own, 3))
    with pytest.raises(fl.LeakError, match=r"iterator\(epoch=n\).*set_epoch"):
        next(iter(own))
    assert len(list(own.take(1))) == 1
    assert len(list(itertools.islice(own.iterator(epoch=2), 3))) == 3


def test_leaving_early_is_harmless_where_all_epochs_are_alike():
    own = D.range(60).map(abs).batch(10).for_rank(0, 2)
    assert len({repr(list(itertools.islice(own, 3))) for _ in range(5)}) == 1


def test_a_state_can_be_loaded_after_passes_that_were_left():
    own = shuffled().batch(10).for_rank(0, 2)
    state = saved(iter(own))
    for _ in range(2):
        list(itertools.islice(own, 3))
    (restored := iter(own)).load_state_dict(state)
    assert [plain(restored), plain(own)] == [plain(own.iterator(epoch=n)) for n in range(2)]
