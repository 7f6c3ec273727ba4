import os
import random

import pytest

import feedline as fl
from feedline.fingerprint.identity import Identity
from tests.helpers import assert_resumes, plain, saved, stream

D = fl.Dataset
THREADS = {"num_parallel_calls": 2}
PROCESSES = {"num_parallel_calls": 2, "executor": "process"}
both = pytest.mark.parametrize("options", [THREADS, PROCESSES], ids=["threads", "processes"])


def untraced(x):
    return os.path.basename(f"a/{60 // (int(x) - 7)}") > "2"


@both
@pytest.mark.parametrize("predicate", [lambda x: x % 3 == 0, lambda x: x < 0, untraced])
def test_workers_change_neither_elements_nor_errors_nor_keys(predicate, options):
    alone, parallel = (D.range(300).filter(predicate, **x) for x in ({}, options))
    assert stream(parallel) == stream(alone)
    assert Identity.of(alone._node).key() == Identity.of(parallel._node).key()
    assert "on 2 " in parallel.explain()


def test_it_resumes_at_each_position():
    assert_resumes(lambda: D.range(40).shuffle(9, seed=0).filter(untraced, **THREADS))


@both
def test_states_move_between_a_filter_with_workers_and_one_without(options):
    def build(**options):
        return iter(D.range(8, 200).filter(lambda x: repr(x)[-2] in "147", **options))

    for one, other in [(build(), build(**options)), (build(**options), build())]:
        for _ in range(20):
            next(one)
        other.load_state_dict(saved(one))
        assert plain(other) == plain(one)


def test_a_predicates_draws_in_processes_may_decide_the_rows_of_ranks_and_states():
    def halved(workers):
        fl.set_seed(0)
        options = PROCESSES | {"num_parallel_calls": workers}
        return D.range(200).filter(lambda x: random.random() < 0.5, **options).batch(2, True)

    whole = plain(dataset := halved(1))
    assert plain(dataset) != whole
    for rank in range(2):
        part = halved(2).for_rank(rank, 2)
        for _ in range(2):  # The second pass is checked against the first.
            assert plain(part.iterator(epoch=0)) == [[pair[rank]] for pair in whole]
    next(iterator := iter(halved(2)))
    (resumed := iter(halved(1))).load_state_dict(saved(iterator))
    assert plain(resumed) == whole[1:]


def test_on_threads_they_may_not():
    with pytest.raises(fl.CheckpointError, match=r"draws from random\.random"):
        iter(D.range(9).filter(lambda x: random.random() < 0.5, **THREADS)).state_dict()
