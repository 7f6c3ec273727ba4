import collections
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload, temporary_file
from benchmarks.workloads.clicks import FLOATS, INTEGERS, columns

FILES, BUFFER, BATCH, BUCKETS = 4, 100_000, 4096, 100_003
WINDOW = -(-BUFFER // BATCH) * BATCH
"""The peers have no shuffle buffer, and permute windows of this many rows."""
POLARS = "Polars"


def load(rows):
    import pyarrow.parquet

    table, paths = pyarrow.table(columns(rows)), [temporary_file(".parquet") for _ in range(FILES)]
    for number, path in enumerate(paths):
        part = table[rows * number // FILES : rows * (number + 1) // FILES]
        pyarrow.parquet.write_table(part, path)
    return paths, rows


def check(batches, paths, rows):
    dense, sparse = zip(*batches, strict=True)
    assert sum(len(batch) != BATCH for batch in dense) <= FILES
    dense, sparse, expected = np.concatenate(dense), np.concatenate(sparse), columns(rows)
    assert (dense.dtype, sparse.dtype) == (np.float32, np.int64)
    ids = np.stack([expected[name] % BUCKETS for name in INTEGERS], 1)
    keys = [
        x @ np.random.default_rng(0).integers(1 << 62, size=len(INTEGERS)) for x in (sparse, ids)
    ]
    assert not np.array_equal(*(x[:BATCH] for x in keys)), "not shuffled"
    ours, theirs = map(np.argsort, keys)
    assert np.array_equal(keys[0][ours], keys[1][theirs])
    counts = np.stack([expected[name] for name in FLOATS], 1)
    assert np.allclose(dense[ours[::16]], np.log1p(counts[theirs[::16]]), rtol=1e-5)


WORKLOAD = Workload(
    "Four Parquet files of 13 floats and 27 integers: log1p and a modulo, stacked; "
    "shuffle 100,000, batch 4,096.",
    2_000_000,
    load,
    check,
    {POLARS: 0.9},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(paths, rows):
    import feedline as fl

    def features(row):
        dense = np.log1p(np.stack([row[name] for name in FLOATS]))
        return dense, np.stack([row[name] for name in INTEGERS]) % BUCKETS

    return fl.ParquetDataset(paths).map(features).shuffle(BUFFER).batch(BATCH).__iter__


def permuted(dense, sparse):
    order = np.random.default_rng().permutation(len(dense))
    return dense.take(order, 0), sparse.take(order, 0)


def batches_of(dense, sparse):
    for start in range(0, len(dense), BATCH):
        yield dense[start : start + BATCH], sparse[start : start + BATCH]


@WORKLOAD.contender(POLARS)
def polars(paths, rows):
    """Its streaming engine decodes and computes on all cores, while NumPy stacks and permutes."""
    import polars as pl

    query = pl.scan_parquet(paths).select(pl.col(FLOATS).log1p(), pl.col(INTEGERS) % BUCKETS)

    def start():
        for frame in query.collect_batches(chunk_size=WINDOW):
            arrays = (frame.select(names).to_numpy(order="c") for names in (FLOATS, INTEGERS))
            yield from batches_of(*permuted(*arrays))

    return start


@WORKLOAD.contender(BY_HAND)
def by_hand(paths, rows):
    """Arrow's threads decode the columns, and a pool of threads does the rest, window by window."""
    import pyarrow.parquet

    def prepared(window):
        dense = np.empty((len(FLOATS), len(window)), np.float32)
        sparse = np.empty((len(INTEGERS), len(window)), np.int64)
        for name, out in zip(FLOATS, dense, strict=True):
            np.log1p(window[name].to_numpy(), out)
        for name, out in zip(INTEGERS, sparse, strict=True):
            ids = window[name].to_numpy()
            np.subtract(ids, ids // BUCKETS * BUCKETS, out)  # NumPy vectorises only the division.
        return permuted(np.ascontiguousarray(dense.T), np.ascontiguousarray(sparse.T))

    def start():
        windows = (
            x for path in paths for x in pyarrow.parquet.ParquetFile(path).iter_batches(WINDOW)
        )
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            submitted = (pool.submit(prepared, window) for window in windows)
            ahead = collections.deque(itertools.islice(submitted, os.cpu_count()))
            while ahead:
                ahead.extend(itertools.islice(submitted, 1))
                yield from batches_of(*ahead.popleft().result())

    return start
