"""States that the first release wrote, each with what that release went on to deliver."""

import json
import time

import numpy as np
import pytest

import feedline as fl
from tests.helpers import GOLDEN, plain


def cases(file, prefixes=""):
    found = [x for x in json.loads((GOLDEN / file).read_text()) if x["name"].startswith(prefixes)]
    assert found
    return pytest.mark.parametrize("case", found, ids=lambda case: case["name"])


def restored(case, **options):
    """The case's dataset, and what is left of the pass that the state was saved in."""
    dataset = eval(case["pipeline"], {"fl": fl, "np": np, "time": time, "golden": GOLDEN})
    iterator = iter(dataset := dataset.with_options(fl.Options(**options)))
    iterator.load_state_dict(case["state"])
    return dataset, as_json(iterator)


def as_json(elements):
    return json.loads(json.dumps(plain(elements)))


@pytest.mark.parametrize("optimize", [True, False])
@cases("states_v1.json")
def test_states_of_format_1_still_resume(case, optimize):
    assert restored(case, optimize=optimize)[1] == case["rest"]


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("optimize", [True, False])
@cases("parallel_states_v1.json", ("rank", "shard"))
def test_a_rank_or_shard_finishes_its_epoch_and_goes_on_to_the_next(case, optimize):
    dataset, rest = restored(case, optimize=optimize)
    assert (rest, as_json(dataset)) == (case["rest"], case["next"])


@cases("parallel_states_v1.json", "distribute")
def test_a_clusters_state_resumes_without_the_cluster(case):
    dataset, rest = restored(case, debug=True)
    assert (rest, as_json(dataset)) == (case["rest"], case["next"])


@pytest.mark.parametrize("options", [{}, {"debug": True}])
@cases("parallel_states_v1.json", "unordered")
def test_a_state_taken_out_of_order_gives_the_elements_that_were_left(case, options):
    rest = restored(case, **options)[1]
    assert sorted(np.ravel(rest)) == sorted(np.ravel(case["rest"]))
