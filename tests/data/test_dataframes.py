import numpy as np
import pandas as pd
import pytest

import feedline as fl
from tests.helpers import exact


def test_every_kind_of_column_gets_a_numpy_dtype_and_its_gap():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, 2], "Int16"),
            "gaps": pd.array([1, None], "Int64"),
            "text": ["a", None],
            "kind": pd.Categorical(["u", None]),
            "when": pd.to_datetime(["2024-01-01T02:00+02:00", None]).as_unit("s"),
        },
        index=[7, 3],
    )
    expected = {
        "n": np.int16([1, 2]),
        "gaps": np.array([1, np.nan]),
        "text": np.array(["a", ""], object),
        "kind": np.array(["u", ""], object),
        "when": np.array(["2024-01-01", "NaT"], "M8[s]"),
    }
    assert exact(fl.Dataset.from_pandas(frame).batch(2).get_single_element()) == exact(expected)


def test_a_frame_comes_back_as_it_went_in():
    frame = pd.DataFrame({"x": np.float32([1, 2]), "name": ["a", "b"]})
    pd.testing.assert_frame_equal(fl.Dataset.from_pandas(frame).to_pandas(), frame)


def test_nested_leaves_are_named_by_their_keys():
    assert list(fl.Dataset.from_tensors(({"x": 1}, 2)).to_pandas()) == ["0.x", 1]


def test_a_frame_is_no_sequence_of_rows():
    with pytest.raises(TypeError, match="from_pandas"):
        fl.Dataset.from_sequence(pd.DataFrame({0: [1]}))
