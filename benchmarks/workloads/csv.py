import atexit
import csv
import os
import random
import tempfile
import zipfile

import numpy as np

from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE, Workload, tuned

BATCH, BUFFER = 256, 10_000
COLUMNS = {
    "month": 1,
    "day": 2,
    "dep_delay": 5,
    "arr_delay": 8,
    "carrier": 9,
    "origin": 12,
    "dest": 13,
    "air_time": 14,
    "distance": 15,
    "hour": 16,
}
TEXT = ("carrier", "origin", "dest")
WITH_GAPS = ("dep_delay", "arr_delay", "air_time")


def load(rows):
    """The first rows of the table, unpacked, since not every peer reads a zip file."""
    from examples import sample_data  # It imports feedline, which would delay the peers.

    with zipfile.ZipFile(sample_data.flights()) as archive:
        lines = archive.read("flights.csv").splitlines(keepends=True)
    with tempfile.NamedTemporaryFile(suffix=".csv", delete=False) as file:
        file.writelines(lines[: rows + 1])
    atexit.register(os.remove, file.name)
    return (file.name,)


def typed(name, cell):
    if name in TEXT:
        return cell
    return float("nan" if cell == "NA" else cell) if name in WITH_GAPS else int(cell)


def read_rows(path):
    with open(path, newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for row in rows:
            yield {name: typed(name, row[index]) for name, index in COLUMNS.items()}


def check(batches, path):
    def spelt(values):
        return repr([x.decode() if isinstance(x, bytes) else x for x in values])

    batches = [[np.asarray(batch[name]).tolist() for name in COLUMNS] for batch in batches]
    assert {len(batch[0]) for batch in batches[:-1]} == {BATCH}
    found = [spelt(row) for batch in batches for row in zip(*batch, strict=True)]
    expected = [spelt(row.values()) for row in read_rows(path)]
    assert found[:BATCH] != expected[:BATCH], "not shuffled"
    assert sorted(found) == sorted(expected)


WORKLOAD = Workload(
    "Ten of the flights table's nineteen columns, three of them text: shuffle 10,000, batch 256.",
    336_776,
    load,
    check,
    {BEST_PEER: 3},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(path):
    import feedline as fl

    return fl.CsvDataset(path, select_cols=list(COLUMNS)).shuffle(BUFFER).batch(BATCH).__iter__


@WORKLOAD.contender(BY_HAND)
def by_hand(path):
    """Reads the whole file on all cores, and shuffles it within windows."""
    import pyarrow.csv

    options = pyarrow.csv.ConvertOptions(include_columns=list(COLUMNS), auto_dict_encode=True)
    generator = np.random.default_rng(0)

    def as_array(column):
        column = column.combine_chunks()
        if pyarrow.types.is_dictionary(column.type):
            return column.dictionary.to_numpy(zero_copy_only=False)[column.indices.to_numpy()]
        return column.to_numpy(zero_copy_only=False)

    def start():
        table = pyarrow.csv.read_csv(path, convert_options=options)
        columns = {name: as_array(table[name]) for name in COLUMNS}
        for begin in range(0, len(table), 40 * BATCH):
            rows = begin + generator.permutation(min(40 * BATCH, len(table) - begin))
            window = {name: column.take(rows) for name, column in columns.items()}
            for i in range(0, len(rows), BATCH):
                yield {name: column[i : i + BATCH] for name, column in window.items()}

    return start


def tf_defaults():
    return ["" if name in TEXT else np.nan if name in WITH_GAPS else 0 for name in COLUMNS]


def named(*columns):
    return dict(zip(COLUMNS, columns, strict=True))


@WORKLOAD.contender("tf.data, plain", share=0.25)
def tf_plain(path):
    import tensorflow as tf

    rows = tf.data.experimental.CsvDataset(
        path, tf_defaults(), header=True, na_value="NA", select_cols=list(COLUMNS.values())
    )
    return rows.shuffle(BUFFER).batch(BATCH).map(named).__iter__


@WORKLOAD.contender("tf.data, tuned")
def tf_tuned(path):
    """Shuffles and batches lines, and decodes whole batches in parallel."""
    import tensorflow as tf

    def decode(lines):
        columns = list(COLUMNS.values())
        return named(*tf.io.decode_csv(lines, tf_defaults(), na_value="NA", select_cols=columns))

    lines = tf.data.TextLineDataset(path, buffer_size=1 << 20).skip(1).shuffle(BUFFER).batch(BATCH)
    return tuned(lines.map(decode, tf.data.AUTOTUNE))


@WORKLOAD.contender("DataLoader", share=0.25)
def torch_plain(path):
    from torch.utils.data import DataLoader, IterableDataset

    class Rows(IterableDataset):
        def __iter__(self):
            buffer = []
            for row in read_rows(path):
                buffer.append(row)
                if len(buffer) == BUFFER:
                    slot = random.randrange(BUFFER)
                    buffer[slot], buffer[-1] = buffer[-1], buffer[slot]
                    yield buffer.pop()
            random.shuffle(buffer)
            yield from buffer

    return DataLoader(Rows(), BATCH).__iter__
