import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.files.locations import File
from feedline.formats.parquet import hive
from tests.helpers import assert_resumes, plain

ROWS = [{"x": n, "year": 2020 + n // 4, "label": "ab"[n // 2 % 2]} for n in range(8)]


@pytest.fixture
def table(tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), tmp_path / "run=3", ["year", "label"])
    (tmp_path / "run=3" / "_SUCCESS").touch()
    return tmp_path / "run=3"


def test_folders_and_patterns_give_the_partitions_below_them(table):
    for name in (
        table,
        f"{table}/",
        f"{table}/*/*/*.parquet",
        f"{table}/**/*.parquet",
        table.as_uri(),
    ):
        assert plain(fl.ParquetDataset(name)) == ROWS
    assert plain(fl.ParquetDataset(table / "year=2020"))[0] == {"x": 0, "label": "a"}
    first = min(table.glob("*/*/*"))
    assert plain(fl.ParquetDataset(first))[0] == {"x": 0}
    assert plain(fl.ParquetDataset(first, columns=["year", "x"]))[0] == {"year": 2020, "x": 0}
    names = fl.Dataset.list_files(f"{table}/*/*/*", shuffle=False)
    assert plain(fl.ParquetDataset(names)) == [{**row, "run": 3} for row in ROWS]


def test_they_are_columns_like_any_other(table):
    dataset = fl.ParquetDataset(table)
    assert plain(fl.ParquetDataset(table, columns=["label"]))[2] == {"label": "b"}
    assert plain(dataset.map(lambda row: row["year"])) == [row["year"] for row in ROWS]
    assert fl.ParquetDataset(table, columns=["year"])[7] == {"year": 2021}
    for other in (dataset.global_shuffle(0), dataset.lanes(3)):
        assert sorted(plain(other), key=lambda row: row["x"]) == ROWS
    assert fl.ParquetDataset(table, column_types={"year": str})[0]["year"] == "2020"
    assert_resumes(lambda: fl.ParquetDataset(table))


@pytest.mark.parametrize(
    "values",
    [
        [-1, 2**62],
        [1, None],
        [1.0, 0.25],
        [True, False],
        ["007", "12"],
        ["1.10", "1.1"],
        ["9" * 30, "1"],
        ["a/b=c d%20é+", None],
        [datetime.date(2024, 1, 31), None],
        ["2024-02-31"],
        [datetime.datetime(2024, 1, 31, 12, 30)],
    ],
    ids=str,
)
def test_a_partition_reads_as_the_column_that_was_written(values, tmp_path):
    written = pa.table({"x": range(len(values)), "key": values})
    pq.write_to_dataset(written, tmp_path, ["key"])
    dataset, expected = fl.ParquetDataset(tmp_path), fl.Dataset.from_arrow(written)
    assert dataset.element_spec == expected.element_spec
    np.testing.assert_equal(sorted(dataset, key=lambda row: row["x"]), list(expected))


def test_a_stored_column_wins_and_padded_numbers_can_be_declared(tmp_path):
    (folder := tmp_path / "month=01" / "x=9").mkdir(parents=True)
    pq.write_table(pa.table({"x": ["stored"]}), folder / "a.parquet")
    assert list(fl.ParquetDataset(tmp_path, column_types={"month": int})) == [
        {"x": "stored", "month": 1}
    ]


@pytest.mark.parametrize(
    "url", ["s3://b/t/k=a%2Fb/0.parquet?region=x/y=z/", "https://h/t/k%3Da%252Fb/0.parquet?s=a/b"]
)
def test_a_url_s_options_and_escapes_are_no_part_of_a_value(url):
    assert hive.partition_of(File(url)) == {"k": "a/b"}


def test_a_folder_at_a_url_has_them(table):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.put(str(table), "/hive", recursive=True)
    try:
        assert plain(fl.ParquetDataset("memory://hive")) == ROWS
    finally:
        memory.rm("/hive", recursive=True)
