import functools
import time

import numpy as np

from benchmarks.workload import BEST_PEER, FEEDLINE, Workload


def check(batches, rows):
    assert np.array_equal(np.concatenate(list(batches)), np.arange(rows))


WORKLOAD = Workload(
    "A source that waits 5 ms an element, as remote storage does: `AUTOTUNE` against fixed counts.",
    16_000,
    lambda rows: (rows,),
    check,
    {BEST_PEER: 0.9},
)


def fetch(row):
    time.sleep(0.005)
    return row


def batches(threads, rows):
    import feedline as fl

    return fl.Dataset.range(rows).map(fetch, threads).batch(64).__iter__


WORKLOAD.contender(FEEDLINE)(functools.partial(batches, -1))
for threads in (2, 16, 32, 64, 128, 256, 512):
    share = min(1, threads / 64)
    WORKLOAD.contender(f"{threads} threads", share)(functools.partial(batches, threads))
