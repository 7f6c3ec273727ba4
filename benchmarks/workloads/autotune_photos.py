import functools

import numpy as np

from benchmarks.workload import BEST_PEER, FEEDLINE, Workload
from benchmarks.workloads import photos

WORKLOAD = Workload(
    "`photos` with `AUTOTUNE` for the map and for `prefetch`, against fixed settings.",
    2048,
    photos.load,
    photos.check,
    {BEST_PEER: 0.9},
)


def batches(threads, depth, path, files, rows):
    import feedline as fl

    prepare = photos.plain(fl, photos.features(fl, bytes, np.int64))
    images = fl.TFRecordDataset(path).map(prepare, threads)
    return images.batch(photos.BATCH).prefetch(depth).__iter__


WORKLOAD.contender(FEEDLINE)(functools.partial(batches, -1, -1))
for threads, depth in (1, 2), (2, 0), (2, 4), (3, 2), (4, 2), (8, 4):
    name = f"{threads} threads, prefetch {depth}"
    WORKLOAD.contender(name)(functools.partial(batches, threads, depth))
