"""Parquet files whose schemas differ, and INT96 timestamps."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.parquet import schema as parquet_schema
from tests.helpers import outcomes, plain, stream

NOON = datetime.datetime(2024, 1, 31, 12)
TEXT_TO = lambda kind: pa.map_(pa.string(), kind)  # noqa: E731


@pytest.fixture
def files(tmp_path):
    def files(*tables, **options):
        for number, table in enumerate(tables):
            pq.write_table(pa.table(table), tmp_path / f"{number:03}.parquet", **options)
        return tmp_path

    return files


@pytest.fixture
def first_file_only(monkeypatch):
    monkeypatch.setattr(parquet_schema, "INFERENCE_BYTES", 1)
    monkeypatch.setattr(parquet_schema, "_SPREAD_FILES", 0)


def advice_in(error):
    return eval(re.search(r"column_types=(\{.*?\})", str(error))[1])


# Two files' columns, and the one column that they should read as.
UNIFIED = {
    "wider_ints": (np.int8([1]), [2**40], [1, 2**40]),
    "unsigned": (np.uint64([2**62 + 1]), [-1], [2**62 + 1, -1]),
    "floats": (np.float32([1]), [1e300], [1.0, 1e300]),
    "digits": (np.float32([1]), [0.1], [1.0, 0.1]),
    "int_and_float": ([1], [2.5], [1.0, 2.5]),
    "decimals": ([Decimal("1.5")], [Decimal("100.25")], [1.5, 100.25]),
    "decimal_and_float": ([Decimal("0.1")], [1e-30], [0.1, 1e-30]),
    "nulls": ([None], ["x"], [None, "x"]),
    "nulls_and_ints": ([None], [1], [None, 1]),
    "nulls_and_lists": ([None], [[1]], [None, [1]]),
    "nulls_and_structs": ([None], [{"b": 1}], [None, {"b": 1}]),
    "all_nan": ([np.nan], ["007"], [None, "007"]),
    "empty_lists": ([[]], [[1]], [[], [1]]),
    "null_items": ([[None]], [[1]], [[None], [1]]),
    "large": (["a"], pa.array(["b"], pa.large_string()), ["a", "b"]),
    "categories": (pa.array(["a"]).dictionary_encode(), ["b"], ["a", "b"]),
    "fixed": (pa.array([[1]], pa.list_(pa.int8(), 1)), [[2, 300]], [[1], [2, 300]]),
    "units": (np.array([1], "M8[ms]"), np.array([1], "M8[ns]"), np.array([10**6, 1], "M8[ns]")),
    "days": ([NOON.date()], [NOON], [NOON.replace(hour=0), NOON]),
    "field": ([{"a": 1}], [{"b": 3, "a": 2}], [{"a": 1, "b": None}, {"a": 2, "b": 3}]),
    "field_in_list": ([[{"a": 1}]], [[{"a": 2, "b": "x"}]], [[{"a": 1}], [{"a": 2, "b": "x"}]]),
    "maps": (
        pa.array([[("k", 1)]], TEXT_TO(pa.int8())),
        pa.array([[("k", 300)]], TEXT_TO(pa.int64())),
        pa.array([[("k", 1)], [("k", 300)]], TEXT_TO(pa.int64())),
    ),
}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("case", UNIFIED)
def test_files_read_as_one_table_of_their_values(case, step, files):
    *columns, whole = UNIFIED[case]
    dataset = fl.ParquetDataset(files(*({"a": x} for x in columns[::step])))
    expected = fl.Dataset.from_arrow(pa.table({"a": whole[::step]}))
    assert dataset.element_spec == expected.element_spec
    np.testing.assert_equal(list(dataset), list(expected))
    np.testing.assert_equal(dataset[1], expected[1])


def test_a_column_that_a_file_lacks_is_a_gap(files):
    folder = files({"id": [1], "old": ["x"]}, {"new": [5], "id": [2]})
    expected = [{"id": 1, "old": "x", "new": np.nan}, {"id": 2, "old": "", "new": 5.0}]
    assert repr(plain(fl.ParquetDataset(folder))) == repr(expected)
    only_new = fl.ParquetDataset(folder, columns=["new"]).global_shuffle(0)
    assert np.nansum([row["new"] for row in only_new]) == 5


@pytest.mark.parametrize(
    ("first", "later", "kinds", "right"),
    [
        ([7], ["007"], ("int64", "string"), ["7", "007"]),
        ([[1]], [["007"]], ("int64", "string"), [["1"], ["007"]]),
        ([[True]], [[5]], ("bool", "int64"), [[1], [5]]),
        (["a"], [b"\xff"], ("string", "binary"), [b"a", b"\xff"]),
        ([{"b": 0.5}], [{"b": "x"}], ("double", "string"), [{"b": "0.5"}, {"b": "x"}]),
        ([NOON], [NOON.replace(tzinfo=datetime.UTC)], ("[us]", "tz=UTC"), [NOON, NOON]),
    ],
)
def test_unlike_types_are_refused_with_advice_that_works(first, later, kinds, right, files):
    folder = files({"a": first, "n": [0]}, {"a": later, "n": [1]})
    message = r"column 'a.*{}.* in .*000.parquet, but .*{}.* in .*001".format(
        *map(re.escape, kinds)
    )
    with pytest.raises(fl.InvalidArgumentError, match=message) as caught:
        list(fl.ParquetDataset(folder))
    declared = fl.ParquetDataset(folder, column_types=advice_in(caught.value))
    assert [row["a"] for row in plain(declared)] == right
    assert list(fl.ParquetDataset(folder, columns=["n"])) == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    ("later", "message"),
    [({"m": [1]}, "to have the columns"), ({"N": [1], "k": [1]}, "'N' where other files have 'n'")],
)
def test_another_table_is_not_taken_for_gaps(later, message, files):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        list(fl.ParquetDataset(files({"n": [1], "k": [1]}, later)))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"a": [1]}, {"a": [2.5]}),
        ({"a": [1]}, {"a": ["7"]}),
        ({"a": np.int8([1])}, {"a": [300]}),
        ({"a": [1]}, {"a": np.uint64([2**63])}),
        ({"a": np.float32([1])}, {"a": [0.1]}),
        ({"a": [[True]]}, {"a": [[5]]}),
        ({"a": [None]}, {"a": [["x"]]}),
        ({"a": [{"b": 1}]}, {"a": [{"b": 2, "c": "new"}]}),
        ({"a": [[{"b": 1}]]}, {"a": [[{"b": 2, "c": "new"}]]}),
        ({"a": [1]}, {"a": [2], "b": [{"c": 3}]}),
    ],
)
@pytest.mark.usefixtures("first_file_only")
def test_a_file_beyond_the_sample_is_never_changed_to_fit(first, later, files):
    folder = files(first, later)
    _, error = outcomes(fl.ParquetDataset(folder))
    assert "001.parquet" in str(error)
    declared = fl.ParquetDataset(folder, column_types=advice_in(error))
    assert plain(declared)[1] == pa.table(later).to_pylist()[0]


def test_an_integer_is_not_rounded_because_other_files_have_decimals(files):
    folder = files({"a": [Decimal("1.5")]}, {"a": [2**53 + 1]})
    _, error = outcomes(fl.ParquetDataset(folder))
    declared = fl.ParquetDataset(folder, column_types=advice_in(error))
    assert plain(declared) == [{"a": "1.5"}, {"a": str(2**53 + 1)}]


@pytest.mark.parametrize(
    "kind", [pa.decimal128(38, 0), pa.decimal128(18, 0), pa.decimal128(38, 10)]
)
def test_a_decimal_id_is_not_rounded(files, kind):
    ids = [7, 2**53, -(2**53) - 1]
    folder = files({"a": pa.array(map(Decimal, ids), kind)})
    *exact, error = outcomes(fl.ParquetDataset(folder))
    assert exact == [{"a": 7.0}, {"a": 2.0**53}]
    assert "row 2" in str(error)

    def read(declared):
        return [row["a"] for row in plain(fl.ParquetDataset(folder, column_types=declared))]

    assert list(map(Decimal, read(advice_in(error)))) == read({"a": int}) == ids
    assert read({"a": float}) == list(map(float, ids))
    with pytest.raises(fl.InvalidArgumentError, match="cast the column"):
        list(fl.Dataset.from_arrow(pq.read_table(folder)))


def test_a_decimal_is_not_rounded_because_other_files_have_floats(files):
    folder = files({"a": [0.5]}, {"a": [Decimal(2**53 + 1)]})
    _, error = outcomes(fl.ParquetDataset(folder))
    declared = fl.ParquetDataset(folder, column_types=advice_in(error))
    assert plain(declared) == [{"a": "0.5"}, {"a": str(2**53 + 1)}]


def test_a_fraction_is_not_cut_from_a_decimal_that_is_declared_whole(files):
    (error,) = outcomes(fl.ParquetDataset(files({"a": [Decimal("1.5")]}), column_types={"a": int}))
    assert isinstance(error, fl.InvalidArgumentError)


def test_few_files_are_sampled_and_the_last_is_one(files, monkeypatch):
    folder, seen, opened = files(*[{"a": [1]}] * 39, {"a": [0.5]}), [], parquet_schema.opened
    monkeypatch.setattr(parquet_schema, "INFERENCE_BYTES", 2 * parquet_schema.MIN_FILE_COST)
    monkeypatch.setattr(parquet_schema, "opened", lambda file: seen.append(file) or opened(file))
    assert fl.ParquetDataset(folder).element_spec == {"a": fl.TensorSpec((), float)}
    assert len(seen) == 6


INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
FAR = np.array(["9999-12-31T23:59:59.999999", "0001-01-01T12", "1960-01-01T01", "NaT"], "M8[us]")
FINE = np.array(["2024-01-31T00:00:00.000000001", "1960-01-01T01:00:00.000000001"], "M8[ns]")


@pytest.mark.parametrize("times", [FAR, FINE], ids=["far", "fine"])
def test_int96_keeps_far_dates_or_else_nanoseconds(times, files):
    lists = pa.ListArray.from_arrays(np.arange(len(times) + 1), pa.array(times))
    table = pa.table({"at": times, "all": lists})
    dataset = fl.ParquetDataset(files(table, **INT96))
    assert stream(dataset) == stream(fl.Dataset.from_arrow(table))
    assert set(dataset.global_shuffle(0).map(lambda row: row["at"])) >= set(times[:2])


@pytest.mark.usefixtures("first_file_only")
def test_a_far_int96_beyond_the_sample_does_not_wrap(files):
    folder = files({"at": [NOON]}, {"at": FAR[:1]}, **INT96)
    _, error = outcomes(fl.ParquetDataset(folder))
    assert list(fl.ParquetDataset(folder, column_types=advice_in(error)))[1]["at"] == FAR[0]


def test_text_that_is_not_utf_8_is_read_as_the_error_advises(files):
    folder = files({"a": pa.array([b"ok", b"\xff"]).view(pa.string())})
    first, error = outcomes(fl.ParquetDataset(folder))
    assert first == {"a": "ok"}
    assert fl.ParquetDataset(folder, column_types=advice_in(error))[1] == {"a": b"\xff"}
