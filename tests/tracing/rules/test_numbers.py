"""Each rule for numbers and arrays, on any dtypes and values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.helpers import stream
from tests.searches import scaled
from tests.tracing.oracle import assert_same, bodies, define, expressions, tables

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
few = settings(max_examples=scaled(7))

EXACT = expressions("""
    np.r_[v, s, 1, v[:i]]; np.r_[0.5, v]; np.r_[m, m]; np.r_[[1, 2], s]; np.r_[0:3] + v
    np.c_[v, m.T]; np.c_[v, np.ones(3)]; np.c_[s, 2]; np.c_[m[:i], m[:i, 0]]; np.r_[float(s), v]
    math.radians(s); math.degrees(i); math.degrees(float(s))
    s + v; v - m; m * s; s / v; v // 2; s % 3; -v; abs(s); s * 2.5; 1 - v; v / 255; s + 300
    v > s; s == 1; (v > 0) & (m < 2); ~(s > 0); (v > 0) | (s > 0); i << 2; divmod(v, 2)
    v + [1, 2, 3]; np.maximum(v, 0); np.sqrt(v); np.isnan(s); np.floor(m); np.modf(v)
    np.logical_xor(s, v); v.min(); m.max(axis=0); np.argmax(m); m.argmin(1); np.any(v)
    m.all(axis=-1); np.ptp(m); m.max(axis=1, keepdims=True); np.maximum.reduce(m)
    np.count_nonzero(m, axis=0); v[0]; v[-1]; v[::-1]; m[1]; m[:, 1:]; m[..., 0]; m[None]
    v[:, None]; m[1, 2]; v[5:]; v[i]; m[i]; m[:, i]; TABLE[i]; TABLE[:, i]; TABLE[i, 1:]
    v[np.array([2, 0])]; m[0, i]; v[:i]; v[i:]; m[:, i : i + 2]; v[v > 0]; m[m > s]; m[m[:, 0] > 0]
    v[v > 0][0]; v[v > 0].max(); v[v > 0] + 1; v[v > 0] * v[v > 1]; len(v[v > s]); v[:i][::-1]
    v[:i].size; m[:i].T; v.astype(np.float32); m.astype("int16"); s.astype(bool); np.float32(s)
    v.astype(np.uint8); v.astype(int); v.astype(float); np.int32(i); np.uint8(int(i)); s.item()
    v.tolist(); m.tolist(); np.stack([s, i]); np.stack([v, m[0]], axis=1); np.stack([s, 1.0])
    np.array([s, 2]); [s, i]; np.array([s, i], np.float32); np.array([i, 2], np.uint8)
    np.array([[s, 1], [2, i]]); np.sum([i, i]); np.concatenate([v, m[1]])
    np.concatenate([m, TABLE]); np.concatenate([m, m], axis=-1); np.concatenate([v[:i], [1]])
    np.append(v, s); np.append(m, 1); np.hstack([s, v]); np.vstack([v, m]); np.where(v > 0, v, 0)
    np.where(s, v, m); np.where(s > 1, 1, 0.5); np.asarray(s); np.clip(v, 0, 1); m.clip(0.5)
    np.clip(s, None, i); np.round(v, 1); np.nan_to_num(m); np.clip(float(s), 0, v)
    np.digitize(v, [0, 2]); np.isin(m, [1, 3]); np.searchsorted([0, 2], s)
    {"a": v, "b": (s, None, 7, "text")}; tuple(v); len(v) * s; v.shape[0] + s; v.copy()
    m.reshape(3, 2); m.reshape(-1); m.T; m.T.reshape(6); m.ravel(); m.flatten()
    np.reshape(v, (1, -1)); np.swapaxes(m, 0, 1); np.moveaxis(m[None], 0, -1); np.flip(m)
    np.rot90(m, i); np.roll(v, i); np.expand_dims(s, 0); np.squeeze(m[:1]); np.repeat(v, 2)
    np.tile(v, (2, 1)); np.delete(v, 1); np.broadcast_to(s, (2,)); np.take(v, i)
    np.take(TABLE, i, axis=1); np.atleast_2d(v); np.outer(v, v); np.pad(v, 1)
    np.pad(m, ((0, 1), (2, 0)), constant_values=1); np.pad(v, 2, "edge"); np.pad(v, (0, i))
    np.zeros(i); np.full(2, s); np.ones_like(m); np.zeros_like(v[:i], dtype=bool); np.eye(3)[i]
    np.sort(v); np.argsort(m, kind="stable"); np.diff(m); np.sort(v[:i]); s if s > 0 else -s
    v if i else m[0]; s > 0 and i; s or v[0]; not s; 0 < s <= i; 1 if s else 2.5
    TABLE[i] if 0 <= i < 4 else TABLE[0]; s if i else 0; v[:1] if s else v; "a" if s > 0 else "b"
    i in (1, 2); s not in [0, 2.5]; s in v; i in {1, 3}; s in SMALL; i in UNLIKE; i in [int(s), 0]
    min(s, i); max(s, 0); max(v); min(max(s, 0), 1); max(s, 0) * 2; min(v[:i]); max(v, key=abs)
    any(v); all(v[:i]); any(x > 0 for x in v); sorted([s, v[0].astype(s.dtype)])[0]; int(s)
    float(s); bool(s); round(s); round(s, 1); round(float(s), 2); int(s) * int(s); -int(s)
    int(s) // int(i); float(s) / int(i); int(s) % 3; int(i) ** 2; int(s) + v; float(s) * v
    int(s) < 0.5; 1 << int(i); abs(int(s)); divmod(int(s), 2); bool(s) + bool(i); float(s) // 2
    float(s) % -2; math.floor(s); math.ceil(s); math.trunc(float(s)); math.sqrt(s); math.isnan(s)
    math.fabs(s); math.gcd(i, 6); math.erf(s); math.isclose(s, 1); math.copysign(2, s)
    math.prod([i, i]); UNLIKE[i]; UNLIKE.get(i, 0.5); ROWS[i]; WORDS[i]; LETTERS[i]; [10, 20][i]
    {1: s, 2: -s}[i]; (s, i)[int(s > 0)]; WORDS[bool(s)]; [1, 2].index(i); "abc"[i]; [0] * i
    isinstance(s, np.floating); [x + 1 for x in v]; [x for x in v[:i] if x > 0]
    {k: k * s for k in (1, 2)}; list(map(float, v[:i])); str(s); f"{i:03d}|{s}"; "%s-%d" % (s, i)
    "{}!".format(i); repr(float(s))
    [i + c for c in SHRUNK]; i in UNLIKE.keys(); np.issubdtype(s.dtype, np.floating); np.arange(i)
    np.arange(1, i, 2, dtype=np.int8); np.stack([s, i], dtype=float); np.array(v, copy=True)
    tuple(np.split(m, [1], axis=1)); np.column_stack([v, m.T]); (TABLE * 2)[i]
    v.clip(0, max=1); np.clip(v, min=0); np.clip(v, 0, a_max=1)
    np.where(v > s); np.nonzero(m); np.flatnonzero(m[:i]); np.argwhere(m[:, :i] > 0); v.nonzero()
    v[np.where(v[:i])[0]]; np.tril(m); np.triu(m[None], i); np.tril(np.ones((i, i), bool), -1)
    ROWS.get(i, ROWS[0]), ROWS.get(i, ALMOST)
