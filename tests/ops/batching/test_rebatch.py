import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain


def test_sizes_come_round_in_turn_and_may_be_zero():
    def build():
        return fl.Dataset.range(7).batch(3).rebatch([2, 0, 1])

    assert plain(build()) == [[0, 1], [], [2], [3, 4], [], [5], [6]]
    assert_resumes(build)


def test_the_spec_knows_the_size_where_no_batch_can_be_short():
    fours = fl.Dataset.range(9).batch(4, drop_remainder=True)
    assert [fours.rebatch(n).element_spec.shape for n in (2, 3)] == [(2,), (None,)]


@pytest.mark.parametrize("size", [0, [0, 0], -1, []])
def test_sizes_that_would_never_end_are_refused(size):
    with pytest.raises(fl.InvalidArgumentError, match="batch_size"):
        fl.Dataset.range(4).batch(2).rebatch(size)
