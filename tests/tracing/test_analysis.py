"""Functions are put in the right class, and none with effects is ever frozen into a trace."""

import collections
import dataclasses
import functools
import itertools
import os
import random
import time

import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain

SCALE = 3
SETTINGS = {"offset": 1, "names": ["a", "b"]}
CALLS = []
COUNTS = collections.Counter()
TOTAL = np.zeros(1)
GENERATOR = np.random.default_rng(0)
TICKETS = itertools.count()
seen = 0


def helper(x, by=2):
    return x * by


@dataclasses.dataclass
class Scaler:
    factor: float = 2.0
    calls: int = 0

    def __call__(self, x):
        return x * self.factor

    def counted(self, x):
        self.calls += 1
        return x

    @property
    def half(self):
        return self.factor / 2


SCALER = Scaler()


def appends(x):
    CALLS.append(x)
    return x


def appends_through_an_alias(x):
    alias = CALLS
    alias += [x]
    return x


def pushes_and_pops(x):
    alias = SETTINGS["names"]
    (lambda stack: (stack.append(x), stack.pop()))(alias)
    return x


def counts(x):
    COUNTS["calls"] += 1
    return x


def accumulates(x):
    alias = TOTAL
    alias += 1
    return x


def assigns_a_global(x):
    global seen
    seen += 1
    return x


def remembers(x, memory=[]):  # noqa: B006
    memory.append(x)
    return len(memory)


def guarded(x):
    try:
        return x + 1
    except Exception:
        return 0


def imports_random(x):
    import random as chance

    return x + chance.random()


def imports_a_draw(x):
    from numpy.random import normal, rand

    return [rand() for _ in range(2) if normal][0] + x  # noqa: RUF015


def remark(function):
    return fl.Dataset.range(20).map(function).explain().splitlines()[-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * SCALE + SETTINGS["offset"],
        lambda x: helper(x, by=len(SETTINGS["names"])),
        lambda x: x + TOTAL,
        lambda x: ((TOTAL + 1)[x * 0], TOTAL.sum(), TOTAL[:1], [TOTAL, TOTAL]),
        lambda x: SCALER(x) * SCALER.factor,
        lambda x: dict.fromkeys(SETTINGS["names"], x),
        lambda x: x if SCALE > 2 else -x,
        functools.partial(helper, by=5),
        SCALER,
        np.sqrt,
        abs,
    ],
)
def test_pure_functions_are_vectorised(function):
    assert remark(function).endswith("vectorised")
    numbers = fl.Dataset.range(20)
    assert plain(numbers.map(function)) == plain(numbers.map(function, vectorize=False))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + np.random.rand(), "draws from np.random.rand"),
        (lambda x: x + random.random(), "draws from random.random"),
        (imports_random, "draws from random.random"),
        (imports_a_draw, "draws from numpy.random"),
        (lambda x: x + GENERATOR.normal(), "draws from GENERATOR.normal"),
        (lambda x: x + np.random.default_rng().normal(), "draws from np.random.default_rng"),
        (lambda x: x + next(TICKETS), "draws from TICKETS"),
        (lambda x: x + time.time(), "draws from time.time"),
        (lambda x: helper(appends(x)), "changes CALLS"),
        (appends_through_an_alias, "changes CALLS"),
        (pushes_and_pops, "changes SETTINGS"),
        (counts, "changes COUNTS"),
        (accumulates, "read-only"),
        (assigns_a_global, "assigns to seen"),
        (remembers, "changes memory"),
        (SCALER.counted, "changes self"),
    ],
)
def test_stateful_functions_are_named_so_and_not_run_by_the_analysis(function, reason):
    def state():
        return len(CALLS), COUNTS["calls"], TOTAL[0], seen, SCALER.calls

    before = state()
    assert "per element, stateful" in remark(function)
    assert reason in remark(function)
    assert state() == before


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: print(x), "it uses print"),
        (lambda x: os.path.abspath(f"{x}"), "it uses os.path.abspath"),
        (lambda x: x if x > 3 else "small", "its branches give int64 and str"),
        (lambda x: sum(range(x)), "needs a value as a Python number"),
        (lambda x: len({x}), "uses a value as a key"),
        (lambda x: x + SCALER.half, "it uses SCALER.half"),
        (lambda x: type(x), "it uses type"),
        (lambda x: np.delete(np.arange(x + 50), 40), "don't suit rows of every size"),
        (guarded, "it uses try"),
    ],
)
def test_doubt_means_opaque_with_the_reason_and_the_line(function, reason, capsys):
    assert "per element, opaque" in remark(function)
    assert reason in remark(function)
    assert "(test_analysis.py:" in remark(function)
    assert capsys.readouterr().out == ""


def test_a_random_draw_differs_for_each_element():
    assert len(set(fl.Dataset.range(50).map(lambda x: x * 0 + np.random.rand()))) == 50


def test_an_append_happens_once_for_each_element_taken():
    log = []
    iterator = iter(fl.Dataset.range(50).map(lambda x: log.append(x) or x))
    next(iterator), next(iterator)
    assert log == [0, 1]


def test_captured_values_are_read_when_a_pass_starts():
    settings = {"scale": 1}
    dataset = fl.Dataset.range(3).map(lambda x: x * settings["scale"], vectorize=True)
    assert plain(dataset) == [0, 1, 2]
    settings["scale"] = 10
    assert plain(dataset) == [0, 10, 20]


def test_a_lambda_made_in_a_loop_gets_a_warning():
    datasets = [fl.Dataset.range(2).map(lambda x: x + step) for step in (10, 20)]  # noqa: B023
    with pytest.warns(UserWarning, match="step=step"):
        assert plain(datasets[0]) == [20, 21]


def test_a_predicate_that_changes_its_element_does_so_as_in_python():
    def doubles(row):
        row["x"] = row["x"] * 2
        return row["x"] > 0

    rows = fl.Dataset.from_tensor_slices({"x": [0, 1, 2]}).filter(doubles)
    assert plain(rows) == [{"x": 2}, {"x": 4}]


def test_a_program_is_not_run_on_columns_in_another_order():
    first = fl.Dataset.from_tensor_slices({"a": [1], "b": [2]})
    second = fl.Dataset.from_tensor_slices({"b": [20], "a": [10]})
    assert plain(first.concatenate(second).map(lambda row: row["a"])) == [1, 10]
