import hashlib
import zlib

import numpy as np

from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE, Workload


def checksum(number):
    return zlib.crc32(hashlib.md5(b"%d" % number).digest())


def check(elements, rows):
    assert list(map(int, elements)) == list(map(checksum, range(rows)))


WORKLOAD = Workload(
    "One number at a time through a function that can't be traced, unbatched.",
    500_000,
    lambda rows: (rows,),
    check,
    {BEST_PEER: 1},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(rows):
    import feedline as fl

    return fl.Dataset.range(rows).map(checksum).__iter__


@WORKLOAD.contender(BY_HAND)
def by_hand(rows):
    return lambda: map(checksum, range(rows))


@WORKLOAD.contender("tf.data", share=0.02)
def tf_plain(rows):
    import tensorflow as tf

    def call(number):
        return tf.numpy_function(lambda x: np.int64(checksum(x)), [number], tf.int64)

    return tf.data.Dataset.range(rows).map(call).__iter__


@WORKLOAD.contender("DataLoader", share=0.1)
def torch_plain(rows):
    from torch.utils.data import DataLoader

    return DataLoader(range(rows), batch_size=None, collate_fn=checksum).__iter__


@WORKLOAD.contender("Grain", share=0.2)
def grain_plain(rows):
    import grain

    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.MapDataset.range(rows).map(checksum).to_iter_dataset(options).__iter__


@WORKLOAD.contender("torchdata")
def torchdata_plain(rows):
    from torchdata import nodes

    return nodes.Loader(nodes.Mapper(nodes.IterableWrapper(range(rows)), checksum)).__iter__
