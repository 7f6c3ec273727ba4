import csv
import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats import inference
from feedline.formats.arrow.reader import ArrowParser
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


def repeated(words, indices):
    return pa.array(words).take(pa.array(indices))


LONG = ["a" * 5000, "b" * 5000, "short"]
LATE = repeated(LONG, [2] * 3000 + [0, 1, None] * 1000)
SWELLING = {
    "late": (LATE, {}),
    "in_lists": (pa.ListArray.from_arrays(np.arange(0, 6001, 2), LATE), {}),
    "in_structs": (pa.StructArray.from_arrays([LATE], ["text"]), {}),
    "in_maps": (pa.MapArray.from_arrays(np.arange(6001), pa.repeat("k", 6000), LATE), {}),
    "large": (LATE.cast(pa.large_string()), {}),
    "categories": (LATE.dictionary_encode(), {}),
    "prefixes": (LATE[3000:], {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "zeros": (pa.array([np.zeros(1000, int)] * 1000), {}),
}


@pytest.mark.parametrize("case", SWELLING)
def test_values_that_take_no_room_in_the_file_still_come_in_small_blocks(
    case, parquet, monkeypatch
):
    column, options = SWELLING[case]
    sizes, parse = [], ArrowParser.parse

    def measured(self, records):
        block = parse(self, records)
        sizes.append(sum(x.nbytes for x in block.columns))
        return block

    monkeypatch.setattr(ArrowParser, "parse", measured)
    dataset = fl.ParquetDataset(parquet({"a": column}, **options), buffer_size=1 << 18)
    expected = fl.Dataset.from_arrow(pa.table({"a": column}))
    assert stream(dataset) == stream(expected)
    assert len(sizes) < 100
    assert max(sizes) < 1 << 19
    assert stream(dataset.global_shuffle(0).take(9)) == stream(expected.global_shuffle(0).take(9))


def test_a_wider_table_is_not_read_in_more_blocks(parquet, monkeypatch):
    monkeypatch.setattr(inference, "_COLUMNS_IN_A_BLOCK", 2)
    rows, parse = [], ArrowParser.parse
    monkeypatch.setattr(ArrowParser, "parse", lambda self, x: rows.append(len(x)) or parse(self, x))
    options = fl.Options(block_bytes=1600)
    for width in (2, 20):
        path = parquet({f"c{n}": np.zeros(200) for n in range(width)}, f"{width}")
        assert len(list(fl.ParquetDataset(path).with_options(options))) == 200
    assert rows == [100] * 4


@pytest.mark.parametrize("repeats", [1, 2000])
def test_views_of_text_can_be_shuffled_and_cut_into_lanes(repeats, parquet):
    text, words = pa.string_view(), ["a" * 3000, None, "b"] * repeats
    columns = {
        "text": pa.array(words, text),
        "bytes": pa.array([b"x", b"y", None] * repeats, pa.binary_view()),
        "list": pa.array([[word] for word in words], pa.list_(text)),
        "struct": pa.array(
            [{"a": word, "b": str(n)} for n, word in enumerate(words)],
            pa.struct({"a": text, "b": text}),
        ),
    }
    try:
        rows = fl.ParquetDataset(parquet(columns, write_batch_size=10_000))
    except pa.ArrowNotImplementedError:
        pytest.skip("This version of Arrow can't write views.")
    expected = sorted(map(repr, plain(rows)))
    assert rows[2]["struct"] == {"a": "b", "b": "2"}
    assert sorted(map(repr, plain(rows.global_shuffle(0)))) == expected
    assert sorted(map(repr, plain(rows.lanes(2)))) == expected