""")
ROUNDED = expressions("""
    v.sum(); m.sum(axis=0); v.mean(); np.mean(m, axis=1); v.std(); m.var(ddof=1); np.prod(v)
    np.cumsum(m); m.cumsum(axis=1); np.linalg.norm(v); np.nanmean(m); np.median(v); sum(v)
    v**2; s**0.5; 2.0**v; np.exp(v); np.log1p(s); np.tanh(m); np.arctan2(v, s); v * math.pi
    m @ v; v @ v; TABLE @ v; v @ TABLE.T; m @ m.T; np.dot(m, v); v.dot(v); v[:i] @ v[:i]
    v[:i].sum(); math.log(s); math.exp(s); math.sin(s); math.atan2(s, i); math.pow(s, 0.5)
    math.log(s, 2); math.acosh(s); math.hypot(s, 1); math.radians(s); float(s) ** 2
    abs(float(s)) ** 0.5; sum(v[:i]); np.fft.rfft(v); np.interp(v, [0, 1], [2, 4])
    np.fft.irfft(v); np.percentile(m, 25); sum(x * x for x in v[:i].tolist())
""")
STATEMENTS = bodies("""
    row = {"v": v, "again": v, "part": m[0], "table": TABLE}
    deep, shallow, w = copy.deepcopy(row), copy.copy(row), copy.copy(v)
    deep["v"][0], deep["part"][1], deep["table"][0], w[1], v[2] = 1, 1, s, 0, 0
    return deep, shallow, w, m

    w = v * 1.0
    same = np.clip(w, 0, i, out=w)
    np.maximum(m[0], m[1], out=m[0])
    np.multiply(w[:i], 2, w[:i])
    same[1:].clip(1, None, out=same[1:])
    return w, same, m

    out = np.zeros(2)
    if i > -9:
        low = high = s * 2.0
    else:
        low, high = s - 1.0, s + 1.0
    out[0] = low + 1
    out[1] = high
    return out

    own = ZEROS[:]
    own[0] = float(s)
    own += [1.0]
    return own

    seen = {1}
    before = i in seen
    seen.add(2)
    return before, i in seen

    for n, x in enumerate(v[:-1]):
        v[n + 1] += x
    return v

    rows = np.zeros((4, 2))
    row = rows[i]
    rows += 1
    return row

    padded, kept = np.zeros(4, v.dtype), v[v > 0]
    padded[: len(kept)] = kept
    m[:, i:] = 1
    return padded, m

    if s < 0:
        return -1
    elif s == 0:
        return 0
    return 1

    if s > 2:
        raise ValueError(f"{s} is too large")
    assert i != 1, "i is " + str(i)
    return s

    v[0] = s
    v[1:] += 1
    return v

    v[i] = 1
    m[:, i] = v[:2]
    return v, m

    m[m > s] = 0
    v[v > 0] = s
    return m, v

    row = m[0]
    row *= 2
    alias = m
    alias[1, 1] = 1
    return m, row

    flat, turned = m.reshape(-1), m.T
    turned[2, 0] = 1
    return flat, m

    flat = m.reshape(6)
    flat[::2] = v
    return m

    before = v.copy()
    if s > 0:
        v[0] = 0
    return before, v

    chosen = v if s > 0 else m[0].astype(v.dtype)
    chosen[0] = 1
    return v, chosen

    swapped = alias = np.array([1.0, 2.0]) * i
    alias @= np.eye(2)[::-1]
    return swapped

    target = np.zeros(4, np.float32)
    target[i] += 1
    return target

    row = {f"{a}{b}": x for a, line in enumerate(m) for b, x in enumerate(line)}
    row |= {"s": s, "a": v[0], "b": v[1], "c": v[2]}
    for name in row:
        if row[name] > 1:
            row[name] = row[name] * 0
    return row

    count = 0
    for x in [*m.ravel(), *v, s]:
        if x > 0:
            count += 1
    return count

    def squashed(x):
        if x > 3:
            return 3
        return x
    return [float(squashed(x)) for x in [*m.ravel(), *v]]

    kept = []
    for x in v:
        if x > 0:
            kept.append(x)
    return len(kept)

    for n, x in enumerate(v):
        if x > s:
            break
    else:
        n = -1
    return n

    if i > 0:
        only = s
    if i > 1:
        return only
    return only if i == -4 else s
