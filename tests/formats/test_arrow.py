import datetime
import decimal
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.data import nest
from feedline.data.spec import leaf_spec
from tests.helpers import assert_resumes, exact, plain

DAY = datetime.date(2024, 2, 29)
POINT = pa.struct({"x": pa.int8(), "tag": pa.string()})
MATRICES = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1, 2], pa.uint8()), [np.uint8(1), np.uint8(2)]),
        (pa.array([1, None]), [1.0, np.nan]),
        (pa.array([True, None]), [1.0, np.nan]),
        (pa.array([None, None]), [np.nan, np.nan]),
        (pa.array(["a", None]), ["a", ""]),
        (pa.array(["a", None], pa.string_view()), ["a", ""]),
        (pa.array([b"ab", None], pa.binary(2)), [b"ab", b""]),
        (pa.array(["a", None]).dictionary_encode(), ["a", ""]),
        (pa.array([decimal.Decimal("0.3"), None]), [0.3, np.nan]),
        (pa.array([DAY, None]), np.array([DAY, "NaT"], "M8[D]")),
        (pa.array([60, None], pa.timestamp("s", "Asia/Tokyo")), np.array([60, "NaT"], "M8[s]")),
        (pa.array([60, None], pa.time32("s")), np.array([60, "NaT"], "m8[s]")),
        (pa.array([[1, 2], None]), [np.array([1, 2]), np.zeros(0, int)]),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [[1.0, 2.0], [np.nan, np.nan]]),
        (pa.array([[[1], []], []]), [fl.Ragged([1], [0, 1, 1]), fl.Ragged(np.int64([]), [0])]),
        (pa.array([(1, "a"), None], POINT), [{"x": 1.0, "tag": "a"}, {"x": np.nan, "tag": ""}]),
        (
            pa.array([{"a": 1}] * 2, pa.map_(pa.string(), pa.int64())),
            [{"key": ["a"], "value": [1]}] * 2,
        ),
        (MATRICES, np.arange(8).reshape(2, 2, 2)),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_each_type_becomes_what_the_manual_says(array, expected):
    expected = list(map(exact, fl.Dataset.from_sequence(expected)))
    dataset = fl.Dataset.from_arrow(pa.chunked_array([array[:1], array[1:]]))
    assert list(map(exact, dataset)) == expected
    assert exact(dataset[1]) == expected[1]
    assert list(map(exact, dataset.batch(2).unbatch())) == expected
    for spec, leaf in zip(
        *(nest.flatten(x)[0] for x in (dataset.element_spec, dataset[0])), strict=True
    ):
        assert leaf_spec(leaf).dtype == spec.dtype
        assert spec.admits(leaf.shape if hasattr(leaf, "shape") else ())


def test_a_table_in_chunks_shuffles_resumes_and_stays_unchanged():
    batch = pa.record_batch({"n": np.arange(5), "list": [[1] * n for n in range(5)]})
    table = pa.Table.from_batches([batch, batch[:0], batch[2:]])
    rows = plain(fl.Dataset.from_arrow(table).global_shuffle(0))
    assert sorted(rows, key=str) == sorted(table.to_pylist(), key=str)
    assert_resumes(lambda: fl.Dataset.from_arrow(table).shuffle(seed=1).batch(3))
    for rows in fl.Dataset.from_arrow(table).batch(3):
        rows["n"] += 1
        rows["list"].values += 1
    assert table["list"][1].as_py() == [1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pa.table([[1], [2]], ["a", "a"]), "several columns named 'a'"),
        (pa.table({"id": [2**60 + 1, None]}), "'id' has gaps"),
        (pa.table({"span": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), "'span' holds"),
        ([1, 2], "got a list"),
    ],
)
def test_what_would_be_garbled_is_refused(data, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        list(fl.Dataset.from_arrow(data))


def test_numbers_are_read_without_pandas():
    code = """
        import sys

        class NoPandas:
            def find_spec(self, name, *_):
                if name == "pandas":
                    raise ModuleNotFoundError(name)

        sys.meta_path.insert(0, NoPandas())
        import pyarrow, feedline
        print(*feedline.Dataset.from_arrow(pyarrow.table({"n": [1], "x": [0.5]}))[0].values())
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)]) == b"1 0.5\n"
