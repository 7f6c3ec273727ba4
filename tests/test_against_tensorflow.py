"""Deterministic pipelines, with odd arguments, mean what they mean in tf.data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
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
small = st.integers(0, 4)
sizes_in_turn = st.one_of(st.integers(1, 4), texts([2, 0, 1], [0, 3], [1, 4]))
keys = texts("lambda x: x % 3", "lambda x: -(x // 4)")
sequences = st.one_of(
    formatted(".batch(3).rebatch({}, {})", sizes_in_turn, st.booleans()),
    formatted(
        ".window({}, {}, {}, {}).flat_map(lambda w: w.batch(3))", odd, small, small, st.booleans()
    ),
    formatted(".group_by_window({}, lambda key, w: w.batch(2), {})", keys, st.integers(1, 4)),
    formatted(
        ".group_by_window({}, lambda key, w: w.batch(9), None, lambda key: key % 2 + 1)", keys
    ),
)
on_sequences = st.one_of(
    texts(""),
    formatted(".padded_batch({}, {})", small, texts(None, [2], [5])),
    formatted(".ragged_batch({}, {})", small, st.booleans()),
    formatted(".sparse_batch({}, {})", small, texts([2], [5], [5, 1])),
    formatted(
        ".bucket_by_sequence_length(length, {}, [2, 1, 3], None, None, False, False, {})",
        texts([1, 3], [2, 2], [2]),
        st.booleans(),
    ),
)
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
    formatted(".batch(3).rebatch({}, {}).unbatch()", sizes_in_turn, st.booleans()),
    formatted(".group_by_reducer({}, total)", keys).map(lambda call: f".apply(experimental{call})"),
)
simple = chained(sources, st.lists(stages, max_size=3).map("".join))
nested = chained(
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

pipelines = st.one_of(
    nested,
    chained(simple, sequences, on_sequences),
    formatted("{}.window({}, {}, {}, {})", simple, odd, small, small, st.booleans()),
)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def contents(element):
    """An element of either library in Python's own types."""
    if isinstance(element, dict):
        return {key: contents(value) for key, value in element.items()}
    if isinstance(element, tuple):
        return tuple(map(contents, element))
    if hasattr(element, "dense_shape"):
        return "sparse", contents((element.indices, element.values, element.dense_shape))
    if hasattr(element, "row_splits"):
        return "ragged", element.to_list()
    if hasattr(element, "cardinality"):
        return list(map(contents, element))
    return np.asarray(element).tolist()


def meaning(source, module, length):
    """The cardinality and the elements, or `None` if it is an error."""
    total = module.experimental.Reducer(lambda key: key, lambda a, b: a + b, lambda total: total)
    names = {"D": module.Dataset, "experimental": module.experimental, "np": np}
    try:
        dataset = eval(source, names | {"total": total, "length": length})
        return int(dataset.cardinality()), contents(dataset)
    except Exception:
        return None


@given(source=pipelines)
@settings(max_examples=max(1000, settings().max_examples))
def test_values_structure_cardinality_and_errors_agree(tf, source):
    assert meaning(source, fl, len) == meaning(source, tf.data, tf.size)
