"""Steps on rows of varying length run once for a block, and give the bits of a call per row."""

import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.data import column
from feedline.data.block import Columns, to_column
from feedline.data.elements import to_element
from feedline.data.nest import structure_of
from feedline.data.ragged_column import RaggedColumn
from feedline.tracing.ir import uneven
from feedline.tracing.primitives.branches import Raises
from tests.helpers import exact
from tests.tracing.oracle import assert_same, bodies, define, expressions

pytestmark = pytest.mark.filterwarnings("ignore")

PARAMETERS = "x, y, b, w, v, i, j"
"""Integers, floats, boxes and words, all of one varying length; six numbers; and two integers."""

EXPRESSIONS = expressions("""
    x[:3]; x[2:]; x[-3:]; x[:-2]; x[1:-1][-2:]; x[5:2]; x[:10**30]; x[-10**30:]; x[:i]; x[i:]
    x[i:j]; x[-i:]; x[::-1]; x[::2]; x[i:j:3]; x[i:j:-2]; x[-2::-1]; x[:np.int8(i)]; np.flip(y)
    x[0]; x[-1]; x[3]; x[i]; x[1:][i]; x[[0, -1]]; x[x % 3]; x[[i, j]]; v[x % 7]; TABLE[x % 5]
    v[:i]; v[i:j]; v[i : i + 2]; np.arange(9)[:len(x)]; x[x > 2]; b[y > 0]; x[1:][x[:-1] > 0]
    b[:, 2:]; b[:, -1]; b[:i, 1]; b[0]; b[i, :2]; b[:, None]; b[..., ::-1]; b[:, [0, 2]]; b[x % 2]
    b.T[1]; len(b.T); b.reshape(-1); b.reshape(-1, 2); x.reshape(-1, 2); b[i:j].flatten()
    w[:2]; w[i:j]; w[-1]; w[i]; w[::-1]; w[x > 2]; w[x % 2]; np.concatenate([w[1:], w[:i]])
    w.tolist()[:i] + ["end"]; " ".join(w[:i]); w == "a"
    np.concatenate([[1], x, [2, 3]]); np.concatenate([x[:i], y, v]); np.append(x, i)
    np.append(x, [0.5]); np.hstack([x[-2:], x > 0]); np.concatenate([b, b[:1], np.ones((2, 4))])
    np.stack([x, y], -1); np.column_stack([x, b]); np.concatenate([b[:, 2:], b[:, :2]], 1)
    np.pad(x, (0, i)); np.pad(y, (i, j), constant_values=-1); np.pad(x, 2); np.pad(v, (i, 0))
    np.pad(b, ((i, 1), (0, 0))); np.pad(x[:4], (4 - len(x[:4]), 0)); np.pad(x, i)
    np.zeros(i); np.ones(len(x), bool); np.full((i, 2), 7); np.zeros_like(b); np.arange(i)
    np.arange(i, j); np.arange(len(x)) < i; np.flatnonzero(x > 2); np.where(y > 0, x, i)
    [0] * i; i * [1.5, 2.5]; [int(j)] * i; [True] * len(x); x.tolist()[:4] + [0] * (4 - len(x))
    [1, *x.tolist(), 2]; x.tolist()[i]; x.tolist()[::-1] + [int(i)]; y.tolist()[i:j]
    x.min(); y.max(); b.max(0); b.min(); b.max(1); x.argmax(); y.argmin(); b.argmax(); x.sum()
    (x > 2).any(); (x > 0).all(); (b > 0).any(0); (b > 0).sum(0); x.prod(); np.count_nonzero(y)
    x.cumsum(); (b > 0).cumsum(0); x.max(keepdims=True); b.sum(1); b.mean(-1); b.std(1); b.prod(1)
    b.sum(0); b[:, :1].sum(0); b[:, None].sum(0); x[:4].reshape(2, 2)
    y.sum(); b.sum(); np.linalg.norm(b, axis=1); np.sort(b, 1); b - b.max(0); b * v[:4]
    min(x); max(y); min(y.tolist()); max(x.tolist()); sum(x.tolist()); sum(x); min(len(x), 3)
""")
STATEMENTS = bodies("""
    p = np.zeros(5, np.int64); n = min(len(x), 5); p[:n] = x[:n]

    p = np.zeros((5, 4), np.float32); n = min(len(b), 5); p[:n] = b[:n]

    p = np.full((5, 2), -1.0); n = min(len(y), 5); p[5 - n :, 1] = y[:n]

    p = np.zeros(40); p[1 : len(x) + 1] = x[:39]

    p = np.zeros(9); p[x] = 1

    p = x.copy(); p[:i] = -100

    p = x.copy(); p[i:j] = j

    p = x.copy(); p[1:] = x[:-1]

    p = x.copy(); p[-1] = 7

    p = x.copy(); p[i] = j

    p = x.copy(); p[x > 2] = 0

    p = b.copy(); p[:i] = v[:4]

    p = b.copy(); p[i, 1:] = j

    p = b.copy(); p[:, [0, 2]] = i - b[:, [2, 0]]

    p = b.copy(); p[:, 2:] += p[:, :2]

    left, top, right, bottom = b.T; p = np.stack([right - left, bottom - top], 1)

    p = x[:i] if len(x) > 3 else np.append(x, x)
""")
MAY_GO_BY_GROUPS = [
    *expressions("y.mean(); y.std(); b.var(); x.mean(); (x > 2).std(); x + x[:1]; x[y[1:] > 0]"),
    *expressions("np.stack([x, x[:2]], 1); b.T; b.T[-1][1:]; b.T.shape[1]; sum(y); b.mean(0)"),
    "b - b.std(0, keepdims=True)",
    "b[:, i]",
    "p = np.zeros(4); p[-len(x[-4:]) :] = x[-4:]\nreturn p",
    "p = x.copy(); p[:i] = x[:j]\nreturn p",
    "p = y[:i].copy(); p += y[:j]\nreturn p",
]
"""Empty rows, and rows of one item that NumPy broadcasts, are left to the plain kernels."""
WHOLE = [
    *EXPRESSIONS,
    *(f"{body}\nreturn p" for body in STATEMENTS),
]


