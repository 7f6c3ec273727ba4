"""Programs run where they pay, `explain` says which will, and a trace is made once."""

import copy

import numpy as np
import pytest

import feedline as fl
from feedline.data.unconverted import Unconverted
from feedline.tracing import analysis
from feedline.tracing.primitives.evaluator import Evaluator
from tests.helpers import plain, stream

pytestmark = pytest.mark.costs

D = fl.Dataset
LENGTHS = np.arange(300) * 97 % 281 + 1
RAGGED = fl.Ragged(np.arange(LENGTHS.sum()), np.cumsum([0, *LENGTHS]))
LISTS = [list(range(length)) for length in LENGTHS]
ROWS = [{"x": np.full(8, float(i)), "name": f"row {i}"} for i in range(300)]


def noisy(x):
    return x + np.random.rand()


def standardised(row):
    return (row["x"] - row["x"].mean()) / 2


@pytest.fixture
def runs(monkeypatch):
    """The number of rows in each block that a program has run on."""
    sizes, run = [], Evaluator.__call__

    def counting(self, block, *arguments, **options):
        sizes.append(len(block))
        return run(self, block, *arguments, **options)

    monkeypatch.setattr(Evaluator, "__call__", counting)
    return sizes


@pytest.fixture
def traces(monkeypatch):
    functions, trace = [], analysis.trace

    def counting(function, *arguments, **options):
        functions.append(function)
        return trace(function, *arguments, **options)

    monkeypatch.setattr(analysis, "trace", counting)
    return functions


@pytest.mark.parametrize(
    ("build", "remark"),
    [
        (lambda: D.range(300).map(lambda x: x * 2 + 1), "vectorised"),
        (
            lambda: D.from_tensor_slices(RAGGED).map(lambda x: np.pad(x, (0, 299 - len(x)))),
            "vectorised",
        ),
        (
            lambda: D.from_tensor_slices(RAGGED).map(lambda x: np.roll(np.roll(x, 1), 2)),
            "differ too much",
        ),
        (lambda: D.from_sequence(ROWS).map(standardised).batch(100), "vectorised"),
        (lambda: D.from_sequence(ROWS).shuffle(50).map(standardised).batch(100), "vectorised"),
        (lambda: D.from_sequence(ROWS).map(standardised), "one at a time"),
        (
            lambda: D.from_sequence(ROWS).map(lambda row: row["name"].upper() + "!").batch(4),
            "faster",
        ),
        (lambda: D.from_sequence([np.ones(9000)] * 99).map(np.negative).batch(9), "copied into"),
        (lambda: D.from_sequence(LISTS).map(lambda x: x[1:]).padded_batch(64), "objects"),
        (
            lambda: D.from_sequence(LISTS).map(lambda x: copy.deepcopy(x)).padded_batch(64),
            "vectorised",
        ),
        (lambda: D.from_sequence([[{}]] * 9).map(len).batch(4), "hold objects"),
    ],
)
def test_explain_says_what_runs(build, remark, runs):
    (line,) = (x for x in build().explain().splitlines() if x.startswith("map("))
    assert remark in line
    assert not runs
    list(build())
    assert (sum(runs) > 250) == (remark == "vectorised")


def test_a_traced_stage_runs_on_blocks_after_one_that_draws(runs):
    list(D.range(2000).map(noisy).map(lambda x: np.full(4, x) * 2).shuffle(300).batch(256))
    assert sum(runs) > 1900


def test_a_program_that_refuses_most_rows_is_given_up(runs):
    hashes = D.range(3000).map(lambda x: int(x) * 2**61 % 1009)
    assert plain(hashes) == [x * 2**61 % 1009 for x in range(3000)]
    assert 0 < len(runs) < 300


def test_vectorize_insists_on_the_program(runs):
    list(D.from_tensor_slices(RAGGED).map(lambda x: np.roll(x, 1), vectorize=True))
    assert sum(runs) == len(RAGGED)


def test_a_sum_is_rounded_in_one_way_whatever_the_blocks(runs):
    matrices = np.random.default_rng(0).random((40, 30, 30), np.float32)
    sums = D.from_tensor_slices(matrices).map(lambda m: m.T.sum())
    assert stream(sums.with_options(fl.Options(block_bytes=1))) == stream(sums)