""")


def source_of(table):
    return fl.Dataset.from_tensor_slices(table)


@pytest.mark.parametrize("body", EXACT + ROUNDED + STATEMENTS)
def test_it_is_vectorised(body):
    table = (*(np.ones((9, *shape), np.float32) for shape in [(), (3,), (2, 3)]), np.ones(9, int))
    traced = source_of(table).map(define("s, v, m, i", body))
    assert traced.explain().endswith("vectorised"), traced.explain()
    if stream(traced.take(1))[0][0] != "error":  # Then the program needs no help either.
        block = traced._node.input.gatherer(None)(np.arange(9)).as_columns()
        assert len(traced._node.analysis.evaluator(block)) == 9


@pytest.mark.parametrize("body", EXACT + STATEMENTS)
@few
@given(table=tables(tame=False))
def test_values_dtypes_shapes_and_errors_are_identical(body, table):
    assert_same(source_of(table), define("s, v, m, i", body))


@pytest.mark.parametrize("body", ROUNDED)
@few
@given(table=tables(tame=True))
def test_sums_and_transcendentals_differ_in_rounding_at_most(body, table):
    assert_same(source_of(table), define("s, v, m, i", body), rounded=True)


@pytest.mark.parametrize("body", expressions("1 in s; np.clip(v, 0); np.clip(v, 0, max=1)"))
def test_what_numpy_refuses_is_an_error(body):
    with pytest.raises((TypeError, ValueError)):
        list(source_of((np.ones(9), np.ones((9, 3)))).map(define("s, v", body)))


def test_a_deep_copy_keeps_an_alias_that_only_some_rows_have():
    body = "a, b = copy.deepcopy((v, v if s else -v))\nb[0] = 9\nreturn a, f'{s}'"
    assert_same(source_of((np.arange(9) % 2, np.ones((9, 3)))), define("s, v", body))


def _compound(inner):
    forms = [
        *("({} + {})", "({} * {})", "({} // {})", "({} > {})", "({} and {})", "({} or {})"),
        *("max({}, {})", "min({}, {})", "({} if {} else {})", "({} < {} < {})"),
        *("(not {})", "abs({})", "int({})", "float({})", "bool({})", "v[int({})]"),
    ]
    return st.builds(str.format, st.sampled_from(forms), inner, inner, inner)


SCALARS = st.recursive(
    st.sampled_from("s i a b v[0] w[1] 0 2 0.5".split()), _compound, max_leaves=9
)
SIMPLE = st.builds(
    str.format,
    st.sampled_from(
        [
            *("a = {}", "b = {}", "a += {}", "v[0] = {}", "w[1] = {}", "row['a'] = {}"),
            *("w = v", "w = v.copy()", "w = m[0]", "w = v[::-1]", "v += v", "b = row['a']"),
            *("a, b = b, a", "kept.append({})", "return a, b, v, w, m, row, len(kept)"),
        ]
    ),
    SCALARS,
)


def _branch(condition, yes, no):
    indented = ["\n".join("    " + x for x in "\n".join(side).splitlines()) for side in (yes, no)]
    return f"if {condition}:\n{indented[0]}" + (f"\nelse:\n{indented[1]}" if no else "")


PROGRAMS = st.lists(
    st.recursive(
        SIMPLE,
        lambda inner: st.builds(_branch, SCALARS, st.lists(inner, min_size=1), st.lists(inner)),
        max_leaves=4,
    ),
    max_size=4,
)


@given(statements=PROGRAMS, table=tables(tame=True), rewritten=st.booleans())
def test_random_programs_with_branches_and_aliases(statements, table, rewritten):
    # An f-string is traced only in the rewritten source, where branches are joined again.
    start = ["a, b, w, row, kept = s, 1, v.copy(), {'a': i}, []", 'f"{i}"' * rewritten]
    body = "\n".join([*start, *statements, "return a, b, v, w, m, row, len(kept)"])
    assert_same(source_of(table), define("s, v, m, i", body))


@pytest.mark.parametrize(
    "body",
    expressions("""
        s if s > 0 else 0; i in {1, 3}; UNLIKE[i]; WORDS[i]; IDS.get(str(i), 0)
        np.stack([max(x, 0) / 2 for x in [*m.ravel(), *v]])
    """),
)
def test_much_is_vectorised_without_source(body):
    table = (*(np.ones((9, *shape)) for shape in [(), (3,), (2, 3)]), np.ones(9, int))
    traced = source_of(table).map(define("s, v, m, i", body, with_source=False))
    assert traced.explain().endswith("vectorised")
