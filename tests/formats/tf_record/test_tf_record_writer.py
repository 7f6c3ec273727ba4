import gc
import gzip
import os
import zlib

import pytest

import feedline as fl
from tests.helpers import plain
from tests.wire import frames

RECORDS = [b"first", b"", bytes(range(256))]


@pytest.mark.parametrize(
    ("options", "unpack"),
    [
        (None, bytes),
        ("GZIP", gzip.decompress),
        ("zlib", zlib.decompress),
        (fl.io.TFRecordOptions("ZLIB", compression_level=2), zlib.decompress),
    ],
)
def test_the_bytes_are_the_formats(options, unpack, tmp_path):
    with fl.io.TFRecordWriter(tmp_path / "a", options) as writer:
        for record in RECORDS:
            writer.write(record)
    assert unpack((tmp_path / "a").read_bytes()) == frames(RECORDS)
    assert plain(fl.TFRecordDataset(tmp_path / "a")) == RECORDS


def test_what_is_flushed_or_forgotten_is_written(tmp_path):
    writer = fl.io.TFRecordWriter(tmp_path / "a")
    writer.write(b"a")
    writer.flush()
    assert plain(fl.TFRecordDataset(tmp_path / "a")) == [b"a"]
    writer.write(b"b")
    del writer
    gc.collect()
    assert plain(fl.TFRecordDataset(tmp_path / "a")) == [b"a", b"b"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("size", [1, 1 << 21])
@pytest.mark.parametrize("options", [None, "GZIP"])
def test_a_full_disk_is_reported(size, options):
    with (
        pytest.raises(OSError, match="No space"),
        fl.io.TFRecordWriter("/dev/full", options) as out,
    ):
        out.write(os.urandom(size))
    with pytest.raises(OSError, match="No space"):
        out.write(b"more")


def test_a_closed_writer_and_a_record_that_is_no_bytes_are_refused(tmp_path):
    with (
        fl.io.TFRecordWriter(tmp_path / "a") as writer,
        pytest.raises(TypeError, match="serialize"),
    ):
        writer.write({"a": 1})
    with pytest.raises(fl.FailedPreconditionError):
        writer.write(b"late")


def test_a_dataset_is_written_whole(tmp_path):
    fl.experimental.TFRecordWriter(tmp_path / "a").write(fl.Dataset.from_tensor_slices(RECORDS))
    assert (tmp_path / "a").read_bytes() == frames(RECORDS)


def test_a_level_that_zlib_lacks_is_refused(tmp_path):
    with pytest.raises(fl.InvalidArgumentError, match="from 0 to 9"):
        fl.io.TFRecordWriter(tmp_path / "a", fl.io.TFRecordOptions("GZIP", compression_level=12))
