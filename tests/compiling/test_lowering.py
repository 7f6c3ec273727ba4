"""A compiled loop gives the bits that the function gives, for every row that it takes."""

import zlib

import numpy as np
import pytest
from hypothesis import settings

import feedline as fl
from feedline.compiling.lowering import Lowering
from feedline.compiling.row_loop import RowLoop
from feedline.compiling.support import can_lower
from feedline.data import nest
from feedline.data.elements import to_element
from feedline.tracing.analysis import Analysis
from tests.helpers import exact
from tests.searches import scaled
from tests.tracing.oracle import bodies, define, expressions

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "uint64", "float32", "float64"]
ROWS = 300

# Of a scalar `s`, a vector `v` of 3, a matrix `m` of 2 by 3, and an index `i`.
BODIES = expressions("""
    s + v, v - m, m * s, -v, +s, abs(m), v**2, 1 - v, s + 1 > s; s / v, v / 255, np.sqrt(m)
    v // s; m % s; s // 2, v % 3, v // 0.1, m % -0.3; v << i, v >> i; (v > 0) & (m < s) | ~(s == 1)
    np.maximum(v, s), np.minimum(m, 0), np.fmax(v, s), np.sign(v), np.copysign(v, s)
    np.floor(v), np.ceil(s), np.rint(m), np.isnan(v), np.isfinite(s), np.logical_xor(v, s)
    np.where(v > 0, v, 0), np.where(s, m, v), np.clip(v, 0, 1), m.clip(None, s), v.clip(s)
    v.astype(np.float32), m.astype(bool), np.float64(s); v.astype(np.int16)
    int(s), np.uint8(int(i))
    int(s) * int(s), -int(s) + 1; int(s) // int(i), int(s) % 3; float(s) / int(i), int(s) < 0.5
    1 << int(i), abs(int(s)); int(i) + v; float(s) * v, bool(s) + bool(i); round(s), math.floor(s)
    math.log(s), math.sqrt(s); math.exp(s), math.tanh(s), math.atan2(s, i); s**2.5, float(s) ** 2
    v[::-1], m[1], m[:, 1:], m[None, ..., 0], m.T, m.T.reshape(6), np.roll(v, 1), np.tile(v * 2, 2)
    v[i], m[:, i], TABLE[i]; TABLE[np.stack([i, i + 1])], v[np.array([2, 0])]
    np.stack([s, i]), np.stack([v, m[0]], axis=1), np.concatenate([m, TABLE]), np.append(v, 1)
    v.min(), m.max(axis=0), np.any(v), m.all(axis=-1), m.max(axis=1, keepdims=True), (v > 0).sum()
    v.sum(), m.sum(axis=1), m.sum(); m.astype(np.float32).std(), (v * 1.0).mean()
    s if s > 0 else -s, (v if i else m[0]), s > 0 and i > 0; TABLE[i] if 0 <= i < 4 else TABLE[0]
    max(s, 0) * 2, min(s, i), i in (1, 2); [10, 20][i]
""") + bodies("""
    before = v.copy()
    v[0] = v[2]
    v[1:] += v[:2].copy()
    return before, v

    doubled = m * 2
    shifted = doubled + 1
    doubled[:, i] = doubled[::-1, 0]
    if s > 0:
        doubled[0, 0] = 1
    return doubled, shifted

    counts = np.zeros(4)
    for x in v:
        if x > 0:
            counts[i] += 1
    return counts

    if s > 2:
        raise ValueError
    m[m > s] = 0
    return m
""")


def column(rng, dtype, *shape):
    """Small numbers, any bits at all, and the ends of the range."""
    dtype, shape = np.dtype(dtype), (ROWS, *shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
    ends = [limits.min, limits.max, 0, *[np.nan, np.inf, -np.inf, -0.0] * (dtype.kind == "f")]
    small = np.clip(rng.normal(0, 4, shape), limits.min, None).astype(dtype)
    bits = np.frombuffer(rng.bytes(small.nbytes), dtype).reshape(shape)
    kinds = rng.choice(3, shape, p=[0.8, 0.1, 0.1])
    return np.choose(kinds, [small, bits, rng.choice(np.array(ends, dtype), shape)])


def lowered(function, table):
    spec = fl.Dataset.from_tensor_slices(table).element_spec
    evaluator = Analysis(function, spec, in_blocks=False).evaluator
    can_run = evaluator and all(map(can_lower, evaluator.program.walk()))
    return RowLoop(Lowering(evaluator.program, evaluator.program.inputs)) if can_run else None


def assert_same_rows(function, loop, table):
    """Gives how many rows the loop took."""
    results, taken = loop.allocate_results(ROWS), 0
    for row in range(ROWS):
        if loop(table, (), results, range(row, row + 1)) > row:
            taken += 1
            element = to_element(tuple(source[row] for source in table))
            expected = nest.flatten(to_element(function(*element)))[0]
            for found, wanted in zip(results, expected, strict=True):
                assert exact(found[row]) == exact(wanted.astype(found.dtype)), element
    return taken


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.search
def test_each_rule(body):
    function, rng = define("s, v, m, i", body), np.random.default_rng(zlib.crc32(body.encode()))
    wanted = scaled(2, at_least=1) if settings.default.derandomize else 12
    for _ in range(300):
        shapes = [(), (3,), (2, 3)]
        table = (*(column(rng, rng.choice(DTYPES), *x) for x in shapes), rng.integers(-4, 5, ROWS))
        if loop := lowered(function, table):
            wanted -= assert_same_rows(function, loop, table) > 0
        if not wanted:
            return
    pytest.fail("It was hardly ever lowered.")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_are_added_in_numpys_order(dtype):
    def function(x):
        return tuple(x[:n].sum() for n in (1, 7, 8, 9, 32, 127, 128, 129, 300, 1001))

    table = (np.random.default_rng(0).standard_normal((ROWS, 1001)).astype(dtype),)
    assert assert_same_rows(function, lowered(function, table), table) == ROWS
