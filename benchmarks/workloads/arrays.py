"""Peers are imported where they are used, so that each process loads only its own."""

import collections
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE, Workload, tuned

BATCH = 256


def load(rows):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, 32), np.float32), random.integers(10, size=rows)


def collect(batches):
    """A pass as two arrays, having checked that every batch but the last is full."""
    features, labels = zip(*((np.asarray(x), np.asarray(y)) for x, y in batches), strict=True)
    assert {len(x) for x in features[:-1]} == {BATCH}
    return np.concatenate(features), np.concatenate(labels)


def check(batches, x, y):
    features, labels = collect(batches)
    assert np.mean(features[:, 0] == x[:, 0]) < 0.01, "not shuffled"
    ours, theirs = np.lexsort(features.T[:2]), np.lexsort(x.T[:2])
    assert np.array_equal(features[ours], x[theirs])
    assert np.array_equal(labels[ours], y[theirs])


WORKLOAD = Workload(
    "A million rows of 32 floats and a label: full shuffle, batch 256.",
    1_000_000,
    load,
    check,
    {BEST_PEER: 8, BY_HAND: 0.8},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(x, y):
    import feedline as fl

    return fl.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(BATCH).__iter__


def batches_of(blocks):
    for features, labels in blocks:
        for i in range(0, len(labels), BATCH):
            yield features[i : i + BATCH], labels[i : i + BATCH]


def threaded_map(function, jobs):
    """As `map`, a few jobs ahead, on all cores."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        running = collections.deque()
        for job in jobs:
            running.append(pool.submit(function, job))
            if len(running) > os.cpu_count():
                yield running.popleft().result()
        yield from (future.result() for future in running)


@WORKLOAD.contender(BY_HAND)
def by_hand(x, y, block=64 * BATCH):
    random = np.random.default_rng(0)

    def start():
        blocks = np.split(random.permutation(len(x)), range(block, len(x), block))
        return batches_of(threaded_map(lambda rows: (x.take(rows, 0), y.take(rows)), blocks))

    return start


@WORKLOAD.contender("tf.data, plain")
def tf_plain(x, y):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(BATCH).__iter__


@WORKLOAD.contender("tf.data, tuned")
def tf_tuned(x, y):
    """Shuffles indices, batches them and gathers."""
    import tensorflow as tf

    x, y = tf.constant(x), tf.constant(y)
    indices = tf.data.Dataset.range(len(x)).shuffle(len(x)).batch(BATCH)
    batches = indices.map(lambda i: (tf.gather(x, i), tf.gather(y, i)), tf.data.AUTOTUNE)
    return tuned(batches)


@WORKLOAD.contender("tf.data, over a permutation")
def tf_permuted(x, y):
    """Leaves the shuffle out of the pipeline: one permutation per pass, cut into batches."""
    import tensorflow as tf

    x, y = tf.constant(x), tf.constant(y)
    orders = tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(len(x))))
    batches = orders.rebatch(BATCH).map(lambda i: (tf.gather(x, i), tf.gather(y, i)))
    return tuned(batches)


@WORKLOAD.contender("DataLoader, plain", share=0.2)
def torch_plain(x, y):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    rows = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    return DataLoader(rows, BATCH, shuffle=True).__iter__


@WORKLOAD.contender("DataLoader, tuned")
def torch_tuned(x, y):
    """Fetches a batch of indices at a time."""
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

    rows = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    sampler = BatchSampler(RandomSampler(rows), BATCH, drop_last=False)
    return DataLoader(rows, batch_size=None, sampler=sampler).__iter__


@WORKLOAD.contender("Grain", share=0.1)
def grain_plain(x, y):
    import grain

    rows = grain.MapDataset.source(list(zip(x, y, strict=True))).shuffle(seed=0).batch(BATCH)
    return rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)).__iter__


@WORKLOAD.contender("torchdata")
def torchdata_tuned(x, y):
    from torch.utils.data import RandomSampler
    from torchdata import nodes

    indices = nodes.Batcher(nodes.SamplerWrapper(RandomSampler(x)), BATCH, drop_last=False)
    return nodes.Loader(nodes.Mapper(indices, lambda i: (x.take(i, 0), y.take(i)))).__iter__
