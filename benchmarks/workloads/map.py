import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload
from benchmarks.workloads.arrays import BATCH, batches_of, collect, load, threaded_map


def check(batches, x, y):
    features, labels = collect(batches)
    kept = x[y != 0]
    expected = (kept - kept.mean(1, keepdims=True)) / kept.std(1, keepdims=True)
    assert np.array_equal(labels, y[y != 0])
    assert features.dtype == np.float32
    assert np.allclose(features, expected, atol=1e-5)


WORKLOAD = Workload(
    "The rows of `arrays`: a filter on the label, each row standardised by its own mean and "
    "deviation, batch 256.",
    1_000_000,
    load,
    check,
    {BY_HAND: 2},
)


def keep(x, y):
    return y != 0


def standardise(x, y):
    return (x - x.mean()) / x.std(), y


@WORKLOAD.contender(FEEDLINE)
def feedline(x, y):
    import feedline as fl

    return fl.Dataset.from_tensor_slices((x, y)).filter(keep).map(standardise).batch(BATCH).__iter__


@WORKLOAD.contender(BY_HAND)
def by_hand(x, y, block=64 * BATCH):
    """In place, on blocks that fit the cache, with `einsum` for the short sums."""

    def process(rows):
        features = x.take(rows, 0)
        features -= (np.einsum("ij->i", features) / 32)[:, None]
        features /= np.sqrt(np.einsum("ij,ij->i", features, features) / 32)[:, None]
        return features, y.take(rows)

    def start():
        kept = np.flatnonzero(y != 0)
        return batches_of(threaded_map(process, np.split(kept, range(block, len(kept), block))))

    return start


@WORKLOAD.contender("tf.data, plain", share=0.05)
def tf_plain(x, y):
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((x, y)).filter(keep)
    rows = rows.map(lambda x, y: ((x - tf.reduce_mean(x)) / tf.math.reduce_std(x), y))
    return rows.batch(BATCH).__iter__


@WORKLOAD.contender("tf.data, tuned")
def tf_tuned(x, y):
    """Slices large blocks, masks and standardises them whole, and cuts them into batches."""
    import tensorflow as tf

    x, y, block = tf.constant(x), tf.constant(y), 16 * BATCH

    def process(begin):
        features, labels = x[begin : begin + block], y[begin : begin + block]
        features, labels = features[labels != 0], labels[labels != 0]
        mean, variance = tf.nn.moments(features, [1], keepdims=True)
        return (features - mean) * tf.math.rsqrt(variance), labels

    blocks = tf.data.Dataset.range(0, len(x), block).map(process, tf.data.AUTOTUNE)
    return blocks.rebatch(BATCH).prefetch(tf.data.AUTOTUNE).__iter__


@WORKLOAD.contender("Grain", share=0.05)
def grain_plain(x, y):
    import grain

    rows = grain.MapDataset.source(list(zip(x, y, strict=True)))
    rows = rows.filter(lambda row: keep(*row)).map(lambda row: standardise(*row))
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return rows.to_iter_dataset(options).batch(BATCH).__iter__
