import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, plain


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


def noisy(x):
    return x + fl.random.uniform([])


KEEPING_RANDOM_ACCESS = {
    "batch": lambda ds: ds.batch(4),
    "full batches": lambda ds: ds.batch(4, drop_remainder=True),
    "batches of batches": lambda ds: ds.batch(2, True).batch(3).skip(1),
    "padded_batch": lambda ds: ds.map(np.arange).padded_batch(3),
    "repeat": lambda ds: ds.repeat(3),
    "repeated draws": lambda ds: ds.map(noisy, seed=1).repeat(3).batch(5),
    "repeated untraced draws": lambda ds: ds.map(noisy, seed=1, vectorize=False).repeat(3),
    "repeated permutations": lambda ds: ds.global_shuffle(2).repeat(4).shard(3, 1),
    "concatenate": lambda ds: ds.concatenate(ds.take(0)).concatenate(ds.map(lambda x: -x)),
    "prefetch": lambda ds: ds.prefetch(2).map(lambda x: x * 2),
    "cache": lambda ds: ds.shuffle(5, seed=3).map(noisy, seed=1).cache().repeat(2),
}


@pytest.mark.parametrize("build", KEEPING_RANDOM_ACCESS.values(), ids=KEEPING_RANDOM_ACCESS)
def test_indexing_and_a_global_shuffle_give_the_elements_that_a_pass_gives(build):
    expected = plain(build(fl.Dataset.range(11)))
    dataset = build(fl.Dataset.range(11))
    assert plain([dataset[index] for index in range(len(expected))]) == expected
    order = plain(fl.Dataset.range(len(expected)).global_shuffle(7))
    assert plain(dataset.global_shuffle(7)) == [expected[index] for index in order]


def test_a_cache_under_a_global_shuffle_is_filled_once_and_hands_out_copies():
    calls = []
    rows = fl.Dataset.range(6).map(lambda x: calls.append(x) or np.array([x, x]))
    shuffled = rows.cache().global_shuffle(0)
    for _ in range(3):
        batch = list(shuffled)
        assert sorted(plain(batch)) == [[x, x] for x in range(6)]
        for row in batch:
            row += 100
    assert calls == list(range(6))


def test_a_failed_element_fails_its_own_batch_and_is_not_cached():
    rows = fl.Dataset.range(6).map(lambda x: 6 // (int(x) - 2), vectorize=False).cache()
    assert plain([rows[0], rows[5], rows.batch(2)[2]]) == [-3, 2, [3, 2]]
    with pytest.raises(ZeroDivisionError):
        rows.batch(2)[1]


def test_an_endless_repeat_is_named_as_what_prevents_random_access():
    with pytest.raises(TypeError, match=r"which repeat\(count=-1\) at .* prevents"):
        fl.Dataset.range(3).repeat().take(5).global_shuffle(0)


def test_a_cache_that_lost_rows_gives_none_in_the_place_of_another():
    def breaking():
        yield from range(2)
        raise OSError("The connection broke.")

    short = fl.Dataset.from_generator(breaking, output_signature=fl.TensorSpec([], int))
    rows = short.assert_cardinality(9).concatenate(fl.Dataset.range(100, 103)).cache()
    assert [type(x) for x in outcomes(rows.global_shuffle(0))] == [OSError] * 12
    with pytest.raises(OSError, match="broke"):
        rows[9]


def test_a_cached_failure_is_raised_each_time_that_its_element_comes():
    table = np.array([5, 6])
    rows = fl.Dataset.range(3).map(lambda x: table[x], vectorize=True).cache()
    found = list(outcomes(rows.repeat(3).global_shuffle(0)))
    assert [type(x) for x in found if isinstance(x, Exception)] == [IndexError] * 3
    assert sorted(x for x in found if not isinstance(x, Exception)) == [5] * 3 + [6] * 3
