"""Each operator alone, on numbers, then batch 256. Both libraries run the same source.

As a program, this is one library's process: it answers each operator's name with the rate of a
first pass and a checksum.
"""

import sys
import zlib

import numpy as np

from benchmarks.measure import rate, seconds

ROWS = 200_000
FEW_ROWS = 20_000  # Where tf.data takes many seconds a pass. Both libraries get the same.
TARGET = 3

# `D` is the library's `Dataset`, `x` is `D.range(n)`, and `E` its `experimental` module.
OPERATORS = {
    "range": "x",
    "counter": "D.counter().take(n)",
    "random": "D.random(0).take(n)",
    "from_tensors": "D.from_tensors(np.int64(1)).repeat(n)",
    "from_tensor_slices": "D.from_tensor_slices(np.arange(n))",
    "from_generator": "D.from_generator(lambda: range(n), output_types=np.int64)",
    "zip": "D.zip(x, x)",
    "sample_from_datasets": "D.sample_from_datasets([x, x], [0.25, 0.75], seed=0)",
    "choose_from_datasets": "D.choose_from_datasets([x, x], D.range(2).repeat(n))",
    "map": "x.map(lambda i: i * 2 + 1)",
    "filter": "x.filter(lambda i: i % 3 != 0)",
    "flat_map, of 10": "D.range(0, n, 10).flat_map(lambda i: D.range(i, i + 10))",
    "flat_map, of 1000": "D.range(0, n, 1000).flat_map(lambda i: D.range(i, i + 1000))",
    "flat_map, of slices": "x.batch(10).flat_map(D.from_tensor_slices)",
    "interleave, of 10": "D.range(0, n, 10).interleave(lambda i: D.range(i, i + 10), 4)",
    "interleave, of 1000": "D.range(0, n, 1000).interleave(lambda i: D.range(i, i + 1000), 4)",
    "unbatch": "x.batch(10).unbatch()",
    "rebatch": "x.batch(10).rebatch(256)",
    "padded_batch": "x.batch(10).padded_batch(256, [12])",
    "ragged_batch": "x.batch(10).ragged_batch(256)",
    "sparse_batch": "x.batch(10).sparse_batch(256, [12])",
    "bucket_by_sequence_length": "x.bucket_by_sequence_length("
    "lambda i: int32(i % 9), [3, 6], [256] * 3)",
    "window": "x.window(10).flat_map(lambda w: w.batch(10))",
    "window, sliding": "x.window(10, 1, drop_remainder=True).flat_map(lambda w: w.batch(10))",
    "group_by_window": "x.group_by_window(lambda i: i % 4, lambda key, w: w.batch(256), 256)",
    "group_by_reducer": "x.apply(E.group_by_reducer(lambda i: i % 4, E.Reducer("
    "lambda key: np.int64(0), lambda total, i: total + i, lambda total: total)))",
    "shuffle": "x.shuffle(10_000, 0)",
    "repeat": "D.range(100).repeat(n // 100)",
    "take": "x.take(n - 5)",
    "skip": "x.skip(5)",
    "take_while": "x.take_while(lambda i: i < n - 5)",
    "scan": "x.scan(np.int64(0), lambda total, i: (total + i, total))",
    "shard": "x.shard(2, 1)",
    "concatenate": "x.concatenate(x)",
    "enumerate": "x.enumerate()",
    "unique": "x.unique()",
    "rejection_resample": "x.rejection_resample(lambda i: i % 2, [0.25, 0.75], [0.5, 0.5], 0)",
    "ignore_errors": "x.ignore_errors()",
    "assert_cardinality": "x.apply(E.assert_cardinality(n))",
    "cache": "x.cache()",
    "prefetch": "x.prefetch(E.AUTOTUNE)",
}
BATCHING = ("rebatch", "padded_batch", "ragged_batch", "sparse_batch", "bucket", "group_by_window")
SLOW = (
    "counter",
    "from_generator",
    "sample",
    "map",
    "filter",
    "bucket",
    "window, ",
    "group",
    "rejection",
    "scan",
    "take_while",
)
RANDOM = ("random", "sample_from_datasets", "shuffle", "rejection_resample")


def rows_for(operator):
    return FEW_ROWS if operator.startswith(SLOW) else ROWS


def build(operator, library):
    rows = rows_for(operator)
    if library == "feedline":
        import feedline as data

        int32 = np.int32
    else:
        import tensorflow as tf

        data, int32 = tf.data, lambda value: tf.cast(value, tf.int32)
    names = {"D": data.Dataset, "E": data.experimental, "np": np, "n": rows, "int32": int32}
    dataset = eval(OPERATORS[operator], names | {"x": data.Dataset.range(rows)})
    return dataset if operator.startswith(BATCHING) else dataset.batch(256)


def digest(batches):
    """A checksum of the numbers in a pass, in their order."""
    checksum = 0
    for batch in batches:
        for leaf in batch if isinstance(batch, tuple) else [batch]:
            numbers = np.asarray(getattr(leaf, "values", leaf), np.int64)
            checksum = zlib.crc32(numbers.tobytes(), checksum)
    return checksum


def serve(library):
    """Reads an operator's name, and then an empty line for each run."""
    for line in sys.stdin:
        if operator := line.strip():
            dataset, rows = build(operator, library), rows_for(operator)
            print(rows / seconds(dataset.__iter__), flush=True)
            print(0 if operator in RANDOM else digest(dataset), flush=True)
        else:
            print(rate(dataset.__iter__, rows), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
