import functools
import multiprocessing
import os

import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload

BATCH, TURNS, ITEMS = 32, 25_000, 37_500
ONE_CORE, LOADER = "one core", "DataLoader"


def work(row):
    total = 0
    for turn in range(TURNS):
        total += turn & 7
    return np.full(ITEMS, int(row) + total, np.float32)


def check(batches, rows):
    found = np.concatenate([np.asarray(batch)[:, -1].copy() for batch in batches])
    assert np.array_equal(found - found[0], np.arange(rows))


WORKLOAD = Workload(
    "A map that holds the GIL for about 1 ms an element and returns 150 kB, batch 32.",
    2048,
    lambda rows: (rows,),
    check,
    {ONE_CORE: 1.7, LOADER: 1},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(rows):
    import feedline as fl

    # A trace would do the loop once and for all.
    results = fl.Dataset.range(rows).map(work, executor="process", vectorize=False)
    return results.batch(BATCH).__iter__


@WORKLOAD.contender(ONE_CORE)
def one_core(rows):
    import feedline as fl

    return fl.Dataset.range(rows).map(work, vectorize=False).batch(BATCH).__iter__


def last_items(start):
    return np.array([work(row)[-1:] for row in range(start, start + BATCH)])


@WORKLOAD.contender(f"{BY_HAND}, returning one number an element")
def ceiling(rows):
    """What the machine's cores can do when nothing has to be moved."""
    pool = multiprocessing.Pool()
    return functools.partial(pool.imap, last_items, range(0, rows, BATCH))


class Rows:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return self.rows

    def __getitem__(self, row):
        return work(row)


@WORKLOAD.contender(LOADER)
def torch_plain(rows):
    from torch.utils.data import DataLoader

    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(Rows(rows), BATCH, **workers).__iter__
