"""Corners in which a program for whole blocks could differ from the function."""

import collections
import math
import re
import string
import warnings

import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, plain, stream
from tests.tracing.oracle import define, expressions

ROWS = 20


def repeated(value, dtype=None):
    return fl.Dataset.from_tensor_slices(np.array([value] * ROWS, dtype))


def is_vectorised(dataset):
    return dataset.explain().endswith("vectorised")


def assert_as_called(source, function):
    assert stream(source.map(function)) == stream(source.map(function, vectorize=False))


@pytest.mark.parametrize(
    "made",
    expressions("""
        np.roll(x, 0); np.roll(x, 3, 1); np.tile(x, 1); np.repeat(x, 1, 0); np.pad(x, 0)
        np.pad(x, 0, "edge"); np.delete(x, [], 0); np.resize(x, (2, 3)); np.take(x, [0, 1], 0)
        np.concatenate([x]); np.append(x, x[:0], 0); np.clip(x, None, None); np.nan_to_num(x)
        np.sort(x); np.array(x); x.astype(x.dtype); x + 0; +x; x.flatten(); x[[0, 1]]; x.round()
        np.flip(x, ()); np.rot90(x, 4); np.squeeze(x); np.swapaxes(x, 0, 0); x.T.T; x.reshape(2, 3)
        x.ravel(); x.T.ravel(); x[...]; np.asarray(x); np.ascontiguousarray(x); np.atleast_2d(x)
        x.astype(x.dtype, copy=False); np.int64(x); np.split(x, 1)[0]; np.diff(x, 0); np.real(x)
    """),
)
def test_a_write_reaches_the_source_only_through_a_view(made):
    function = define("x", f"y = {made}\ny[0] = 99\nreturn x, y")
    assert_as_called(repeated([[1, 2, 3], [4, 5, 6]]), function)


def test_a_roll_by_nothing_is_a_copy():
    rolled = repeated([1, 2]).map(define("x", "y = np.roll(x, 0)\ny[0] = 9\nreturn x, y"))
    assert is_vectorised(rolled)
    assert plain(rolled) == [([1, 2], [9, 2])] * ROWS


def test_rows_that_share_a_value_do_not_break_assume_unique():
    known = np.arange(100, 400, 7.5)
    found = repeated([1.0, 107.5]).map(lambda x: np.isin(x, known, assume_unique=True))
    assert plain(found) == [[False, True]] * ROWS


@pytest.mark.parametrize(
    "body",
    expressions("""
        np.datetime64("now"); np.datetime64("Today", "D"); np.array(["now"], "M8[s]")
        np.full(2, "now", "M8[s]"); np.array(["now"]).astype("M8[s]"); np.full_like(x[None], "now")
        np.array([x, "now"], "M8[s]")
    """),
)
def test_the_clock_is_read_for_each_element(body):
    dates = repeated("2020-01-01", "M8[s]").map(define("x", body))
    assert "per element" in dates.explain()
    assert "reads the clock" in dates.explain()


@pytest.mark.parametrize("body", expressions("sum(x) / len(x); sum(x.tolist()) / len(x)"))
def test_the_mean_of_an_empty_row_divides_by_zero(body):
    rows = fl.Dataset.from_tensor_slices(fl.Ragged(np.arange(20.0), [0, *range(21)]))
    means = rows.map(define("x", body))
    first, *others = outcomes(means)
    assert is_vectorised(means)
    assert isinstance(first, ZeroDivisionError)
    assert others == list(range(20))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("uint8", "(x + x) * 1 + 0"),
        ("int8", "-x * 1 + 0"),
        ("int64", "x * x + 1"),
        ("float32", "x * x + 1"),
    ],
)
def test_a_scalar_overflows_as_the_error_state_says(dtype, body, is_compiled, request):
    if is_compiled:
        request.getfixturevalue("compiling")
    limits = (np.finfo if dtype == "float32" else np.iinfo)(dtype)
    values = np.array([1] * ROWS + [limits.min or limits.max], dtype)
    results = fl.Dataset.from_tensor_slices(values).map(define("x", body))
    assert is_vectorised(results)
    with np.errstate(all="raise"):
        *others, last = outcomes(results)
    assert isinstance(last, FloatingPointError)
    assert others == [others[0]] * ROWS
    with warnings.catch_warnings(action="error"):
        assert isinstance(list(outcomes(results))[-1], RuntimeWarning)


