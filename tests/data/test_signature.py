import pickle
from collections import defaultdict

import numpy as np
import pytest

import feedline as fl
from feedline.data.signature import Signature

INTEGER = fl.TensorSpec((), np.int32)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, bool),
        (1, bool),
        (255, np.uint8),
        (-(2**31), np.int32),
        (np.int64(7), np.int32),
        (3.0, np.int64),
        (0.1, np.float32),
        (-0.0, np.float32),
        (1e-50, np.float32),
        (np.inf, np.float16),
        (np.nan, np.float32),
        (np.float32(0.1), np.float64),
        (2**60 + 2**36 + 1, np.float32),
    ],
)
def test_a_number_that_fits_is_cast_as_numpy_would(value, dtype):
    wanted = np.array([value]).astype(dtype)
    scalar = Signature(fl.TensorSpec((), dtype)).conform(value)
    assert (type(scalar), scalar.tobytes()) == (wanted.dtype.type, wanted.tobytes())
    for given in ([value], np.array([value])):
        vector = Signature(fl.TensorSpec([None], dtype)).conform(given)
        assert (vector.dtype, vector.tobytes()) == (wanted.dtype, wanted.tobytes())


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2, bool),
        (256, np.uint8),
        (-1, np.uint64),
        (np.uint64(2**63), np.int64),
        (0.5, np.int64),
        (1e39, np.float32),
        (70_000, np.float16),
        (1j, np.float64),
    ],
)
def test_a_number_that_would_change_is_refused(value, dtype):
    for given in (value, [value], np.full(100, value)):
        with pytest.raises(fl.InvalidArgumentError, match="can hold"):
            Signature(fl.TensorSpec(None, dtype)).conform(given)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_is_copied_in_row_major_order(dtype):
    given = np.ones((2, 3), order="F")
    array = Signature(fl.TensorSpec([None, 3], dtype)).conform(given)
    assert array.flags.c_contiguous
    assert not np.shares_memory(array, given)


def test_a_dict_gets_the_declared_order_of_keys():
    element = Signature({"a": INTEGER, "b": INTEGER}).conform({"b": 1, "a": 2})
    assert list(element.items()) == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": 1, "b": [2]}, r"Expected element\['b'\] to be"),
        ({"a": 1, "b": "2"}, r"Expected element\['b'\] to be"),
        ({"a": 0.5, "b": (1, 2)}, "Expected the structure"),
        ({"a": 1, "c": 2}, "Expected the structure"),
        (defaultdict(int, a=1, c=2), "Expected the structure"),
        ((1, 2), "Expected the structure"),
    ],
)
def test_an_error_names_the_structure_or_else_the_leaf(value, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        Signature({"a": INTEGER, "b": INTEGER}).conform(value)


def test_a_signature_that_has_been_used_can_be_pickled():
    signature = Signature((INTEGER, fl.TensorSpec((), str)))
    assert signature.conform((1, "a")) == pickle.loads(pickle.dumps(signature)).conform((1, "a"))
