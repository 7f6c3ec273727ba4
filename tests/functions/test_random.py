"""`fl.random`."""

from collections import Counter

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, exact, plain, stream
from tests.tracing.oracle import define, expressions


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


DRAWS = expressions("""
    integers([2], -3, x + 1); integers([], 7, dtype=np.uint8); gamma([], 0.3)
    gamma([2], x + 0.5, 2); gamma([x % 3], [0.5, 4.0], dtype=np.float64); beta([], 0.2, 0.2)
    beta([2], [1, x + 1], 3); categorical([[0.0, 1.0, 2.0]], 4)
    categorical(np.arange(4) * 0.1 * x, x % 3, np.int32)
    shuffle(np.arange(6) + x); shuffle(np.arange(x)); shuffle([x, 1, 2]); shuffle(np.eye(3))
    shuffle(fl.strings.split(fl.strings.as_string(x) + " b c d"))
""")


@pytest.mark.parametrize("call", DRAWS)
def test_each_distribution_traces_and_is_keyed_to_the_element(call):
    function = define("x", f"fl.random.{call}")
    expected = stream(drawn(function, 12, vectorize=False))
    assert len(set(map(repr, expected))) > 3
    assert "error" not in {kind for kind, *_ in expected}
    assert stream(drawn(function, 12, vectorize=True)) == expected
    assert stream(drawn(function, 12).skip(5)) == expected[5:]


@pytest.mark.parametrize("alpha", [0.01, 0.5, 1, 2.5, 1000])
def test_gamma_and_beta_have_the_quantiles_of_numpys(alpha):
    rng, count = np.random.default_rng(0), 50_000
    for ours, theirs in [
        (fl.random.gamma([count], alpha, 2, np.float64, seed=0), rng.gamma(alpha, 0.5, count)),
        (fl.random.beta([count], alpha, 3, np.float64, seed=0), rng.beta(alpha, 3, count)),
    ]:
        shares = np.linspace(0.05, 0.95, 19)
        found = (ours[:, None] <= np.quantile(theirs, shares)).mean(0)
        np.testing.assert_allclose(found, shares, atol=0.015)


def test_tiny_concentrations_give_no_zero_and_no_nan():
    assert fl.random.gamma([1000], 1e-4).min() > 0
    assert 0.45 < fl.random.beta([5000], 1e-4, 1e-4, seed=0).mean() < 0.55


def test_categorical_follows_its_logits():
    logits = [[1000, -np.inf, 1000 + np.log(3), -np.inf, -np.inf], [0, 0, 0, 0, 0]]
    draws = fl.random.categorical(logits, 40_000, seed=0)
    shares = [np.bincount(row, minlength=5) / len(row) for row in draws]
    np.testing.assert_allclose(shares, [[0.25, 0, 0.75, 0, 0], [0.2] * 5], atol=0.01)
    assert set(draws[0]) == {0, 2}


def test_shuffle_gives_every_order_alike_and_keeps_pairs_by_seed():
    orders = Counter(map(tuple, plain(drawn(lambda x: fl.random.shuffle(np.arange(3)), 6000))))
    assert len(orders) == 6
    assert min(orders.values()) > 900
    pairs = drawn(lambda x: tuple(fl.random.shuffle(np.arange(9) * n, seed=3) for n in (1, 2)))
    assert all((2 * first == second).all() for first, second in pairs)
    rows = fl.random.shuffle(fl.Ragged([1, 2, 3], [0, 1, 1, 3]))
    assert sorted(rows.to_list()) == [[], [1], [2, 3]]


def test_a_seed_gives_these_draws_in_every_release():
    def draws(x):
        order, classes = fl.random.shuffle(np.arange(5)), fl.random.categorical(np.zeros(9), 3)
        return order, classes, fl.random.gamma([], 0.5), fl.random.beta([], 2, 3)

    order, classes, *floats = plain(drawn(draws, 1))[0]
    assert (order, classes) == ([0, 3, 4, 1, 2], [7, 4, 0])
    assert floats == pytest.approx([0.278345, 0.080677], abs=1e-6)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("gamma([], 0)", "alpha to be positive"),
        ("gamma([], np.nan)", "alpha to be positive"),
        ("beta([], 1, -1)", "beta to be positive"),
        ("gamma([], 1, dtype=int)", "floats"),
        ("categorical([-np.inf, -np.inf], 1)", "finite"),
        ("categorical([0, np.nan], 1)", "finite"),
        ("categorical(np.zeros(300), 1, np.uint8)", "don't fit"),
        ("integers(0, 10)", "shape as the first argument"),
        ("integers([], [0, 0], [9, 9])", "come from one draw"),
        ("integers([], 2**63)", "Expected bounds from"),
        ("shuffle(3)", "one axis"),
    ],
)
def test_bad_parameters_are_named(call, problem):
    with pytest.raises(fl.Error, match=problem):
        eval(f"fl.random.{call}")


def test_a_list_from_an_earlier_map_is_shuffled_as_an_array():
    lists = fl.Dataset.range(5).map(lambda x: [3, 1, 2])
    traced, called = (lists.map(fl.random.shuffle, seed=0, vectorize=x) for x in (True, False))
    assert stream(traced) == stream(called)


def test_set_seed_is_the_packages():
    assert fl.random.set_seed is fl.set_seed


@pytest.mark.parametrize(
    "draw",
    expressions("""
        integers([], x + 1); integers((), -3, 128, np.int8); integers([], 9, seed=np.int64(4))
        integers([], -2**63, 2**63 - 1); uniform([], np.int32(5), 2**40, np.uint64)
        uniform([]); uniform([2, x % 3], seed=1)
    """),
)
def test_a_plain_draw_has_the_value_and_type_of_a_traced_one(draw):
    function = define("x", f"return fl.random.{draw}, fl.random.{draw}")
    called, traced = (drawn(function, vectorize=x) for x in (False, True))
    assert list(map(exact, called)) == list(map(exact, traced))


@pytest.mark.parametrize("bounds", [(3, 3), (0, 129, np.int8), (-1, 4, np.uint8), (0, 2**63)])
def test_one_integer_needs_bounds_that_fit(bounds):
    with pytest.raises(fl.InvalidArgumentError):
        fl.random.integers([], *bounds)
