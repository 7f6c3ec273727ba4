import numpy as np

import feedline as fl
from tests.helpers import assert_resumes, exact, plain


def test_a_counter_has_the_dtype_asked_for():
    assert exact(next(iter(fl.Dataset.counter(3, -2, np.int32).batch(3)))) == exact(
        np.int32([3, 1, -1])
    )


def test_random_numbers_are_uniform_and_change_with_the_epoch_only_if_asked():
    same, fresh = (fl.Dataset.random(0, flag).take(10_000) for flag in (False, True))
    assert plain(same) == plain(same)
    assert plain(fresh) != plain(fresh)
    assert abs(np.mean(plain(same)) / 2**32 - 0.5) < 0.01
    assert_resumes(lambda: fl.Dataset.random().take(5))
