"""One oracle for every rule: a block's results are those of calling the function per element."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline.core import nest
from tests.helpers import exact, outcomes, stream

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TABLE = np.arange(12.0).reshape(4, 3)
DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]

# Of a scalar `s`, a vector `v` of 3, a matrix `m` of 2 by 3, and an index `i`.
EXACT = """
    s + v; v - m; m * s; s / v; v // 2; s % 3; -v; abs(s); s * 2.5; 1 - v; v / 255; s + 300
    v > s; s == 1; (v > 0) & (m < 2); ~(s > 0); v | s; i << 2; divmod(v, 2); v + [1, 2, 3]
    np.maximum(v, 0); np.sqrt(v); np.isnan(s); np.floor(m); np.modf(v); np.logical_xor(s, v)
    v.min(); m.max(axis=0); np.argmax(m); m.argmin(1); np.any(v); m.all(axis=-1); np.ptp(m)
    m.max(axis=1, keepdims=True); np.maximum.reduce(m); np.count_nonzero(m, axis=0)
    v[0]; v[-1]; v[::-1]; m[1]; m[:, 1:]; m[..., 0]; m[None]; v[:, None]; m[1, 2]; v[5:]
    v[i]; m[i]; m[:, i]; TABLE[i]; TABLE[:, i]; TABLE[i, 1:]; v[np.array([2, 0])]; m[0, i]
    v.astype(np.float32); m.astype("int16"); s.astype(bool); np.float32(s); v.astype(np.uint8)
    np.stack([s, i]); np.stack([v, m[0]], axis=1); np.stack([s, 1.0]); np.array([s, 2]); [s, i]
    np.concatenate([v, m[1]]); np.concatenate([m, TABLE]); np.concatenate([m, m], axis=-1)
    np.where(v > 0, v, 0); np.where(s, v, m); np.where(s > 1, 1, 0.5); np.asarray(s)
    np.clip(v, 0, 1); m.clip(0.5); np.clip(s, None, i); np.round(v, 1); np.nan_to_num(m)
    {"a": v, "b": (s, None, 7, "text")}; tuple(v); len(v) * s; v.shape[0] + s; v.copy()
""".replace("\n", ";")
ROUNDED = """
    v.sum(); m.sum(axis=0); v.mean(); np.mean(m, axis=1); v.std(); m.var(ddof=1); np.prod(v)
    np.cumsum(m); m.cumsum(axis=1); np.linalg.norm(v); np.nanmean(m); np.median(v); sum(v)
    v**2; s**0.5; 2.0**v; np.exp(v); np.log1p(s); np.tanh(m); np.arctan2(v, s); v * math.pi
""".replace("\n", ";")


def expressions(text):
    return [part.strip() for part in text.split(";") if part.strip()]


@st.composite
def tables(draw, tame):
    rows = draw(st.integers(1, 5))

    def column(*shape):
        dtype = np.dtype(draw(st.sampled_from(DTYPES)))
        small = st.integers(0 if dtype.kind in "bu" else -9, 1 if dtype.kind == "b" else 9)
        special = [st.sampled_from([math.nan, math.inf, -math.inf, 0.25])] * (dtype.kind == "f")
        elements = st.one_of(small, *special) if tame else None
        return draw(arrays.arrays(dtype, (rows, *shape), elements=elements))

    indices = draw(arrays.arrays(np.int64, rows, elements=st.integers(-4, 4)))
    return column(), column(3), column(2, 3), indices


def both_ways(expression, table):
    function = eval(f"lambda s, v, m, i: {expression}")
    source = fl.Dataset.from_tensor_slices(table)
    return source.map(function), source.map(function, vectorize=False)


@pytest.mark.parametrize("expression", expressions(EXACT) + expressions(ROUNDED))
def test_it_is_vectorised(expression):
    dtype = np.int64 if "|" in expression else np.float32
    table = (*(np.ones((9, *shape), dtype) for shape in [(), (3,), (2, 3)]), np.zeros(9, int))
    traced, called = both_ways(expression, table)
    assert traced.explain().endswith("vectorised")
    assert stream(traced.take(1))[0][0] != "error"
    assert nest.structure_of(traced.element_spec) == nest.structure_of(called.element_spec)


@pytest.mark.parametrize("expression", expressions(EXACT))
@settings(max_examples=settings.default.max_examples // 25)
@given(table=tables(tame=False))
def test_values_dtypes_shapes_and_errors_are_identical(expression, table):
    traced, called = both_ways(expression, table)
    # Which zero is the larger of 0.0 and -0.0 depends on the loop that NumPy picks.
    assert repr(stream(traced)).replace("-0.0", "0.0") == repr(stream(called)).replace(
        "-0.0", "0.0"
    )


@pytest.mark.parametrize("expression", expressions(ROUNDED))
@settings(max_examples=settings.default.max_examples // 25)
@given(table=tables(tame=True))
def test_sums_and_transcendentals_differ_in_rounding_at_most(expression, table):
    for ours, theirs in zip(*map(outcomes, both_ways(expression, table)), strict=True):
        assert exact(ours)[:3] == exact(theirs)[:3]
        if not isinstance(ours, Exception):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


def test_rounding_does_not_depend_on_the_block_size():
    rows = np.random.default_rng(0).standard_normal((300, 32), np.float32)
    dataset = fl.Dataset.from_tensor_slices(rows).filter(lambda x: x[0] > -1)
    dataset = dataset.map(lambda x: (x - x.mean()) / x.std() + np.exp(x))
    results = [stream(dataset.with_options(fl.Options(block_bytes=n))) for n in (1, 999, 1 << 20)]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row["city"] == "Łódź",
        lambda row: (row["city"] < "M") & (row["n"] > 1),
        lambda row: row["city"] != row["other"],
        lambda row: (row["city"] == "Oslo") + (row["other"] == "Oslo"),
        lambda row: -(row["city"] == "Oslo") * row["n"],
        lambda row: {**row, "n": row["n"] * (row["city"] >= "")},
    ],
)
def test_text_compares_as_pythons_does_in_arrays_and_in_files(function, write):
    table = {"city": ["Oslo", "Łódź", "", "Lima"], "other": ["Oslo", "a", "b", "c"], "n": range(4)}
    lines = [",".join(map(str, row)) for row in [table, *zip(*table.values(), strict=True)]]
    for source in (fl.Dataset.from_tensor_slices(table), fl.CsvDataset(write("\n".join(lines)))):
        traced, called = (source.map(function, vectorize=flag) for flag in (True, False))
        assert stream(traced) == stream(called)


def test_comparing_bytes_with_str_is_an_error():
    with pytest.raises(TypeError, match="compares bytes with str"):
        list(fl.Dataset.from_tensor_slices([b"a"]).filter(lambda x: x == "a"))


def test_an_element_that_fails_after_work_in_place_is_computed_afresh():
    def function(x, i):
        return (x + 1) * TABLE[i, 0]

    source = fl.Dataset.from_tensor_slices((np.arange(9.0), [1, 1, 1, 9, 1, 1, 1, 1, 1]))
    kept = source.filter(lambda x, i: x > 0)
    assert stream(kept.map(function)) == stream(kept.map(function, vectorize=False))


def test_numpys_error_settings_pick_out_the_element():
    dataset = fl.Dataset.range(-20, 20).map(functools.partial(np.divide, 1.0)).prefetch()
    with np.errstate(divide="raise"):
        failed = [isinstance(outcome, FloatingPointError) for outcome in outcomes(dataset)]
    assert np.flatnonzero(failed).tolist() == [20]
