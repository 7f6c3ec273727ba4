"""`fl.random`."""

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain, stream


def noisy(x):
    kept = x + fl.random.normal([2]) if fl.random.uniform([]) < 0.5 else np.zeros(2)
    return kept, fl.random.uniform([], 0, x + 1, np.int64), fl.random.uniform([x % 3], seed=4)


def drawn(function=noisy, count=30, **options):
    return fl.Dataset.range(count).map(function, seed=1, **options)


def test_draws_are_the_same_however_the_function_is_run():
    expected = stream(drawn(vectorize=False))
    assert stream(drawn(vectorize=True)) == expected
    for options in ({"block_bytes": 1}, {"debug": True}, {"optimize": False}):
        assert stream(drawn().with_options(fl.Options(**options))) == expected
    assert stream(drawn().skip(7).shard(2, 1)) == expected[8::2]
    assert stream([drawn()[5]]) == expected[5:6]
    assert sorted(map(repr, stream(drawn().shuffle()))) == sorted(map(repr, expected))


def test_fused_maps_draw_from_their_own_streams():
    def build():
        return drawn(lambda x: fl.random.uniform([])).map(
            lambda x: (x, fl.random.uniform([])), seed=2
        )

    assert "fused" in build().explain()
    assert stream(build()) == stream(build().with_options(fl.Options(optimize=False)))
    assert all(first != second for first, second in build())


def test_a_seed_gives_these_numbers_in_every_release():
    assert plain(drawn(lambda x: fl.random.uniform([], 0, 1000, np.int64), 4)) == [
        381,
        804,
        454,
        320,
    ]


def test_epochs_and_repeats_differ():
    dataset = drawn(lambda x: fl.random.uniform([], dtype=np.float64), 5).repeat(40)
    assert len({*plain(dataset), *plain(dataset)}) == 400


def test_it_resumes_in_every_stage_that_calls_a_function():
    def build():
        kept = fl.Dataset.range(12).filter(lambda x: fl.random.uniform([]) < 0.7)
        runs = kept.flat_map(lambda x: fl.Dataset.range(fl.random.uniform([], 0, 3, np.int64)))
        return runs.scan(0.0, lambda total, x: (total + fl.random.normal([]), total))

    assert_resumes(lambda: fl.set_seed(3) or build())


def test_a_generator_upstream_takes_none_of_a_maps_draws():
    source = fl.Dataset.from_generator(lambda: (fl.random.uniform([]) for _ in range(30)))
    function = lambda x: fl.random.uniform([])  # noqa: E731
    assert plain(source.map(function, seed=1)) == plain(drawn(function))


def test_calls_with_one_seed_agree_within_an_element():
    pairs = plain(drawn(lambda x: (fl.random.uniform([], seed=7), fl.random.uniform([], seed=7))))
    assert all(first == second for first, second in pairs)
    assert len(set(pairs)) == 30


def test_a_random_filter_counts_as_reshuffling():
    sample = fl.Dataset.range(9).filter(lambda x: fl.random.uniform([]) < 0.5)
    with pytest.raises(fl.LeakError):
        sample.take(2), sample.skip(2)


def test_outside_a_pipeline_set_seed_starts_the_sequence_again():
    fl.set_seed(0)
    first = [fl.random.normal([]) for _ in range(3)]
    fl.set_seed(0)
    assert [fl.random.normal([]) for _ in range(3)] == first
    assert len(set(first)) == 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_distributions_are_right(dtype):
    flat = fl.random.uniform([100_000], 2, 4, dtype, seed=0)
    bell = fl.random.normal([100_000], 1, 2, dtype, seed=0)
    assert flat.dtype == bell.dtype == dtype
    assert 2 <= flat.min() <= flat.max() < 4
    shares = [0.023, 0.159, 0.5, 0.841, 0.977]
    np.testing.assert_allclose(np.quantile(flat, shares), np.multiply(shares, 2) + 2, atol=0.02)
    np.testing.assert_allclose(np.quantile(bell, shares), [-3, -1, 1, 3, 5], atol=0.06)


def test_integers_cover_their_range_and_need_one():
    assert set(fl.random.uniform([200], -2, 2, np.int32).tolist()) == {-2, -1, 0, 1}
    for bounds in [(0, None), (3, 3), (0, 300)]:
        with pytest.raises(fl.InvalidArgumentError, match="maxval"):
            fl.random.uniform([], *bounds, np.uint8)
