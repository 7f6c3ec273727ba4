import itertools
import re
import warnings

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


@pytest.mark.parametrize(
    ("endless", "first"),
    [(fl.Dataset.counter(), 1), (fl.Dataset.from_generator(itertools.count), 10)],
)
def test_an_endless_pass_reports_as_it_goes_at_growing_intervals(endless, first):
    mostly_failing = endless.map(lambda n: int(str(n)) // int(n % 100 == 0))
    with warnings.catch_warnings(record=True, action="always") as caught:
        iterator = iter(mostly_failing.ignore_errors())
        assert plain(itertools.islice(iterator, 100))[-1] == 9900
        counts = [int(re.search(r"dropped (\d+) .* so far", str(x.message))[1]) for x in caught]
        iterator.close()
    assert counts == [n for n in (1, 10, 100, 1000) if n >= first]
    # The last report also counts the rest of the block in hand.
    assert 9801 <= int(re.search(r"dropped (\d+) ", str(caught[-1].message))[1]) < 10_000


def test_every_pass_through_a_cache_in_memory_reports():
    dataset = failing().ignore_errors().cache()
    for message in ("dropped 2", "build the dataset again.*dropped 2"):
        with pytest.warns(fl.DataWarning, match=message):
            assert plain(dataset) == [0, 1, 2, 3]


def test_a_report_quotes_no_secret(caplog):
    urls = fl.Dataset.from_generator(lambda: float("https://user:hunter22@host/a?sig=hunter22"))
    with pytest.warns(fl.DataWarning, match="https://host/a") as caught:
        list(urls.ignore_errors(log_warning=True))
    assert "hunter22" not in str(caught[0].message) + caplog.text
