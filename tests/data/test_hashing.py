import numpy as np

from feedline.data.hashing import fold, permutation, random_below, random_bits


def test_folding_zero_gives_splitmix64s_published_first_output():
    assert fold(0) == 0xE220A8397B1DCDAF


def test_seed_and_epoch_do_not_commute():
    assert fold(1, 0) != fold(0, 1)


def test_bits_depend_on_the_position_and_not_on_the_range_asked_for():
    assert np.array_equal(random_bits(7, 0, 50_000)[20_001:], random_bits(7, 20_001, 50_000))


def test_draws_are_uniform():
    counts = np.bincount(random_below(10, fold(3), 0, 100_000))
    assert ((counts - 10_000) ** 2 / 10_000).sum() < 27.9  # Chi-squared, 9 degrees, p = 0.001.


def test_a_gap_moves_the_later_integers_up_and_keeps_their_order():
    whole = permutation(40_000, 5)
    assert np.array_equal(np.sort(whole), np.arange(40_000))
    assert np.array_equal(permutation(40_000, 5, gap=17_000), whole + (whole >= 17_000))
