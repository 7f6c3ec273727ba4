import csv
import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.helpers import assert_resumes, exact, outcomes, plain, stream


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, name="a.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return parquet


@pytest.fixture
def reads(monkeypatch):
    """The row groups and columns that are asked of Arrow."""
    calls, iter_batches = [], pq.ParquetFile.iter_batches

    def spy(self, rows, groups, columns, *others):
        calls.append((*groups, columns))
        return iter_batches(self, rows, groups, columns, *others)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", spy)
    return calls


def test_lists_become_arrays_structs_dicts_and_nulls_gaps(parquet):
    columns = {
        "id": pa.array([1, 2], pa.int16()),
        "age": [None, 30],
        "name": ["a", None],
        "ids": [[1, 2], None],
        "place": [{"x": 1.5, "day": datetime.date(2024, 1, 31)}, None],
    }
    first, second = dataset = fl.ParquetDataset(parquet(columns))
    assert exact(first) == exact(
        {
            "id": np.int16(1),
            "age": np.float64("nan"),
            "name": "a",
            "ids": np.array([1, 2]),
            "place": {"x": np.float64(1.5), "day": np.datetime64("2024-01-31")},
        }
    )
    assert (second["age"], second["name"], second["ids"].size) == (30, "", 0)
    assert next(iter(dataset.batch(2)))["ids"].to_list() == [[1, 2], []]


@pytest.mark.parametrize("statistics", [True, False])
def test_a_dtype_is_the_same_in_every_row_group_and_file(parquet, statistics):
    options = {"row_group_size": 1, "write_statistics": statistics}
    paths = parquet({"n": [1, 2]}, **options), parquet({"n": [3, None]}, "b", **options)
    assert {type(row["n"]) for row in fl.ParquetDataset(paths)} == {np.float64}


def test_only_the_columns_and_row_groups_needed_are_read(parquet, reads):
    path = parquet({name: np.arange(3000) for name in "abc"}, row_group_size=1000)
    assert plain(fl.ParquetDataset(path).map(lambda row: row["b"]).skip(2998)) == [2998, 2999]
    assert reads == [(2, ["b"])]
    assert list(next(iter(fl.ParquetDataset(path, columns=["c", "a"])))) == ["c", "a"]
    with pytest.raises(ValueError, match=r"no column 'd'.*\['a', 'b', 'c'\]"):
        list(fl.ParquetDataset(path, columns=["d"]))


def test_rows_resume_and_have_random_access(parquet):
    paths = [parquet({"n": np.arange(9) + 9 * i}, f"{i}", row_group_size=4) for i in range(2)]
    assert_resumes(lambda: fl.ParquetDataset(paths, buffer_size=1, num_parallel_reads=2))
    dataset = fl.ParquetDataset(paths).map(lambda row: row["n"])
    assert (dataset.count(), dataset[13]) == (18, 13)
    assert plain(dataset.global_shuffle(1)) == plain(fl.Dataset.range(18).global_shuffle(1))


def test_a_later_file_is_held_to_the_first(parquet):
    paths = parquet({"n": [1]}), parquet({"n": [2.0, 2.5]}, "b"), parquet({"m": [1]}, "c")
    one, two, fraction, columns = outcomes(fl.ParquetDataset(paths))
    assert plain([one, two]) == [{"n": 1}, {"n": 2}]
    assert "b, row 1, column 'n'" in str(fraction)
    assert "to have the columns ['n']" in str(columns)
    declared = fl.ParquetDataset(paths[:2], column_types={"n": float})
    assert [row["n"] for row in declared] == [1, 2, 2.5]


def test_damage_comes_after_the_good_rows_and_says_where(parquet, write):
    path = parquet({"n": np.arange(200)}, row_group_size=100, write_page_checksum=True)
    data, second = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(1).column(0)
    data[second.data_page_offset + second.total_compressed_size // 10] ^= 1
    data[second.dictionary_page_offset + 100] ^= 1
    paths = write(bytes(data), "flipped"), write(bytes(data[:-9]), "cut")
    *rows, flipped, cut = outcomes(fl.ParquetDataset(paths))
    assert [row["n"] for row in rows] == list(range(100))
    assert (type(flipped), type(cut)) == (fl.DataLossError, fl.DataLossError)
    assert "flipped, row 100" in str(flipped)


def test_public_files_read_as_arrow_reads_them(public_data):
    paths = sorted((public_data / "parquet").glob("*/*.parquet"))
    for path in paths:
        assert stream(fl.ParquetDataset(path)) == stream(fl.Dataset.from_arrow(pq.read_table(path)))
    assert len(paths) == 10


def test_a_public_file_has_its_published_values(public_data):
    folder = public_data / "parquet" / "apache-parquet-testing"
    with open(folder / "delta_encoding_optional_column_expect.csv") as file:
        expected = list(csv.reader(file))[1:]

    def as_text(value):
        return value if isinstance(value, str) else "" if np.isnan(value) else str(int(value))

    rows = fl.ParquetDataset(folder / "delta_encoding_optional_column.parquet")
    assert [list(map(as_text, row.values())) for row in rows] == expected
