import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain


@pytest.mark.parametrize("length", [0, 1, 65_536, 65_537, 200_000])
def test_it_is_a_permutation(length):
    assert sorted(np.ravel(plain(fl.Dataset.range(length).global_shuffle().batch(10**6)))) == list(
        range(length)
    )


def test_a_long_one_keeps_no_trace_of_position_or_neighbours():
    (order,) = fl.Dataset.range(100_000).global_shuffle(0).batch(10**6)
    for other in (np.arange(len(order)), np.roll(order, 1), np.roll(order, 256)):
        assert abs(np.corrcoef(order, other)[0, 1]) < 0.015


def test_a_seed_gives_the_order_that_stored_states_depend_on():
    assert plain(fl.Dataset.range(10**12).global_shuffle(0).take(3)) == [
        127748172113,
        445832339272,
        311242847700,
    ]


def test_it_calls_an_opaque_function_only_for_the_elements_taken():
    calls = []
    taken = plain(
        fl.Dataset.range(1_000).map(lambda x: calls.append(x) or x).global_shuffle().take(3)
    )
    assert calls == taken


def test_indexing_agrees_with_the_first_epoch():
    dataset = fl.Dataset.from_sequence("abcdef").map(str.upper).global_shuffle(1).skip(1)
    assert [dataset[index] for index in range(-5, 5)] == plain(dataset) * 2
    with pytest.raises(IndexError, match="5 elements"):
        dataset[5]


@pytest.mark.parametrize(
    "use", [lambda dataset: dataset[0], lambda dataset: dataset.global_shuffle()]
)
def test_the_stage_that_prevents_random_access_is_named(use):
    with pytest.raises(TypeError, match=r"which filter\(<lambda>\) at .* prevents"):
        use(fl.Dataset.range(5).filter(lambda x: x > 1).map(abs))
