import os
import random
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.fingerprint.identity import Identity
from tests.helpers import full_message, outcomes, plain, saved

D = fl.Dataset
THREADS = {"num_parallel_calls": 2}
PROCESSES = {"num_parallel_calls": 2, "executor": "process"}
USES = {
    "in order": lambda items: items,
    "shuffle": lambda items: items.shuffle(8, seed=0).repeat(2),
    "global_shuffle": lambda items: items.skip(3).global_shuffle(seed=0),
    "split": lambda items: items.split([0.7, 0.3])[0].shuffle(seed=0),
    "shard": lambda items: items.shard(3, 1),
    "for_rank": lambda items: items.shuffle(seed=0).batch(4).for_rank(1, 2).unbatch(),
}


def sequence_of(fetch):
    class Items:
        def __len__(self):
            return 24

        def __getitem__(self, index):
            return fetch(index)

    return Items()


@pytest.mark.parametrize("options", [THREADS, PROCESSES], ids=["threads", "processes"])
@pytest.mark.parametrize("use", USES)
def test_workers_change_neither_the_stream_nor_states_nor_keys(use, options):
    squares = sequence_of(lambda index: index * index)
    alone, parallel = (USES[use](D.from_sequence(squares, **x)) for x in ({}, options))
    assert Identity.of(alone._node).key() == Identity.of(parallel._node).key()
    assert "on 2 " in parallel.explain()
    first, second = iter(alone), iter(parallel)
    assert [next(first) for _ in range(5)] == [next(second) for _ in range(5)]
    state = saved(first)
    assert saved(second) == state
    rest = plain(first)
    assert plain(second) == rest
    second.load_state_dict(state)
    assert plain(second) == rest


@pytest.mark.parametrize("use", USES)
def test_the_workers_fetch_the_items_that_are_needed_and_no_others(use):
    fetched = []

    def fetch(index):
        fetched.append((index, threading.current_thread() is threading.main_thread()))
        return index

    delivered = plain(USES[use](D.from_sequence(sequence_of(fetch), **THREADS)))
    assert sorted(fetched) == [(index, False) for index in sorted(delivered)]


def test_the_sequence_travels_to_a_worker_once_in_a_pass():
    class Arrivals:
        count = 0

        def __len__(self):
            return 50

        def __getitem__(self, index):
            return os.getpid(), self.count

        def __setstate__(self, state):
            self.count = int(os.environ.get("ARRIVALS", 0)) + 1
            os.environ["ARRIVALS"] = str(self.count)

    (items := Arrivals()).count = 0
    processes, counts = zip(*D.from_sequence(items, **PROCESSES).shuffle().repeat(3), strict=True)
    assert os.getpid() not in processes
    assert set(counts) == {1}


def noise(workers):
    rng = random.Random()
    items = sequence_of(lambda index: rng.random() + np.random.rand() + fl.random.uniform([]))
    return D.from_sequence(items, num_parallel_calls=workers, executor="process")


def test_draws_are_new_in_each_epoch_and_resume_exactly():
    first = plain(dataset := noise(2))
    second = [next(iterator := iter(dataset))]
    (resumed := iter(other := noise(1))).load_state_dict(saved(iterator))
    second += iterator
    assert plain(resumed) == second[1:]
    assert plain(other) == (third := plain(dataset))
    assert len({*first, *second, *third}) == 72


def test_an_items_draws_do_not_depend_on_the_ranks():
    batches = noise(1).shuffle(seed=0).batch(4)
    halves = [plain(batches.for_rank(rank, 2).iterator(epoch=0)) for rank in range(2)]
    assert np.hstack(halves).tolist() == plain(batches.iterator(epoch=0))


def test_a_file_cache_serves_the_pipeline_with_or_without_workers(tmp_path):
    def cached(**options):
        return D.from_sequence(range(9), **options).shuffle(seed=0).cache(tmp_path / "cache")

    expected, files = plain(cached(**PROCESSES)), sorted(tmp_path.rglob("*"))
    next(iterator := iter(cached()))
    (resumed := iter(cached(**PROCESSES))).load_state_dict(saved(iterator))
    assert plain(iterator) == plain(resumed) == expected[1:]
    assert sorted(tmp_path.rglob("*")) == files


def test_an_item_that_raises_or_kills_its_worker_fails_alone():
    items = sequence_of(lambda index: os._exit(1) if index == 5 else 1 / (index - 2))
    found = list(outcomes(D.from_sequence(items, **PROCESSES)))
    errors = {at: x for at, x in enumerate(found) if isinstance(x, Exception)}
    assert {at: type(x) for at, x in errors.items()} == {
        2: ZeroDivisionError,
        5: fl.WorkerDiedError,
    }
    assert all(f"on element {at}." in full_message(x) for at, x in errors.items())
    assert len(found) == 24
