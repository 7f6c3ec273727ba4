import zlib

import numpy as np

from benchmarks.workload import FEEDLINE, Workload, temporary_file, tuned

BATCH, BUCKETS, BOUNDARIES = 128, 50_000, [4, 8, 12, 16]
SIZES = [BATCH] * (len(BOUNDARIES) + 1)
LOOP = "a Python loop"


def load(rows):
    """Lines of 1 to 24 words, 9 on average. The words have Zipf's distribution."""
    generator = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwyp"))
    sizes = generator.poisson(np.log(np.arange(2, 30_002)) * 0.6) + 1
    words = np.array(["".join(generator.choice(letters, size)) for size in sizes], object)
    odds = 1 / np.arange(1, len(words) + 1)
    lengths = generator.gamma(3, 3, rows).clip(1, 24).round().astype(int)
    text = generator.choice(words, lengths.sum(), p=odds / odds.sum())
    with open(path := temporary_file(".txt"), "w") as file:
        file.writelines(" ".join(line) + "\n" for line in np.split(text, lengths.cumsum()[:-1]))
    return path, lengths


def check(batches, path, lengths):
    """The contenders hash differently, so each word need only keep one id."""
    with open(path) as file:
        lines = [line.split() for line in file]
    buckets = np.digitize(lengths, BOUNDARIES)
    waiting = [iter(np.flatnonzero(buckets == n).tolist()) for n in range(len(SIZES))]
    ids = {}
    for batch in map(np.asarray, batches):
        assert batch.dtype == np.int64
        for row in batch.tolist():
            words = lines[next(waiting[np.digitize(batch.shape[1], BOUNDARIES)])]
            assert row == [*map(ids.setdefault, words, row), *[0] * (len(row) - len(words))]
    assert not any(map(list, waiting))
    assert len(set(ids.values())) > len(ids) / 2


WORKLOAD = Workload(
    "Lines of a file split into words, hashed to ids, bucketed by length and padded, batch 128.",
    500_000,
    load,
    check,
    {LOOP: 5},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(path, lengths):
    import feedline as fl

    words = fl.TextLineDataset(path).map(fl.strings.split)
    ids = words.map(lambda words: fl.strings.to_hash_bucket_fast(words, BUCKETS))
    return ids.bucket_by_sequence_length(len, BOUNDARIES, SIZES).__iter__


@WORKLOAD.contender(LOOP)
def python_loop(path, lengths):
    """On bytes, which need no decoding, and with CRC-32 as its hash."""
    bucket_of, crc32 = np.digitize(range(100), BOUNDARIES).tolist(), zlib.crc32

    def padded(rows):
        batch = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for index, ids in enumerate(rows):
            batch[index, : len(ids)] = ids
        return batch

    def start():
        waiting = [[] for _ in SIZES]
        with open(path, "rb") as file:
            for line in file:
                ids = [crc32(word) % BUCKETS for word in line.split()]
                (rows := waiting[bucket_of[len(ids)]]).append(ids)
                if len(rows) == BATCH:
                    yield padded(rows)
                    rows.clear()
        yield from map(padded, filter(None, waiting))

    return start


def bucketed(ids):
    import tensorflow as tf

    return ids.bucket_by_sequence_length(lambda ids: tf.shape(ids)[0], BOUNDARIES, SIZES)


def hashed(lines):
    import tensorflow as tf

    return tf.strings.to_hash_bucket_fast(tf.strings.split(lines), BUCKETS)


@WORKLOAD.contender("tf.data, plain", share=0.05)
def tf_plain(path, lengths):
    import tensorflow as tf

    return bucketed(tf.data.TextLineDataset(path).map(hashed)).__iter__


@WORKLOAD.contender("tf.data, tuned", share=0.2)
def tf_tuned(path, lengths):
    """Splits and hashes large batches of lines in parallel."""
    import tensorflow as tf

    ids = tf.data.TextLineDataset(path).batch(4096).map(hashed, tf.data.AUTOTUNE).unbatch()
    return tuned(bucketed(ids.map(tf.identity)))
