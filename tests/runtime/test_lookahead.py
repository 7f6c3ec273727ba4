import itertools

import numpy as np
import pytest

import feedline as fl
from tests.helpers import our_threads


@pytest.mark.parametrize(
    ("length", "options", "threaded"),
    [
        (5_000, {"max_threads": 2}, True),
        (200, {"max_threads": 2}, False),
        (5_000, {"max_threads": 1}, False),
        (5_000, {"max_threads": 2, "optimize": False}, False),
    ],
)
def test_only_long_work_goes_to_threads_and_keeps_its_order(length, options, threaded):
    doubled = fl.Dataset.range(length).map(lambda x: x * 2).batch(10)
    with iter(doubled.with_options(fl.Options(block_bytes=800, **options))) as iterator:
        head = list(itertools.islice(iterator, length // 20))
        assert bool(our_threads()) == threaded
        assert np.array_equal(np.concatenate([*head, *iterator]), np.arange(length) * 2)
