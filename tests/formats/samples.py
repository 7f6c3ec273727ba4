"""A file of numbered records in each format."""

import functools
import gzip
import io
import json
import tarfile
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.wire import frames

COUNT = 600
OLD, NEW = range(1000, 1000 + COUNT), range(2000, 2000 + COUNT)
"""Their files have equal sizes, which are larger than any buffer of the readers."""


class Format(NamedTuple):
    encode: Callable
    """From a range to the bytes of a file."""
    reader: Callable
    number: Callable
    """From an element to its number."""

    def read(self, names):
        return self.reader(names, buffer_size=1 << 14)


def texts(numbers):
    return [f"{number} " + "x" * 700 for number in numbers]


def lines(rows):
    return "".join(f"{row}\n" for row in rows).encode()


def parquet(numbers):
    table, sink = pa.table({"text": pa.array(texts(numbers), pa.string())}), io.BytesIO()
    pq.write_table(table, sink, 50, compression="none", use_dictionary=False)
    return sink.getvalue()


@functools.cache
def tar(numbers):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for number in numbers:
            archive.addfile(tarfile.TarInfo(f"{number}.txt"))
            archive.addfile(tarfile.TarInfo(f"{number}.cls"))
    return sink.getvalue()


def of_text(text):
    return int(text[:4])


def of_row(row):
    return of_text(row["text"])


FORMATS = {
    "text": Format(lambda x: lines(texts(x)), fl.TextLineDataset, of_text),
    "gzip": Format(lambda x: gzip.compress(lines(texts(x)), 0), fl.TextLineDataset, of_text),
    "csv": Format(lambda x: lines(["text", *texts(x)]), fl.CsvDataset, of_row),
    "json": Format(
        lambda x: lines(json.dumps({"text": text}) for text in texts(x)),
        fl.JsonLinesDataset,
        of_row,
    ),
    "fixed": Format(
        lambda x: "".join(texts(x)).encode(),
        lambda names, **options: fl.FixedLengthRecordDataset(names, 705, **options),
        of_text,
    ),
    "tfrecord": Format(
        functools.cache(lambda x: frames(map(str.encode, texts(x)))), fl.TFRecordDataset, of_text
    ),
    "parquet": Format(parquet, fl.ParquetDataset, of_row),
    "tar": Format(tar, fl.WebDataset, lambda sample: int(sample["__key__"])),
}
INDEXED = ["fixed", "tfrecord", "parquet"]
