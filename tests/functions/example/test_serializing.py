import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.io import VarLenFeature, parse_single_example, serialize_example
from tests.helpers import plain
from tests.wire import example, floats, integers, strings


@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1),
    st.lists(st.floats(width=32), min_size=1),
    st.lists(st.binary(max_size=200), min_size=1),
)
def test_the_bytes_are_the_formats(numbers, fractions, raw):
    fractions = [x for x in fractions if x == x] or [0.0]
    expected = example(b=strings(*raw), f=floats(*fractions), i=integers(*numbers))
    assert serialize_example({"i": numbers, "f": fractions, "b": raw}) == expected


def test_scalars_arrays_text_and_gaps():
    record = serialize_example(
        {"a": True, "b": np.eye(2, dtype=np.uint8), "c": "é", "d": [], "e": None}
    )
    assert record == example(
        a=integers(1), b=integers(1, 0, 0, 1), c=strings("é".encode()), d=b"", e=b""
    )
    assert parse_single_example(record, {"d": VarLenFeature(np.int64)})["d"].tolist() == []


def test_in_a_map_it_runs_on_blocks():
    rows = {"id": np.arange(20), "ids": fl.Ragged(np.arange(10), [0] * 20 + [10]), "s": ["a"] * 20}
    dataset = fl.Dataset.from_tensor_slices(rows)
    traced = dataset.map(lambda row: serialize_example({**row, "k": [1.5, 2]}), vectorize=True)
    assert plain(traced) == [serialize_example({**row, "k": [1.5, 2]}) for row in dataset]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (1e300, "beyond the range of float32"),
        (np.uint64(2**63), "beyond the range of int64"),
        (np.datetime64("2024"), "datetime64"),
        ({"a": 1}, "dict"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(value, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        serialize_example({"x": value})
