import math

import numpy as np
import pytest

import feedline as fl
from feedline.data.elements import to_arrays, to_element
from tests.helpers import exact


@pytest.mark.parametrize(
    ("value", "element"),
    [
        (True, np.True_),
        (-(2**63), np.int64(-(2**63))),
        (-0.0, np.float64(-0.0)),
        (math.nan, np.float64("nan")),
        (1j, np.complex128(1j)),
        (np.array(2, np.uint8), np.uint8(2)),
        (np.str_("a"), "a"),
        (b"a\0", b"a\0"),
        ([1, 2.5, None, {"a": [2]}], [1, 2.5, None, {"a": [2]}]),
        (np.array(["a"]), np.array(["a"], object)),
        (np.array([1], ">i4"), np.array([1], "i4")),
        ({"a": (1, None)}, {"a": (np.int64(1), None)}),
    ],
    ids=repr,
)
def test_values_become_elements(value, element):
    assert exact(to_element(value)) == exact(element)


@pytest.mark.parametrize("items", [[1, 2.5], [[1], [2]], [(1, 2)], [np.ones(2), np.zeros(2)]])
def test_a_list_forms_the_array_that_numpy_makes(items):
    assert exact(to_arrays({"a": items})) == exact({"a": np.array(items)})


def test_other_objects_pass_untouched():
    thing = object()
    assert to_element(thing) is thing


@pytest.mark.parametrize("value", [[1, "a"], [[1], [2, 3]], [{"a": 1}], [None], [2**63, -1]])
def test_a_list_that_is_no_array_suggests_a_tuple(value):
    with pytest.raises(fl.InvalidArgumentError, match="use a tuple"):
        to_arrays(value)


def test_an_integer_beyond_int64_is_refused():
    with pytest.raises(fl.InvalidArgumentError, match="can't hold"):
        to_element(2**63)
