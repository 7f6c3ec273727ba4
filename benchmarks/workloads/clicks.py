import numpy as np

from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE, Workload, temporary_file, tuned
from benchmarks.workloads.arrays import threaded_map

BATCH = 1024
FLOATS = [f"f{index:02}" for index in range(13)]
INTEGERS = [f"i{index:02}" for index in range(27)]


def columns(rows):
    """As in a log of clicks: counts, and ids from vocabularies of 2 to a hundred million."""
    generator = np.random.default_rng(0)
    floats = {name: generator.exponential(size=rows).astype(np.float32) for name in FLOATS}
    ids = {name: generator.integers(2 << index, size=rows) for index, name in enumerate(INTEGERS)}
    return floats | ids


def write(path, rows):
    import feedline as fl

    records = fl.Dataset.from_tensor_slices(columns(rows)).map(fl.io.serialize_example)
    with fl.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)


def load(rows):
    write(path := temporary_file(".tfrecord"), rows)
    return path, rows


def check(batches, path, rows):
    batches = [{name: np.ravel(values) for name, values in batch.items()} for batch in batches]
    assert {len(batch["f00"]) for batch in batches[:-1]} == {BATCH}
    for name, expected in columns(rows).items():
        found = np.concatenate([batch[name] for batch in batches])
        assert found.dtype == expected.dtype
        assert np.array_equal(found, expected)


def features(io, float32=np.float32, int64=np.int64):
    floats = dict.fromkeys(FLOATS, io.FixedLenFeature([], float32))
    return floats | dict.fromkeys(INTEGERS, io.FixedLenFeature([], int64))


WORKLOAD = Workload(
    "TFRecords of 13 float and 27 integer features, checksums verified, parsed per record, "
    "batch 1024.",
    400_000,
    load,
    check,
    {BEST_PEER: 4},
)


def parsed(path):
    import feedline as fl

    declared = features(fl.io)
    return fl.TFRecordDataset(path).map(lambda record: fl.io.parse_single_example(record, declared))


@WORKLOAD.contender(FEEDLINE)
def feedline(path, rows):
    return parsed(path).batch(BATCH).__iter__


@WORKLOAD.contender(BY_HAND)
def by_hand(path, rows):
    """Trusts that every record has these features, packed and in this order, and checks no key."""
    import numba

    from feedline.kernels.crc32c import crc32c

    @numba.njit
    def masked(data, start, stop):
        crc = crc32c(data, start, stop)
        return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF

    @numba.njit
    def number(data, at):
        return data[at] | data[at + 1] << 8 | data[at + 2] << 16 | np.int64(data[at + 3]) << 24

    @numba.njit(nogil=True)
    def after(data, at, count):
        for _ in range(count):
            at += 16 + number(data, at)
        return at

    @numba.njit(nogil=True)
    def parse(data, at, floats, integers):
        for row in range(floats.shape[1]):
            start, stop = at + 12, at + 12 + number(data, at)
            assert masked(data, at, at + 8) == number(data, at + 8)
            assert masked(data, start, stop) == number(data, stop)
            at = start + 3
            for column in range(len(floats)):
                floats[column, row], at = number(data, at + 13), at + 17
            for column in range(len(integers)):
                size, value = data[at + 12], 0
                for index in range(size):
                    value |= np.int64(data[at + 13 + index] & 0x7F) << 7 * index
                integers[column, row], at = value, at + 13 + size
            at = stop + 4

    def blocks():
        data, at = np.asarray(np.memmap(path, mode="r")), 0
        for done in range(0, rows, 8 * BATCH):
            yield data, at, (count := min(8 * BATCH, rows - done))
            at = after(data, at, count)

    def parsed(block):
        data, at, count = block
        floats = np.empty((len(FLOATS), count), np.uint32)
        parse(data, at, floats, integers := np.empty((len(INTEGERS), count), np.int64))
        return dict(zip(FLOATS + INTEGERS, [*floats.view(np.float32), *integers], strict=True))

    def start():
        for block in threaded_map(parsed, blocks()):
            for at in range(0, len(block[FLOATS[0]]), BATCH):
                yield {name: column[at : at + BATCH] for name, column in block.items()}

    return start


@WORKLOAD.contender("tf.data, plain", share=0.1)
def tf_plain(path, rows):
    import tensorflow as tf

    declared = features(tf.io, tf.float32, tf.int64)
    records = tf.data.TFRecordDataset(path)
    return records.map(lambda x: tf.io.parse_single_example(x, declared)).batch(BATCH).__iter__


@WORKLOAD.contender("tf.data, tuned")
def tf_tuned(path, rows):
    """Batches the records, and parses whole batches in parallel."""
    import tensorflow as tf

    declared = features(tf.io, tf.float32, tf.int64)
    batches = tf.data.TFRecordDataset(path, buffer_size=8 << 20).batch(BATCH)
    batches = batches.map(lambda x: tf.io.parse_example(x, declared), tf.data.AUTOTUNE)
    return tuned(batches)


@WORKLOAD.contender("DataLoader", share=0.01)
def torch_plain(path, rows):
    """The `tfrecord` package, which verifies no checksum."""
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import DataLoader

    kinds = dict.fromkeys(FLOATS, "float") | dict.fromkeys(INTEGERS, "int")
    return DataLoader(TFRecordDataset(path, None, kinds), BATCH).__iter__
