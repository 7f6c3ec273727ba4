"""`reduce_join`, `ngrams`, `unicode_split` and `as_string`."""

import itertools

import numpy as np
import pytest

import feedline as fl
from tests.tracing.oracle import expressions

CALLS = expressions(r"""
    reduce_join(cube); reduce_join(cube, 0); reduce_join(cube, -1, True, "-"); reduce_join(cube, [])
    reduce_join(cube, [0, 2], separator="+"); reduce_join(cube, [2, 0], True); reduce_join(words)
    reduce_join(cube, [0, 1, 2]); reduce_join(cube, None, True); reduce_join(cube[:, :0], 1)
    reduce_join(rows, -1, separator="_"); reduce_join(rows, separator="_"); reduce_join(words[0])
    reduce_join(rows, 1, True); ngrams(cube, 2); ngrams(words, [3, 1], "|"); ngrams(words, 9)
    unicode_split(words, "UTF-8"); unicode_split(rows, "UTF-8"); unicode_split(words[1], "UTF-8")
    unicode_split(broken, "UTF-8"); unicode_split(broken, "UTF-8", "ignore")
    unicode_split(broken, "UTF-8", "replace", 63); as_string(floats); as_string(floats, 2)
    as_string(floats, scientific=True); as_string(floats, shortest=True); as_string(floats > 0)
    as_string(floats, 1, width=8, fill="0"); as_string(floats.astype("float32"), 9)
    as_string(ints); as_string(ints, width=4); as_string(ints, width=4, fill="0")
    as_string(ints, fill="+"); as_string(ints, width=5, fill="-"); as_string(words)
    as_string(ints[:2].astype("int8")); as_string(words[:1], width=4)
""")
CALLS += [
    f"ngrams(full, {width}, '_', {pads}, {padding}, {keeps_short})"
    for width, (pads, padding), keeps_short in itertools.product(
        [1, 3, [2, 7]], [(None, None), ("'#'", None), (("<", ">"), 1), ("'#'", 4)], [False, True]
    )
]


def values(ragged):
    words = np.array(["a", "día", "", "日本", "e"], object)
    return {
        "words": words,
        "cube": np.array(list("abcdefghijkl"), object).reshape(2, 3, 2),
        "rows": ragged(words, [0, 3, 3, 5]),
        "full": ragged(words, [0, 1, 5]),
        "broken": np.array([b"a\xffb", "\ufffd".encode() + b"\xe6\x97", b"ok"], object),
        "floats": np.array([0.1, -2.5, 1e10, 1e-7, np.inf, np.nan]),
        "ints": np.array([0, -7, 2**62]),
    }


def as_bytes(value):
    if hasattr(value, "to_list"):
        value = value.to_list()
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return as_bytes(value.numpy()) if hasattr(value, "numpy") else list(map(as_bytes, value))


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_the_values_are_tensorflows():
    import tensorflow as tf

    theirs, ours = values(tf.RaggedTensor.from_row_splits), values(fl.Ragged)
    expected = {call: as_bytes(eval(f"tf.strings.{call}", {"tf": tf}, theirs)) for call in CALLS}
    found = {call: as_bytes(eval(f"fl.strings.{call}", {"fl": fl}, ours)) for call in CALLS}
    assert [(x, found[x], expected[x]) for x in CALLS if found[x] != expected[x]] == []


def test_an_empty_sequence_has_no_ngrams_even_if_padded():
    rows = fl.strings.split(["a", ""])
    assert fl.strings.ngrams(rows, 2, pad_values="#").to_list() == [["# a", "a #"], []]
    assert fl.strings.ngrams([], 2, pad_values="#").tolist() == []


def test_ngrams_of_split_words_are_batched_as_ragged():
    lines = fl.Dataset.from_tensor_slices(["a b c", "d"])
    pairs = lines.map(lambda line: fl.strings.ngrams(fl.strings.split(line), 2))
    assert pairs.batch(2).get_single_element().to_list() == [["a b", "b c"], []]


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("ngrams('a b', 2)", "fl.strings.split"),
        ("ngrams(words, 0)", "at least 1"),
        ("ngrams(words, 2, padding_width=1)", "pad_values"),
        ("ngrams(ints, 2)", "bytes or str"),
        ("reduce_join(cube, 3)", "axes of an array that has 3"),
        ("reduce_join(rows, 0)", "to_dense"),
        ("unicode_split(broken, errors='strict')", "Expected UTF-8"),
        ("unicode_split(broken, 'latin-1')", "decode"),
        ("as_string(ints, precision=2)", "for floats"),
        ("as_string(floats, fill='x')", "fill"),
    ],
)
def test_bad_arguments_are_named(call, problem):
    with pytest.raises(fl.Error, match=problem):
        eval(f"fl.strings.{call}", {"fl": fl}, values(fl.Ragged))


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("blank", [" ", b" "])
def test_no_words_join_to_the_empty_string_of_the_separators_type(blank, vectorize):
    def joined(line):
        words, rows = fl.strings.split(line), fl.strings.split([line])
        return tuple(fl.strings.reduce_join(x, -1, separator=blank) for x in (words, rows))

    one, rows = fl.Dataset.from_tensors(blank).map(joined, vectorize=vectorize).get_single_element()
    assert [one, *rows] == [blank[:0]] * 2
