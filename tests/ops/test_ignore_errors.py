import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, outcomes, plain

TABLE = np.arange(4)


def failing():
    return fl.Dataset.from_tensor_slices([0, 9, 1, 9, 2, 3]).map(lambda i: TABLE[i])


def test_it_ends_with_one_warning_that_counts_and_its_length_is_unknown():
    dataset = failing().ignore_errors()
    with pytest.warns(fl.DataWarning, match="dropped 2 failed.*IndexError") as caught:
        assert plain(dataset) == [0, 1, 2, 3]
    assert len(caught) == 1
    assert dataset.cardinality() == fl.UNKNOWN_CARDINALITY


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_errors_beyond_the_limit_are_raised_after_a_restore_too():
    raised = [isinstance(x, IndexError) for x in outcomes(failing().ignore_errors(max_errors=1))]
    assert raised == [False, False, True, False, False]
    assert_resumes(lambda: failing().ignore_errors(max_errors=1))


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_each_error_can_be_logged(caplog):
    list(failing().ignore_errors(log_warning=True))
    assert len(caplog.records) == 2
