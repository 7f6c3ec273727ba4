"""A leaf that is itself a `Ragged`, as a list of boxes is, traces only through `flat_values`."""

import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact
from tests.tracing.oracle import define, expressions


def rows():
    boxes = fl.Ragged(np.arange(24), np.arange(7, dtype=np.int32) * 4)
    words = fl.Ragged(list("abcdef"), [0, 1, 1, 3, 4, 6, 6])
    deep = fl.Ragged(
        fl.Ragged(np.arange(16.0).reshape(8, 2), [0, 1, 1, 5, 8]), [0, 1, 1, 2, 2, 4, 4]
    )
    columns = tuple(fl.Ragged(x, [0, 1, 1, 4, 6]) for x in (boxes, words, deep))
    return fl.Dataset.from_tensor_slices(columns)


@pytest.mark.parametrize(
    "body",
    expressions("""
        boxes.flat_values.reshape(-1, 4) * 2; words.flat_values; deep.flat_values.sum(0)
        boxes.flat_values, boxes; boxes.flat_values[1:].astype(deep.dtype)
    """),
)
def test_flat_values_trace(body):
    function = define("boxes, words, deep", body)
    traced, called = (rows().skip(1).map(function, vectorize=x) for x in (True, False))
    assert list(map(exact, traced)) == list(map(exact, called))


@pytest.mark.parametrize(
    "body",
    [
        *expressions("np.asarray(boxes); np.array(words); boxes.copy(); boxes.ndim"),
        "boxes.flat_values[:] = 0\nreturn boxes",
    ],
)
def test_a_ragged_is_not_taken_for_an_array(body):
    with pytest.raises(fl.InvalidArgumentError, match="has vectorize=True"):
        list(rows().map(define("boxes, words, deep", body), vectorize=True))
