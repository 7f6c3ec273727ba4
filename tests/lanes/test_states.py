"""The states of ranks that own lanes, restored on the same or another number of ranks."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.adapters.feed import Feed
from tests.helpers import plain, saved
from tests.iteration.test_golden_states import cases, restored
from tests.pipelines import build
from tests.searches import scaled

D = fl.Dataset
ENDLESS = "D.range(150).repeat().filter(lambda x: x % 3 > 0).shuffle(7, 0).lanes(12)"
UNEQUAL = "D.range(150).filter(lambda x: x % 7 < x // 20).shuffle(4, 0).lanes(12)"
numbers_of_ranks = st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=2, max_size=4)


def started(source, ranks, states=None, remainder="uneven"):
    iterators = [iter(build(source, D, []).for_rank(r, ranks, remainder)) for r in range(ranks)]
    for iterator in iterators if states else ():
        iterator.load_state_dict(states)
    return iterators


def steps_of(iterators, count=None):
    steps = itertools.zip_longest(*(itertools.islice(x, count) for x in iterators), fillvalue=[])
    return [sorted(itertools.chain(*map(plain, step))) for step in steps]


@settings(max_examples=scaled(30))
@given(numbers_of_ranks, st.integers(0, 9), st.sampled_from(["", ".map(lambda x: -x).prefetch(2)"]))
def test_the_global_batches_go_on_with_any_number_of_ranks(numbers, steps, later):
    source, seen, states = f"{ENDLESS}.batch(12){later}", [], None
    for ranks in numbers:
        seen += steps_of(iterators := started(source, ranks, states), steps)
        states = list(map(saved, iterators))
    assert seen == [sorted(x) for x in plain(build(source, D, []).take(len(seen)))]


@settings(max_examples=scaled(30))
@given(numbers_of_ranks, st.integers(1, 5))
def test_so_do_the_batches_that_lanes_make(numbers, steps):
    source, seen, states = ENDLESS.replace(".lanes", ".batch(2).lanes") + ".take(70)", [], None
    for last, ranks in enumerate(numbers, 1 - len(numbers)):
        iterators = started(source, ranks, states)
        seen += itertools.chain(*steps_of(iterators, min(steps, 3) if last else None))
        states = list(map(saved, iterators))
    assert sorted(seen) == sorted(itertools.chain(*plain(build(source, D, []))))


@pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")
@settings(max_examples=scaled(50))
@given(numbers_of_ranks, st.integers(0, 3), st.booleans())
def test_nothing_is_lost_or_repeated_once_lanes_have_ended(numbers, steps, has_one_state):
    source, seen, states = f"{UNEQUAL}.batch(12)", [], None
    for last, ranks in enumerate(numbers, 1 - len(numbers)):
        iterators = started(source, ranks, states)
        seen += itertools.chain(*steps_of(iterators, steps if last else None))
        states = list(map(saved, iterators))
        states = max(states, key=lambda x: x["position"]) if has_one_state else states
    assert sorted(seen) == sorted(itertools.chain(*plain(build(source, D, []))))


@settings(max_examples=scaled(50))
@given(numbers_of_ranks, st.integers(0, 2), st.integers(1, 60))
def test_ranks_that_pad_still_end_together(numbers, steps, length):
    source, seen, states = f"D.range({length}).lanes(12).batch(12)", [], None
    for last, ranks in enumerate(numbers, 1 - len(numbers)):
        iterators = started(source, ranks, states, "pad")
        taken = [itertools.islice(x, steps if last else None) for x in iterators]
        seen += (n for step in zip(*taken, strict=True) for x, mask in step for n in x[mask])
        states = list(map(saved, iterators))
    assert sorted(seen) == list(range(length))


def test_with_all_states_a_restore_seeks_and_with_one_it_replays_and_says_so():
    log, source = [], "D.range(4000).filter(logged_test).repeat().lanes(4).batch(8)"
    source += ".with_options(fl.Options(external_state='ignore'))"
    steps_of(iterators := started(source, 4), 200)
    states, expected = list(map(saved, iterators)), steps_of(iterators, 1)

    def first_step(states):
        log.clear()
        ranks = [iter(build(source, D, log).for_rank(rank, 2)) for rank in range(2)]
        for iterator in ranks:
            iterator.load_state_dict(states)
        return steps_of(ranks, 1)

    assert first_step(states) == expected
    assert len(log) < 100
    with pytest.warns(fl.CheckpointWarning, match="lacks [12] of the lanes"):
        assert first_step(states[0]) == expected
    assert len(log) > 1200


def test_a_lane_that_can_not_be_replayed_is_an_error():
    rows = D.range(99).filter(lambda _: np.random.rand() < 2).lanes(2).batch(4)
    rows = rows.with_options(fl.Options(external_state="ignore"))
    first, second = (iter(rows.for_rank(rank, 2, "uneven")) for rank in range(2))
    next(first)
    with pytest.raises(fl.CheckpointError, match=r"can't be replayed.*every rank"):
        second.load_state_dict(saved(first))


def test_a_state_moves_to_and_from_a_pipeline_without_ranks():
    source = f"{ENDLESS}.batch(12)"
    expected = [sorted(x) for x in plain(build(source, D, []).take(6))]
    whole = iter(build(source, D, []))
    assert steps_of([whole], 2) == expected[:2]
    ranks = started(source, 3, saved(whole))
    assert steps_of(ranks, 2) == expected[2:4]
    whole.load_state_dict(list(map(saved, ranks)))
    assert steps_of([whole], 2) == expected[4:]


def test_steps_of_whole_batches_need_their_for_rank():
    steps_of(ranks := started(source := "D.range(99).batch(2).lanes(4)", 2), 3)
    with pytest.raises(fl.CheckpointError, match="Put it back"):
        iter(build(source, D, [])).load_state_dict(list(map(saved, ranks)))


@pytest.mark.parametrize("source", [f"{ENDLESS}.batch(12)", "D.range(99).batch(4)"])
def test_states_from_different_steps_are_refused(source):
    first, second = started(source, 2, remainder="drop")
    next(first)
    with pytest.raises(fl.CheckpointError, match="different steps"):
        first.load_state_dict([saved(first), saved(second)])


def test_a_list_serves_a_pipeline_without_lanes_too():
    steps_of(ranks := started(source := "D.range(24).batch(6)", 2), 3)
    assert steps_of(started(source, 3, list(map(saved, ranks)))) == [[*range(18, 24)]]


def test_a_stage_that_counts_a_ranks_rows_needs_that_ranks_state():
    def rows(rank):
        return iter(build(f"{ENDLESS}.batch(12)", D, []).for_rank(rank, 2).unbatch().filter(bool))

    ranks = [rows(0), rows(1)]
    for iterator in ranks:
        list(itertools.islice(iterator, 20))
    (again := rows(1)).load_state_dict(states := list(map(saved, ranks)))
    assert plain(itertools.islice(again, 9)) == plain(itertools.islice(ranks[1], 9))
    with pytest.raises(fl.CheckpointError, match="all ranks' states"):
        again.load_state_dict(states[0])


@pytest.mark.parametrize("later", [D.cache, D.ignore_errors, lambda x: x.shuffle(3, 0)])
def test_a_stage_that_replays_a_ranks_steps_needs_the_same_number_of_ranks(later):
    def rank(number, ranks):
        return iter(later(D.range(96).batch(2).lanes(4).for_rank(number, ranks)))

    steps_of(old := [rank(0, 2), rank(1, 2)], 3)
    states, new = list(map(saved, old)), [rank(0, 2), rank(1, 2)]
    for iterator in new:
        iterator.load_state_dict(states)
    assert steps_of(new) == steps_of(old)
    with pytest.raises(fl.CheckpointError, match="world_size=2"):
        rank(0, 4).load_state_dict(states)


def test_a_feed_has_the_same_keys_at_every_step_and_goes_on_to_the_next_epoch():
    def feeds(ranks):
        batches = D.range(24).shuffle(seed=0).lanes(4).batch(8)
        return [Feed(batches.for_rank(rank, ranks)._node) for rank in range(ranks)]

    uninterrupted, old, new = feeds(1), feeds(4), feeds(2)
    expected = [steps_of(uninterrupted) for _ in range(2)]
    keys = [(*x.state_dict(), *x.state_dict()["lanes"]) for x in new]
    assert steps_of(old) == expected[0]
    for feed in new:
        feed.load_state_dict([x.state_dict() for x in old])
    assert [(*x.state_dict(), *x.state_dict()["lanes"]) for x in new] == keys
    assert steps_of(new) == expected[1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state | {"shared": state["shared"].replace("range", "ränge")},
        lambda state: state | {"lanes": {"0": state["lanes"]["0"][:-9]}},
        lambda state: state | {"lanes": {}},
        lambda state: state | {"version": 2},
        lambda state: {key: state[key] for key in list(state)[:3]},
        lambda state: [],
        lambda state: [state, None],
        json.dumps,
    ],
)
def test_a_damaged_state_is_refused(damage):
    iterator = iter(D.range(9).lanes(2))
    with pytest.raises(fl.CheckpointError):
        iterator.load_state_dict(damage(saved(iterator)))


def test_a_state_is_bound_to_its_lanes_and_its_files(write):
    paths = [write(f"{n}\n" * 50, f"{n}.txt") for n in range(10, 50)]
    next(iterator := iter(fl.TextLineDataset(paths).lanes(40).batch(80)))
    state = saved(iterator)
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        iter(fl.TextLineDataset(paths).lanes(20).batch(80)).load_state_dict(state)
    write("99\n" * 50, "10.txt")
    with pytest.raises(fl.CheckpointError, match=r"10\.txt has changed"):
        iter(fl.TextLineDataset(paths).lanes(40).batch(80)).load_state_dict(state)


@cases("lane_states_v1.json")
def test_orders_and_states_of_format_1_hold(case):
    dataset, rest = restored(case)
    assert rest == case["rest"]
    assert json.loads(json.dumps(plain(dataset.iterator(epoch=0)))) == case["first"]