def _updated(counts):
    counts.update({"a": 5})
    return counts["a"], counts.get("b", 7)


@pytest.mark.parametrize(
    "source",
    [
        lambda counts: fl.Dataset.from_tensors(counts).repeat(ROWS),
        lambda counts: fl.Dataset.from_sequence([counts] * ROWS),
        lambda counts: fl.Dataset.from_generator(lambda: [counts] * ROWS).prefetch(),
        lambda counts: fl.Dataset.range(ROWS).map(lambda _: counts).shuffle(9, seed=0).cache(),
    ],
)
def test_a_counter_stays_one(source):
    counters = source(collections.Counter(a=1))
    assert list(counters.map(lambda counts: counts["missing"])) == [0] * ROWS
    assert list(counters.map(_updated)) == [(6, 7)] * ROWS
    assert plain(counters.batch(ROWS)) == [{"a": [1] * ROWS}]


def test_a_cube_root_has_the_side_that_python_finds():
    assert list(repeated(27.0).map(lambda volume: int(volume ** (1 / 3)))) == [3] * ROWS


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize(
    "body",
    expressions("""
        x ** (1 / 3); float(x) ** 0.5; x ** -1.0; 1.01**x; math.pow(x, 0.2); math.log(x, 10)
        math.log10(x); math.log2(x); math.exp(x / 99); math.sin(x); math.tanh(x / 500); math.cbrt(x)
        math.hypot(x, 3); math.atan2(x, 7); math.degrees(x); np.power(x, 1 / 3); np.log(x)
    """),
)
def test_scalar_powers_and_math_have_the_bits_of_the_call(body, dtype):
    numbers, function = (
        fl.Dataset.from_tensor_slices(np.arange(1, 999, dtype=dtype)),
        define("x", body),
    )
    assert is_vectorised(numbers.map(function))
    assert np.array_equal(
        next(iter(numbers.map(function).batch(999))), list(map(function, numbers))
    )


def test_no_branch_rounds_a_large_integer():
    large = 2**63 + 1
    hashes = fl.Dataset.from_tensor_slices(np.array([large, 0] * ROWS, np.uint64))
    signed = hashes.map(lambda h: h if h > 0 else -1)
    assert plain(signed) == [large, -1] * ROWS
    with pytest.raises(fl.InvalidArgumentError, match="would round"):
        list(signed.batch(2))
    with pytest.raises(fl.InvalidArgumentError, match="would round"):
        list(hashes.map(lambda h: h if h > 0 else math.nan))


NAMES = np.array(["cat", "dog"])
LISTED = NAMES.tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda name: np.argmax(name == NAMES),
        lambda name: np.argmax(np.equal(NAMES, name)),
        lambda name: np.argmax([name == other for other in LISTED]),
        lambda name: np.isin(name, NAMES),
        lambda name: np.isin([name], LISTED),
        lambda name: name in NAMES,
    ],
)
def test_bytes_among_str_are_an_error(function):
    assert np.all(list(fl.Dataset.from_tensor_slices(["dog"] * ROWS).map(function)))
    with pytest.raises(TypeError, match="compares bytes with str"):
        list(fl.Dataset.from_tensor_slices([b"dog"] * ROWS).map(function))


def test_a_string_against_a_list_is_an_error():
    with pytest.raises(TypeError, match=r"a whole list.*names\.index"):
        list(fl.Dataset.from_tensor_slices(["dog"] * ROWS).map(lambda x: np.argmax(x == LISTED)))


