import random

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, full_message, outcomes, plain


def shuffled_rows():
    return fl.Dataset.range(3).flat_map(lambda x: fl.Dataset.range(12).shuffle(12).batch(12))


def test_inner_shuffles_differ_by_element_and_by_epoch_and_resume_without_a_seed():
    dataset = shuffled_rows()
    assert len(set(map(tuple, plain(dataset) + plain(dataset)))) == 6
    assert_resumes(lambda: shuffled_rows().unbatch())


def test_running_it_uses_up_none_of_the_global_seeds_sequence():
    orders = []
    for runs in (0, 2):
        fl.set_seed(1)
        dataset = shuffled_rows()
        for _ in range(runs):
            list(dataset)
        orders.append(plain(fl.Dataset.range(20).shuffle(20)))
    assert orders[0] == orders[1]


def test_a_function_that_returns_no_dataset_fails_that_element():
    first, error = outcomes(
        fl.Dataset.range(2).flat_map(lambda x: [x] if x else fl.Dataset.range(1))
    )
    assert first == 0
    assert "expected a Dataset, but got a list" in str(error)
    assert "on element 1: 1" in full_message(error)


def test_files_are_interleaved_sixteen_at_a_time_by_default(write):
    names = [str(write(f"{n}\n{n}", f"{n}.txt")) for n in range(17)]
    lines = fl.Dataset.from_tensor_slices(names).interleave(fl.TextLineDataset).map(int)
    assert plain(lines) == [*range(16), *range(16), 16, 16]
    assert lines.element_spec == fl.TensorSpec((), np.int64)


def test_a_stateful_function_prevents_saving():
    dataset = fl.Dataset.range(2).flat_map(lambda x: fl.Dataset.range(random.randrange(3)))
    with pytest.raises(fl.CheckpointError, match="draws from"):
        iter(dataset).state_dict()
