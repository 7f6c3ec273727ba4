import collections
import functools
import random
import types

import cloudpickle
import numpy as np
import pytest

import feedline as fl
from feedline.tracing.inspection.held_generators import held_generators


def in_class(rng):
    class Base:
        source = rng

    class Derived(Base):
        pass

    return Derived()


def in_globals(rng):
    return eval("lambda: [rng.random() for _ in 'ab']", {"rng": rng, "unused": random.Random()})


@pytest.mark.parametrize(
    "hide",
    [
        lambda rng: rng.random,
        lambda rng: lambda x, source=rng: x,
        lambda rng: functools.partial(print, file={"a": collections.deque([(rng,)])}),
        lambda rng: types.SimpleNamespace(steps=np.array([None, rng])),
        lambda rng: [*range(5000), rng],
        lambda rng: fl.Dataset.range(3).map(lambda x: rng.random()).batch(2),
        in_class,
        in_globals,
    ],
)
def test_a_generator_is_found_by_the_same_path_after_pickling(hide):
    root = hide(rng := random.Random(0))
    found = held_generators(root)
    assert [held.generator for held in found.values()] == [rng]
    assert held_generators(cloudpickle.loads(cloudpickle.dumps(root))).keys() == found.keys()


def test_global_generators_are_not_held():
    assert not held_generators([random.random, np.random.rand, random, lambda: np.random.rand()])