@pytest.mark.parametrize(
    "body",
    expressions("""
        [n for n in x if n > 1]; x[x > 1] if x.max() > 1 else []; x if x[0] else np.array([])
        x if x[0] else np.zeros(0)
    """),
)
def test_an_empty_result_does_not_make_floats_of_the_others(body):
    rows = fl.Dataset.from_tensor_slices(np.array([[2**60 + 1, 2], [0, 1]] * ROWS))
    results = rows.map(define("x", body))
    assert is_vectorised(results)
    assert plain(results) == [[2**60 + 1, 2], []] * ROWS
    assert results.element_spec.dtype == np.int64


def test_an_array_of_branches_has_each_rows_own_dtype():
    rows = fl.Dataset.from_tensor_slices(np.array([[200] * 12, [0] + [200] * 11] * ROWS, np.uint8))
    doubled = rows.map(define("x", "np.array([n if n else 0 for n in x])[-1] * 2"))
    assert is_vectorised(doubled)
    with np.errstate(over="ignore"):
        assert list(doubled) == [144, 400] * ROWS


def test_a_small_constant_is_not_rounded_to_zero():
    assert list(repeated(0, np.float16).map(lambda x: x or 1e-12)) == [1e-12] * ROWS


def test_arithmetic_on_constants_raises_as_the_error_state_says():
    shifted = repeated(1.0).map(lambda x: x + np.log(0.0))
    assert is_vectorised(shifted)
    with np.errstate(divide="ignore"):
        assert list(shifted) == [-np.inf] * ROWS
    with np.errstate(divide="raise"):
        assert stream(shifted) == [("error", "FloatingPointError")] * ROWS


@pytest.mark.parametrize(
    ("row", "body"),
    [
        ([1 + 1j * np.nan, 4 + 3j], "max(x)"),
        ([1.7e308] * 3, "np.nanmedian(x)"),
        (1, "np.argsort(x)"),
        (1, "np.pad(x, (x - 2, 0))"),
        (3, "np.arange(x, dtype=bool)"),
        (3, "{0: 1.0}.get(x, np.nan) in [np.nan]"),
        (30, "len(np.diff(np.arange(x), 20)), len(np.diagonal(np.ones((x // 15, 3))))"),
    ],
)
def test_a_corner_of_numpy_is_as_called(row, body):
    assert_as_called(repeated(row), define("x", body))


def test_numpy_makes_its_own_strings_of_a_list():
    lines = fl.Dataset.from_tensor_slices(["a\0 b"] * ROWS)
    assert_as_called(lines, lambda line: np.roll(line.split(), 1))


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_the_length_of_a_vector_has_the_bits_of_the_call(dtype):
    vectors = np.random.default_rng(0).normal(0, 99, (200, 37)).astype(dtype)
    assert_as_called(fl.Dataset.from_tensor_slices(vectors), lambda x: x / np.linalg.norm(x))


def test_a_sum_does_not_depend_on_the_layout_of_the_source():
    values = np.random.default_rng(0).integers(0, 99, (200, 5, 7))
    source = fl.Dataset.from_tensor_slices(np.asfortranarray(values))
    assert_as_called(source, lambda x: x.std())


def without_punctuation(text):
    return re.sub(f"[{re.escape(string.punctuation)}]", "", text)


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (without_punctuation, ["a, b!", "[c]\\-d", ""] * 4),
        (lambda mask: np.float32([2, 2, 1])[mask], np.arange(48).reshape(12, 2, 2) % 3),
        (lambda mask: np.int8((5, 6, 7))[mask], np.arange(36).reshape(12, 3) % 2 == 0),
    ],
)
def test_constants_that_a_function_builds_are_traced(function, rows):
    dataset = fl.Dataset.from_tensor_slices(rows).map(function, vectorize=True)
    assert stream(dataset) == stream(map(function, rows))


def test_escaping_an_element_is_left_to_python():
    texts = ["a.b", "c"] * 9
    assert list(fl.Dataset.from_tensor_slices(texts).map(re.escape)) == list(map(re.escape, texts))
