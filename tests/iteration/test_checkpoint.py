import inspect
import itertools
import json
import random
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain, saved
from tests.searches import scaled
from tests.soak import soak


def training_data():
    return fl.Dataset.range(60).filter(lambda x: x % 7 != 0).shuffle(16).batch(4).prefetch()


def advanced(dataset, steps):
    iterator = iter(dataset)
    for _ in range(steps):
        next(iterator)
    return iterator


def test_a_new_process_finishes_the_epoch_and_starts_the_next():
    dataset = training_data()
    plain(dataset)
    iterator = advanced(dataset, 5)
    script = f"""
import json, feedline as fl
{inspect.getsource(training_data)}
dataset = training_data()
iterator = iter(dataset)
iterator.load_state_dict(json.loads(input()))
print([[batch.tolist() for batch in each] for each in (iterator, dataset)])
"""
    state = json.dumps(iterator.state_dict())
    printed = subprocess.check_output([sys.executable, "-c", script], input=state, text=True)
    assert json.loads(printed) == [plain(iterator), plain(dataset)]


def test_a_state_stays_small_whatever_the_buffers_hold():
    rows = fl.Dataset.range(10**6).filter(lambda x: x % 3 != 0).shuffle(10_000).batch(100)
    assert len(json.dumps(advanced(rows.repeat().prefetch(), 3_000).state_dict())) < 1_000


def test_names_code_prefetch_and_options_are_no_part_of_a_state():
    state = saved(advanced(fl.Dataset.range(5).map(lambda x: x), 2))
    changed = fl.Dataset.range(5, name="ids").prefetch().map(lambda x: int(x))
    iterator = iter(changed.with_options(fl.Options(block_bytes=1)))
    iterator.load_state_dict(state)
    assert plain(iterator) == [2, 3, 4]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: saved(iter(fl.Dataset.range(9).batch(3))), "batch_size=3.*batch_size=2"),
        (lambda state: saved(iter(fl.Dataset.range(9))), "no further stage"),
        (lambda state: {**state, "position": 3}, "damaged"),
        (lambda state: {**state, "version": 2}, "version 2"),
        (lambda state: {"epoch": 1}, "Expected the state of"),
        (lambda state: None, "Expected the state of"),
    ],
)
def test_a_state_that_does_not_belong_is_refused_and_changes_nothing(change, reason):
    iterator = advanced(fl.Dataset.range(9).batch(2), 1)
    with pytest.raises(fl.CheckpointError, match=reason):
        iterator.load_state_dict(change(saved(iterator)))
    assert plain(next(iterator)) == [2, 3]


def test_data_that_has_shrunk_is_noticed():
    state = saved(advanced(fl.Dataset.from_generator(lambda: range(9)), 6))
    with pytest.raises(fl.CheckpointError, match=r"after 6 elements.*ends after 4"):
        iter(fl.Dataset.from_generator(lambda: range(4))).load_state_dict(state)


def test_a_state_outlives_a_move_of_its_files_but_not_an_edit(write, tmp_path):
    state = saved(advanced(fl.TextLineDataset(write("a\nb\n")), 1))
    (tmp_path / "moved").mkdir()
    iterator = iter(fl.TextLineDataset(write("a\nb\n", "moved/data.csv")))
    iterator.load_state_dict(state)
    assert plain(iterator) == ["b"]
    with pytest.raises(fl.CheckpointError, match="other files"):
        iter(fl.TextLineDataset(write("new\na\nb\n"))).load_state_dict(state)


def test_a_stateful_map_gets_one_warning():
    iterator = iter(fl.Dataset.range(3).map(lambda x: x + np.random.rand()))
    with pytest.warns(fl.CheckpointWarning, match="draws from np.random.rand") as caught:
        iterator.state_dict(), iterator.state_dict()
    assert len(caught) == 1


def test_state_that_decides_which_elements_exist_prevents_saving():
    tickets = itertools.count()
    sampled = fl.Dataset.range(3).filter(lambda x: random.random() < 0.5)
    for dataset in (sampled, fl.Dataset.from_generator(lambda: tickets)):
        with pytest.raises(fl.CheckpointError, match=r"state of its own, as it draws from"):
            iter(dataset).state_dict()


def test_external_state_overrides_both():
    def under(policy, dataset):
        return iter(dataset.with_options(fl.Options(external_state=policy))).state_dict()

    sampled = fl.Dataset.range(3).filter(lambda x: random.random() < 0.5)
    assert under("ignore", sampled)["position"] == 0
    with pytest.warns(fl.CheckpointWarning):
        under("warn", sampled)
    with pytest.raises(fl.CheckpointError):
        under("fail", fl.Dataset.range(3).map(lambda x: random.random()))


@pytest.mark.parametrize("has_lanes", [False, True])
@pytest.mark.search
def test_a_trainer_that_is_killed_again_and_again_loses_and_repeats_nothing(tmp_path, has_lanes):
    assert soak(tmp_path, scaled(6), has_lanes) > 0