def table(longest, rows=24):
    rng = np.random.default_rng(longest)
    lengths = np.append([0, 1, 2], rng.integers(0, longest, rows - 3))
    splits = np.cumsum([0, *rng.permutation(lengths)], dtype=np.int32)
    count = splits[-1]
    floats = rng.normal(size=count).astype(np.float32)
    floats[rng.integers(count, size=6)] = [np.nan, np.nan, np.inf, 0, 0, 0]
    words = rng.choice(np.array(["a", "é", "", "word"], object), count)
    items = rng.integers(-1, 9, count, np.int32), floats, rng.normal(size=(count, 4)), words
    bounds = rng.integers(-4, 8, (2, rows))
    return *(fl.Ragged(x, splits) for x in items), rng.normal(size=(rows, 6)), *bounds


def as_column(leaf):
    if isinstance(leaf, fl.Ragged):
        return RaggedColumn(to_column(leaf.values), leaf.row_splits)
    return leaf


def check_block(body, longest):
    """Run the program itself, with no fallback, on the rows for which the function succeeds."""
    leaves, function = table(longest), define(PARAMETERS, body)
    source = fl.Dataset.from_tensor_slices(leaves)
    evaluator = source.map(function, vectorize=True)._node.analysis.evaluator
    columns, expected = [column.borrowed(as_column(leaf)) for leaf in leaves], {}

    def results(rows):
        taken = [column.borrowed(column.take(x, np.array(rows))) for x in columns]
        return list(evaluator(Columns(structure_of(leaves), taken, len(rows))).elements())

    for row, element in enumerate(source):
        try:
            expected[row] = to_element(function(*element))
        except (IndexError, ValueError):
            with pytest.raises((IndexError, ValueError, ArithmeticError, Raises)):
                results([row, *expected])
    assert expected
    for ours, theirs in zip(results(list(expected)), expected.values(), strict=True):
        if (evaluator.program.retypes and not np.size(theirs)) or body.startswith("sum("):
            theirs = np.asarray(theirs).astype(ours.dtype)[()]
        assert repr(exact(ours)) == repr(exact(theirs))
    return evaluator.program


@pytest.mark.parametrize("body", WHOLE)
def test_a_step_runs_once_for_the_whole_block(body):
    program = check_block(body, 8)
    assert not any(map(uneven.runs_by_groups, program.walk()))
    check_block(body, 700)


@pytest.mark.parametrize("longest", [8, 700])
@pytest.mark.parametrize("body", MAY_GO_BY_GROUPS)
def test_the_rest_gives_the_same_shape_by_shape(body, longest):
    check_block(body, longest)


@pytest.mark.parametrize("body", ["x[i]", "np.pad(x, (0, i))", "y.max()", "np.zeros(i)"])
def test_a_row_at_fault_raises_the_functions_own_error(body):
    assert_same(fl.Dataset.from_tensor_slices(table(8)), define(PARAMETERS, body))


def test_a_slice_pickles_without_the_array_that_it_was_cut_from():
    rows = uneven.Runs(np.arange(10**6), np.array([5, 0]), np.array([2, 1]))
    assert len(data := pickle.dumps(rows)) < 1000
    assert pickle.loads(data).stacked().to_list() == [[5, 6], [0]]


@pytest.mark.parametrize("reduction", ["min(y)", "max(y)", "max(abs(z) for z in y)", "sum(y)"])
def test_a_built_in_over_a_long_array_is_one_reduction_with_pythons_nan(reduction):
    rows = np.random.default_rng(0).choice([np.nan, 0.0, -0.0, 1, -1], (60, 20))
    rows[:30] = np.where(np.isnan(rows[:30]), rows[:30], rows[:30] * 0)
    function = define("y", reduction)
    mapped = fl.Dataset.from_tensor_slices(rows).map(function, vectorize=True)
    assert list(map(repr, mapped)) == [repr(function(row)) for row in rows]
    assert len(mapped._node.analysis.evaluator.program.steps) < 12 + 40 * ("abs" in reduction)


@pytest.mark.parametrize(
    "body",
    expressions("""
        x + [2]; [1] + x; x[:5] + [0] * i; [0] * i + x[x > 0]; w + ["end"]; (x + 1) + [2]
        x.astype(int) + [i]
    """),
)
def test_adding_a_list_to_a_ragged_row_is_an_error(body):
    function = define(PARAMETERS, body)
    with pytest.raises(TypeError, match=r"\.tolist\(\).*np\.append"):
        list(fl.Dataset.from_tensor_slices(table(8)).map(function))


@pytest.mark.parametrize(
    "body", expressions("y + [2]; b + [1, 2, 3, 4]; v + [1]; x * [2]; np.array(x.tolist()) + [2]")
)
def test_other_arrays_broadcast_a_list(body):
    assert_same(fl.Dataset.from_tensor_slices(table(8)), define(PARAMETERS, body))


@pytest.mark.parametrize(
    "body", expressions("x.tolist() == 0; x.tolist() < 2.5; 0 != w.tolist(); len(x) > x.tolist()")
)
def test_comparing_a_list_with_a_number_is_an_error(body):
    with pytest.raises(TypeError, match="compares a whole list with a number"):
        list(fl.Dataset.from_tensor_slices(table(8)).map(define(PARAMETERS, body)))
