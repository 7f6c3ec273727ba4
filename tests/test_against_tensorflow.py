"""Deterministic pipelines, with odd arguments, mean what they mean in tf.data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.helpers import plain
from tests.pipelines import chained, formatted, texts

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

odd = st.integers(-2, 9)
sources = st.one_of(
    formatted("D.range({})", odd),
    formatted("D.range({}, {}, {})", odd, odd, st.integers(-2, 3)),
    formatted("D.from_tensor_slices(np.arange({}))", st.integers(0, 9)),
    formatted("D.from_tensors(np.int64({}))", odd),
    formatted("D.counter({}, {}).take({})", odd, odd, st.integers(0, 9)),
)
batches = formatted(".batch({}, {})", st.integers(0, 5), st.booleans())
stages = st.one_of(
    formatted(".take({})", st.integers(-1, 9)),  # tf.data gives take(-2) a cardinality of -2.
    formatted(".skip({})", odd),
    formatted(".repeat({})", st.integers(0, 3)),
    formatted(".repeat({}).take({})", st.integers(-2, -1), st.integers(0, 12)),
    formatted(".shard({}, {})", st.integers(0, 4), st.integers(0, 2)),
    formatted(".prefetch({})", st.integers(-2, 2)),
    formatted(".enumerate({}).map(lambda index, x: index * x)", odd),
    formatted(".take_while(lambda x: x < {})", odd),
    formatted(".flat_map(lambda x: D.range(x % {}))", st.integers(1, 4)),
    formatted(
        ".interleave(lambda x: D.range(x % 5), {}, {})", st.integers(0, 12), st.integers(0, 3)
    ),
    texts(
        ".map(lambda x: x * 3 - 1)",
        ".filter(lambda x: x % 3 != 0)",
        ".scan(np.int64(0), lambda total, x: (total + x, total))",
        ".unique()",
        ".cache()",
    ),
    chained(batches, texts(".unbatch()")),
)
simple = chained(sources, st.lists(stages, max_size=3).map("".join))
pipelines = chained(
    st.one_of(
        simple,
        # Last, since feedline raises no error in an element that is passed over.
        formatted("{}.apply(experimental.assert_cardinality({}))", simple, st.integers(0, 4)),
        formatted("{}.concatenate({})", simple, simple),
        formatted("D.zip({}, {})", simple, simple),
        formatted(
            "D.choose_from_datasets([{}, {}], D.range(2).repeat(6), {})",
            simple,
            simple,
            st.booleans(),
        ),
        formatted("D.zip({{'a': {}, 'b': ({},)}})", simple, simple),
    ),
    st.one_of(
        texts(""), batches, chained(batches, formatted(".padded_batch({})", st.integers(1, 3)))
    ),
)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def meaning(source, module):
    """The cardinality and the elements, or `None` if it is an error."""
    try:
        dataset = eval(source, {"D": module.Dataset, "experimental": module.experimental, "np": np})
        return int(dataset.cardinality()), plain(dataset.as_numpy_iterator())
    except Exception:
        return None


@given(source=pipelines)
def test_values_structure_cardinality_and_errors_agree(tf, source):
    assert meaning(source, fl) == meaning(source, tf.data)
