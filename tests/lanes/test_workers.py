"""Lanes in worker processes."""

import itertools
import os
import signal

import numpy as np
import pytest

import feedline as fl
from tests.helpers import our_processes, plain, saved

D = fl.Dataset


def batches(path, log, executor, workers=2):
    def tokenize(line):
        with open(log, "a") as file:
            print(os.getpid(), line, file=file)
        return np.full(int(line) % 5, int(line))

    rows = fl.TextLineDataset(path).map(tokenize).filter(np.any).pack(4, "concat").shuffle(5, 0)
    options = fl.Options(max_threads=workers, external_state="ignore")
    return rows.lanes(8, executor).batch(8).with_options(options)


@pytest.fixture
def path(write):
    return write("".join(f"{n}\n" for n in range(1000, 1400)))


def test_workers_give_the_same_batches_and_make_each_call_once(path, tmp_path):
    with iter(batches(path, log := tmp_path / "log", "process").for_rank(1, 2, "uneven")) as own:
        found = plain(own)
    assert found == plain(batches(path, os.devnull, "thread").for_rank(1, 2, "uneven"))
    callers, lines = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert len(lines) == len(set(lines)) == 200
    assert len(set(callers) - {str(os.getpid())}) == 2
    assert not our_processes()


def test_a_state_moves_between_executors_and_outlives_a_worker(path):
    expected, seen, state = plain(batches(path, os.devnull, "thread")), [], None
    for executor in ("process", "thread", "process"):
        with iter(batches(path, os.devnull, executor)) as iterator:
            if state:
                iterator.load_state_dict(state)
            seen += plain(itertools.islice(iterator, 3))
            for worker in our_processes()[:1]:
                worker.send_signal(signal.SIGKILL)
            seen += plain(itertools.islice(iterator, 4))
            state = saved(iterator)
    assert seen == expected[:21]


def test_hidden_draws_differ_by_lane_and_epoch_and_not_by_workers():
    def epochs(workers):
        fl.set_seed(0)
        noise = D.range(32).map(lambda _: np.random.rand()).lanes(4, "process")
        noise = noise.with_options(fl.Options(max_threads=workers))
        first = plain(noise)
        with iter(noise) as second:
            return first + plain(second)

    assert len(set(found := epochs(1))) == 64
    assert epochs(2) == found


def test_a_stages_workers_are_shared_by_all_lanes():
    callers = D.range(64).map(lambda _: os.getpid(), 2, executor="process").lanes(16)
    with iter(callers) as iterator:
        assert len(set(plain(iterator))) == 2
