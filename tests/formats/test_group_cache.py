"""`global_shuffle` of more Parquet than `ram_budget` holds."""

import collections
import errno
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.files import spill
from feedline.formats.parquet.file import ParquetFile
from tests.helpers import outcomes, plain

SMALL = fl.Options(ram_budget=20_000, block_bytes=4000)
ROWS = 600


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_MIN_FILE_BYTES", 1 << 14)
    numbers = range(ROWS)
    columns = {
        "n": numbers,
        "text": [f"{n:0100}" for n in numbers],
        "label": pa.array([f"class {n // 70}" for n in numbers]).dictionary_encode(),
        "turns": [[{"role": str(n)}] * (n % 3) for n in numbers],
        "box": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4 * ROWS).reshape(-1, 2, 2)),
    }
    pq.write_table(pa.table(columns), tmp_path / "a", row_group_size=60, write_page_checksum=True)
    return tmp_path / "a"


@pytest.fixture
def decodings(monkeypatch):
    counts, compact_batches = collections.Counter(), ParquetFile.compact_batches

    def spy(self, group, names, size):
        counts[group] += "text" in names
        return compact_batches(self, group, names, size)

    monkeypatch.setattr(ParquetFile, "compact_batches", spy)
    return counts


@pytest.mark.parametrize(
    "then",
    [
        lambda rows: rows.repeat(2),
        lambda rows: rows.lanes(3),
        lambda rows: rows.batch(10).for_rank(1, 2),
    ],
)
def test_no_row_group_is_decoded_more_than_twice(path, decodings, then):
    in_memory = plain(then(fl.ParquetDataset(path).global_shuffle(0)))
    assert set(decodings.values()) == {1}
    decodings.clear()
    assert plain(then(fl.ParquetDataset(path).global_shuffle(0)).with_options(SMALL)) == in_memory
    assert max(decodings.values()) <= 2


def test_a_row_group_past_the_budget_is_not_held_unless_for_look_ups(path, decodings):
    rows = fl.ParquetDataset(path).with_options(fl.Options(ram_budget=100))
    assert (rows[3]["n"], rows[4]["n"], decodings) == (3, 4, {0: 1})
    decodings.clear()
    assert sorted(row["n"] for row in rows.global_shuffle(0)) == list(range(ROWS))
    assert set(decodings.values()) == {1}


def test_lanes_need_no_disk_for_data_that_fits_the_budget(path, monkeypatch):
    monkeypatch.delattr(spill.Spill, "append")
    rows = fl.ParquetDataset(path).global_shuffle(0).lanes(50)
    assert len(list(rows.with_options(fl.Options(ram_budget=1 << 19)))) == ROWS


def test_a_block_reads_the_footer_once_for_all_of_its_row_groups(path, monkeypatch):
    rows, opened, open_file = fl.ParquetDataset(path).global_shuffle(0), [], ParquetFile.__init__
    monkeypatch.setattr(ParquetFile, "__init__", lambda *x: opened.append(open_file(*x)))
    assert (len(list(rows)), len(opened)) == (ROWS, 1)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It counts open files by /proc.")
def test_the_temporary_files_end_with_the_pass(path):
    rows = fl.ParquetDataset(path).global_shuffle(0).batch(100).with_options(SMALL)
    before = len(os.listdir("/proc/self/fd"))
    with iter(rows.with_options(fl.Options(max_threads=2))) as batches:
        # Two threads may share each decoding. The third batch has to go back to the groups.
        next(batches), next(batches)
        kept = next(batches)
        assert len(os.listdir("/proc/self/fd")) > before
    assert len(os.listdir("/proc/self/fd")) <= before
    assert list(kept["text"]) == [f"{n:0100}" for n in kept["n"]]


def test_a_damaged_row_group_fails_only_its_own_rows(path):
    data, text = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(2).column(1)
    data[text.dictionary_page_offset + 100] ^= 1
    path.write_bytes(data)
    found = list(outcomes(fl.ParquetDataset(path).global_shuffle(0).with_options(SMALL)))
    good = sorted(row["n"] for row in found if not isinstance(row, fl.DataLossError))
    assert (len(found), good) == (ROWS, [*range(120), *range(180, ROWS)])


def test_a_full_disk_names_the_cure_and_is_not_ignored(path, monkeypatch):
    def full(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill.tempfile, "TemporaryFile", full)
    with pytest.raises(fl.Error, match=r"No space left.*TMPDIR"):
        list(fl.ParquetDataset(path).global_shuffle(0).ignore_errors().with_options(SMALL))


def test_explain_says_how_a_rank_can_read_only_its_share(path):
    def advice(rows):
        return rows.batch(8).for_rank(0, 2, remainder="uneven").explain()

    rows = fl.ParquetDataset(path)
    assert "decodes all row groups" in advice(rows.global_shuffle(0))
    assert "decodes all row groups" in advice(rows.global_shuffle(0).lanes(2))
    assert "lanes(n)" in advice(rows.shuffle(100, seed=0))
    assert "lanes(n)" not in advice(rows.shuffle(100, seed=0).lanes(2))
