"""A traced function sees the objects that it captures as Python does, or it is not traced."""

import collections
import dataclasses
import random
import types
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, outcomes, plain, stream
from tests.tracing.oracle import define, expressions

NUMBERS = fl.Dataset.range(100)


def traces(dataset):
    return dataset._node.analysis.evaluator is not None


def called(function, elements=NUMBERS):
    return [exact(x) for x in outcomes(elements.map(function, vectorize=False))]


def test_a_parameter_keeps_its_default():
    def clip(x, limit=50, *, floor=2):
        return x if limit is None else max(min(x, limit), floor)

    assert traces(NUMBERS.map(clip))
    assert plain(NUMBERS.map(clip)) == [clip(x) for x in range(100)]


@pytest.mark.parametrize("by_instance", [True, False])
def test_a_generator_in_a_class_attribute_draws_for_each_element(by_instance):
    @dataclasses.dataclass
    class Config:
        rng = np.random.default_rng(0)
        scale: float = 1.0

    config = Config() if by_instance else Config
    noise = NUMBERS.map(lambda x: config.rng.normal() * config.scale)
    assert plain(noise.batch(100)) == [np.random.default_rng(0).normal(size=100).tolist()]


@pytest.mark.parametrize(
    "body", ["CONFIG.seen.append(x)", "note(CONFIG, x)", "note(Config(), x)", "note(Config, x)"]
)
def test_a_list_in_a_class_attribute_gets_the_elements_themselves(body):
    @dataclasses.dataclass
    class Config:
        seen: ClassVar = []

    function = define("x", f"{body}\nreturn x")
    function.__globals__.update(Config=Config, CONFIG=Config())
    function.__globals__["note"] = lambda config, x: config.seen.append(x)
    assert plain(NUMBERS.map(function).batch(100)) == [list(range(100))]
    assert stream(Config.seen) == stream(NUMBERS)


def test_the_class_of_an_element_may_hide_a_generator():
    class Row(NamedTuple):
        x: int
        rng = random.Random(0)

    noise = fl.Dataset.from_tensor_slices(Row(np.arange(100))).map(lambda row: row.rng.random())
    assert len(set(plain(noise))) == 100


class Steps:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, x):
        return x + 1000

    def __len__(self):
        return len(self.steps)


class Switch(Steps):
    def __bool__(self):
        return not self.steps


class Everything(Steps):
    """Each of its protocols gives something that no default would."""

    __hash__ = __index__ = __int__ = lambda self: 2
    __eq__ = __lt__ = __contains__ = lambda self, other: True
    __ne__ = __gt__ = lambda self, other: False
    __add__ = __radd__ = __rmul__ = __getitem__ = lambda self, other: 7
    __str__ = __repr__ = lambda self: "abc"

    def __format__(self, spec):
        return "abcd"

    def __float__(self):
        return 0.5

    def __iter__(self):
        return iter([1, 2, 3])

    def __array__(self, dtype=None, copy=None):
        return np.arange(3)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return 5


class Plain:
    size = 3

    def __call__(self, x):
        return x + 1000


PROTOCOLS = expressions("""
    f(x) if f else x; x + (not f); x + bool(f); (f or abs)(x); (f and abs)(-x); x + any([f])
    x + all([f]); len(list(filter(None, [f]))) + x; x + len(f); x + (f == 1); x + (f != 1)
    x + (1 in f); x + (f in [1]); x + (f in {2}); x + (f < 1); x + (f + 1); x + f; 2 * f + x
    x + f[0]; x + int(f); x + float(f); x + sum(f); x + len(str(f)); x + len(f"{f}")
    x + len("%s" % f); x + len(f"{[f]}"); x + [4, 5, 6][f]; x + np.sum(f); x + np.array(f).size
    x + len({f: 1, 2: 2}); x + f.size; x + [f][0].size; x + isinstance(f, int); x + (f is None)
    x + [1, f].index(1); x + len([*f]); x + math.floor(f); x + np.where(f, 1, 0); x + max(f, 1)
""")


@pytest.mark.parametrize(
    "captured",
    [Steps(), Steps(1), Switch(), Switch(1), Everything(), Plain(), Steps().__call__, Plain, abs],
    ids=lambda captured: type(captured).__name__,
)
def test_each_protocol_of_a_captured_callable_gives_pythons_result(captured):
    elements = fl.Dataset.range(9)
    for body in PROTOCOLS:
        function = define("x", body)
        function.__globals__["f"] = captured
        assert stream(elements.map(function)) == called(function, elements), body


def test_a_callable_without_a_length_is_true_in_a_trace():
    transform = Plain()
    assert traces(NUMBERS.map(lambda x: transform(x) if transform else x))


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("words", [1, 5000])
def test_a_change_between_rounds_shows_alike_at_any_batch_size(is_ragged, words):
    def run(batch_size):
        config = types.SimpleNamespace(scale=1, offsets=dict.fromkeys(range(words), 0))
        source = fl.Dataset.range(12).map(lambda x: np.arange(x + 1 if is_ragged else 2))
        scaled = source.map(lambda x: (x.sum() + 1) * config.scale + config.offsets[0])
        seen = []
        for batch in scaled.repeat(3).batch(batch_size):
            seen += batch.tolist()
            if len(seen) % 12 == 0:
                config.scale *= 1 if words > 1 else 10
                config.offsets[0] += 1000
        return seen

    assert run(1) == run(2) == run(4) == run(12)


def test_a_stage_that_works_on_demand_sees_a_change_at_once():
    config = types.SimpleNamespace(scale=1)
    source = fl.Dataset.from_generator(lambda: range(40), output_signature=fl.TensorSpec((), int))
    totals = []
    for batch in source.map(lambda x: x * 0 + config.scale).batch(20):
        totals.append(batch.sum())
        config.scale = 10
    assert totals == [20, 200]


def test_a_counter_that_is_captured_keeps_its_own_lookup():
    counts = collections.Counter({1: 5})
    assert plain(fl.Dataset.range(3).map(lambda x: counts[x])) == [0, 5, 0]


def test_a_container_that_is_too_large_to_trace_says_so():
    seen = {(n, n) for n in range(10_001)}
    assert "over 10,000 items" in fl.Dataset.range(3).map(lambda x: (x, x) in seen).explain()
