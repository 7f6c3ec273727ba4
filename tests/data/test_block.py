"""Who owns an array: code may change any that it is handed, and nothing else changes with it."""

import numpy as np
import pytest

import feedline as fl
from feedline.data import nest
from tests.helpers import exact

CONSTANT = np.arange(3.0)


def scale_in_place(x):
    x *= 2
    return x


PIPELINES = {
    "source": lambda d: d,
    "batch": lambda d: d.batch(4),
    "shuffle": lambda d: d.shuffle(5, 0, False),
    "buffered shuffle": lambda d: d.repeat(2).shuffle(5, 0, False),
    "shard": lambda d: d.repeat(1).shard(2, 1),
    "zip with itself": lambda d: fl.Dataset.zip(d, d).shuffle(20, 0, False).batch(2),
    "one leaf twice": lambda d: d.map(lambda x: (y := x + 1, y, y[::-1])).batch(3),
    "input twice": lambda d: d.filter(lambda x: x[0] > 0).map(lambda x: (x, x)),
    "captured array": lambda d: d.map(lambda x: CONSTANT),
    "captured array, opaque": lambda d: d.map(lambda x: CONSTANT, vectorize=False),
    "in place": lambda d: d.map(scale_in_place),
    "in place, opaque": lambda d: d.map(scale_in_place, vectorize=False),
    "unbatch": lambda d: d.batch(4).unbatch(),
}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", PIPELINES)
def test_arrays_come_out_writable_contiguous_and_unshared(name, order):
    source = np.array(np.arange(36.0).reshape(12, 3), order=order)
    dataset = PIPELINES[name](fl.Dataset.from_tensor_slices(source))
    expected = [exact(leaf) for element in dataset for leaf in nest.flatten(element)[0]]

    seen = []
    for element in dataset:
        for leaf in nest.flatten(element)[0]:
            assert leaf.flags.c_contiguous
            seen.append(exact(leaf))
            leaf[...] = -1
    assert seen == expected
    assert source.ravel().tolist() == list(range(36))
    assert CONSTANT.tolist() == [0, 1, 2]


def test_two_ranges_gathered_at_the_same_indices_share_nothing():
    numbers = fl.Dataset.range(8)
    ((left, right),) = fl.Dataset.zip(numbers, numbers).shuffle().batch(8)
    assert not np.shares_memory(left, right)


def test_a_buffer_that_a_generator_or_a_function_reuses_is_copied():
    buffer = np.zeros(1)

    def fill(value):
        buffer[0] = value
        return buffer

    generated = fl.Dataset.from_generator(lambda: map(fill, range(3)))
    for dataset in (generated, fl.Dataset.range(3).map(fill)):
        assert next(iter(dataset.batch(3))).tolist() == [[0], [1], [2]]
