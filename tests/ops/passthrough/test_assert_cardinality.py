import pytest

import feedline as fl
from tests.helpers import assert_resumes, outcomes

THREE = fl.Dataset.range(4).filter(lambda x: x > 0)


def test_it_makes_the_length_known():
    dataset = THREE.apply(fl.experimental.assert_cardinality(3))
    assert (len(dataset), list(dataset)) == (3, [1, 2, 3])


@pytest.mark.parametrize(("expected", "found"), [(2, "more"), (0, "more"), (4, "3"), (-1, "3")])
def test_a_wrong_length_ends_the_pass_with_an_error(expected, found):
    *elements, error = outcomes(THREE.assert_cardinality(expected))
    assert elements == [1, 2, 3][: expected if expected >= 0 else None]
    assert isinstance(error, fl.FailedPreconditionError)
    assert f"there are {found}" in str(error)
    assert_resumes(lambda: THREE.assert_cardinality(expected))
