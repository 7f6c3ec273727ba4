"""Experiments depend on which rows `split` holds out, so that is pinned for every source."""

import gzip
import io
import json
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests import pipelines
from tests.helpers import GOLDEN, plain

D = fl.Dataset
COUNT = 60
NUMBERS = np.arange(COUNT)
LINES = "".join(f"{n}\n" for n in NUMBERS)
STORED = GOLDEN / "split_members.json"


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def database(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("create table numbers (n integer)")
        connection.executemany("insert into numbers values (?)", NUMBERS[:, None].tolist())
    return fl.SqlDataset("sqlite", path, "select n from numbers", (np.int64,)).map(lambda n: n)


def archive(path):
    with tarfile.open(path, "w") as tar:
        for n in NUMBERS:
            member = tarfile.TarInfo(f"{n}.txt")
            member.size = len(content := str(n).encode())
            tar.addfile(member, io.BytesIO(content))
    return fl.WebDataset(path).map(lambda sample: int(sample["__key__"]))


def table(path):
    pq.write_table(pa.table({"n": NUMBERS}), path, row_group_size=7)
    return fl.ParquetDataset(path).map(lambda row: row["n"])


def filled(dataset):
    list(dataset)
    return dataset


def counted(dataset):
    """Counting builds an index, where the format has one."""
    assert dataset.count() == COUNT
    return dataset


SOURCES = {
    "range": lambda path: D.range(COUNT),
    "arrays": lambda path: D.from_tensor_slices(NUMBERS),
    "sequence": lambda path: D.from_sequence(range(COUNT)),
    "generator": lambda path: D.from_generator(lambda: range(COUNT)),
    "pandas": lambda path: D.from_pandas(pd.Series(NUMBERS)),
    "arrow": lambda path: D.from_arrow(pa.array(NUMBERS)),
    "text": lambda path: fl.TextLineDataset(written(path, LINES)).map(int),
    "gzip": lambda path: fl.TextLineDataset(written(path, gzip.compress(LINES.encode()))).map(int),
    "two at a time": lambda path: fl.TextLineDataset(
        [written(path, LINES[:80]), written(path.with_name("more"), LINES[80:])],
        num_parallel_reads=2,
    ).map(int),
    "csv": lambda path: fl.CsvDataset(written(path, f"n\n{LINES}")).map(lambda row: row["n"]),
    "one parquet file": table,
    "sql": database,
    "tar": archive,
    "file cache": lambda path: filled(D.from_generator(lambda: range(COUNT)).cache(path)),
    "snapshot": lambda path: filled(D.range(COUNT).filter(lambda x: x >= 0).snapshot(path)),
    "asserted": lambda path: D.from_generator(lambda: range(COUNT)).assert_cardinality(COUNT),
    "fixed order": lambda path: pipelines.stored(D, "parquet", COUNT).global_shuffle(3, False),
    **{
        form: lambda path, form=form: pipelines.stored(D, form, COUNT) for form in pipelines.READERS
    },
}


def members(dataset):
    return [plain(part) for part in dataset.split([0.7, 0.2, 0.1], seed=5)[1:]]


@pytest.mark.parametrize("prepare", [lambda dataset: dataset, counted], ids=["new", "counted"])
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_holds_out_the_rows_that_it_always_has(source, prepare, tmp_path):
    dataset = prepare(SOURCES[source](tmp_path / "data"))
    assert members(dataset) == json.loads(STORED.read_text())[source]
