import contextlib
import weakref

import numpy as np

from benchmarks.workload import FEEDLINE, Workload
from benchmarks.workloads.arrays import load

BATCH, PLAIN, TUNED = 32, "tf.compat.v1", "tf.compat.v1, tuned"


def check(batches, x, y):
    features, labels = map(np.concatenate, zip(*batches, strict=True))
    assert np.array_equal(features, x)
    assert np.array_equal(labels, y)


WORKLOAD = Workload(
    "`Session.run(next_batch)` in a loop, on rows of 32 floats and a label, batch 32.",
    320_000,
    load,
    check,
    {PLAIN: 3, TUNED: 3},
)


def passes(graph, dataset, end):
    iterator, session = dataset.make_initializable_iterator(), graph.Session()
    next_batch = iterator.get_next()

    def batches():
        with contextlib.suppress(end):
            while True:
                yield session.run(next_batch)

    def start():
        session.run(iterator.initializer)
        # Initialising frees the last pass, which is left out of the time, as in other workloads.
        weakref.finalize(one_pass := batches(), session.run, iterator.initializer)
        return one_pass

    return start


@WORKLOAD.contender(FEEDLINE)
def feedline(x, y):
    import feedline as fl

    fl.graph.disable_eager_execution()
    return passes(fl.graph, fl.Dataset.from_tensor_slices((x, y)).batch(BATCH), fl.OutOfRangeError)


@WORKLOAD.contender(PLAIN)
def tf_plain(x, y):
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH)
    return passes(tf, batches, tf.errors.OutOfRangeError)


@WORKLOAD.contender(TUNED)
def tf_tuned(x, y):
    """Slices arrays that are batches already."""
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    batches = tf.data.Dataset.from_tensor_slices((x.reshape(-1, BATCH, 32), y.reshape(-1, BATCH)))
    return passes(tf, batches, tf.errors.OutOfRangeError)