@pytest.mark.parametrize(
    ("function", "remark"),
    [
        (lambda x: (x / (x * x).mean())[1:], "its rows are long"),
        (lambda x: x / np.exp(x[::2] * 2).mean(), "its rows are long"),
        (lambda x: x / np.exp(x[::2]).max(), "vectorised"),
        (lambda x: x / np.exp(x[::2] if x.max() > 0 else x).max(), "vectorised"),
    ],
)
def test_only_a_step_that_rounds_a_view_fixes_the_choice(function, remark):
    lengths = 9000 + LENGTHS[:40]
    waves = fl.Ragged(np.ones(lengths.sum(), np.float32), np.cumsum([0, *lengths]))
    assert remark in D.from_tensor_slices(waves).map(function).explain()


def test_a_trace_is_kept_until_something_that_it_captured_changes(traces):
    table, ids = np.arange(50_000), {0: 5, 1: 6}
    dataset = D.range(2).map(lambda i: table[i] + table.max() + ids[i], vectorize=True)
    assert plain(dataset) == [50_004, 50_006]
    traces.clear()
    assert plain(dataset) == [50_004, 50_006]
    assert not traces
    ids[1] = 0
    assert plain(dataset) == [50_004, 50_000]
    table[-1] = 60_000
    assert plain(dataset) == [60_005, 60_001]


def test_a_failed_trace_is_not_tried_again(traces):
    def steps(x):
        count = 0
        while x > 1:
            x, count = x // 2, count + 1
        return count

    dataset = D.range(5).map(steps)
    assert plain(dataset) == [0, 0, 1, 1, 2]
    traces.clear()
    assert plain(dataset) == [0, 0, 1, 1, 2]
    assert not traces


def test_a_trace_ends_at_its_budget():
    def total(x):
        for step in range(100_000):
            x = x * 3 % 11 + step
        return x

    assert "too many steps" in D.range(1).map(total).explain()


def test_rows_of_many_shapes_are_traced_a_few_times(traces):
    rows = D.from_sequence([np.ones((n // 8 + 1, 2)) for n in range(400)])
    assert plain(rows.map(lambda x: len(x * 2)).batch(8))[-1] == [50] * 8
    assert len(traces) <= 5


@pytest.mark.parametrize("ending", [lambda x: x, lambda x: x.batch(2)])
def test_a_mistake_that_a_trace_finds_is_an_error_though_the_function_is_called(ending):
    with pytest.raises(TypeError, match=r"np\.array"):
        list(ending(D.from_sequence([[1, 0], [0, 2]]).map(lambda ids: ids == 0)))


def uneven_sums(m):
    return m.sum(0) / m.sum() + m.T.sum()


def test_a_stage_that_runs_on_demand_rounds_in_one_way_whoever_asks():
    matrices = list(np.random.default_rng(0).random((300, 9, 3), np.float32))
    sums = D.from_sequence(matrices).map(uneven_sums)
    assert stream(sums.batch(100).unbatch()) == stream(sums.prefetch(100)) == stream(sums)


def test_a_failure_does_not_change_how_its_neighbours_are_rounded():
    matrices = np.random.default_rng(0).random((2700, 3), np.float32)
    ragged = fl.Ragged(matrices, np.arange(301) * 9)

    def checked(m, index):
        if index % 100 == 7:
            raise ValueError
        return m

    rows = D.from_tensor_slices((ragged, np.arange(300))).map(checked)
    shuffled = rows.shuffle(50, seed=0, reshuffle_each_iteration=False)
    sums = shuffled.map(uneven_sums, vectorize=True)
    assert stream(sums.with_options(fl.Options(block_bytes=1))) == stream(sums)


@pytest.mark.parametrize("dtype", [object, "T"])
def test_a_trace_is_not_kept_if_new_text_has_the_address_of_the_old(dtype):
    names = np.array(["", ""], dtype)
    dataset = D.range(300).map(lambda _: names[0] + "!").batch(300)
    for epoch in range(4):
        for step in range(4):
            names[0] = f"the name in epoch {epoch}, step {step}"
        assert plain(dataset)[0][0] == names[0] + "!"


def test_a_sum_of_a_contiguous_view_runs_as_a_program_on_demand(runs):
    list(D.from_sequence(ROWS).map(lambda row: row["x"][2:].std()).batch(100))
    assert sum(runs) > 250


def test_only_a_few_rows_are_made_into_columns_to_choose_calls(monkeypatch):
    sizes, as_columns = [], Unconverted.as_columns
    monkeypatch.setattr(Unconverted, "as_columns", lambda x: sizes.append(len(x)) or as_columns(x))
    list(D.from_sequence([np.ones(9000)] * 128).map(lambda x: -x[0]).batch(64))
    assert 0 < sum(sizes) < 32
