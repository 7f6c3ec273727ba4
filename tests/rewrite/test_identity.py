import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import feedline as fl

PROGRAM = """
import functools, numpy as np, feedline as fl
STOP = {"a", "the", "of"}
SCALE = np.ones(3)

class Model:
    bias = 0
    def __init__(self):
        self.size = 2
    def __call__(self, x):
        return helper(x) * self.size + self.bias

@functools.lru_cache
def helper(x):
    return np.sqrt(x) * SCALE if x not in STOP else helper(1)

dataset = fl.Dataset.from_tensor_slices([4, 5]).map(Model()).shuffle(7, seed=8).batch(6)
"""


def fingerprint(program):
    names = {"__name__": "__main__"}
    exec(program, names)
    return names["dataset"].fingerprint()


@pytest.mark.parametrize(
    "change",
    [
        ('"of"', '"if"'),
        ("ones(3)", "ones(3, int)"),
        ("bias = 0", "bias = 0.0"),
        ("size = 2", "size = 3"),
        ("np.sqrt", "np.exp"),
        ("* self.size", "/ self.size"),
        ("[4, 5]", "[4, 6]"),
        ("seed=8", "seed=9"),
        ("batch(6)", "batch(6, True)"),
    ],
)
def test_whatever_changes_the_elements_changes_it(change):
    assert fingerprint(PROGRAM.replace(*change)) != fingerprint(PROGRAM)


@pytest.mark.parametrize(
    "change",
    [("class", "# A comment.\n\nclass"), ("(6)", "(6, name='b')"), ("(6)", "(6).prefetch()")],
)
def test_what_does_not_leaves_it(change):
    assert fingerprint(PROGRAM.replace(*change)) == fingerprint(PROGRAM)


def test_it_is_the_same_in_other_processes_and_after_a_pass():
    command = [sys.executable, "-c", f"{PROGRAM}print(dataset.fingerprint())"]
    found = {
        int(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}))
        for seed in "12"
    }
    assert found == {fingerprint(f"{PROGRAM}list(dataset)")}
    assert type(fingerprint(PROGRAM)) is np.uint64


def test_what_cannot_be_hashed_is_refused():
    lock = threading.Lock()
    with pytest.raises(fl.InvalidArgumentError, match="lock"):
        fl.Dataset.range(3).map(lambda x: lock.locked()).fingerprint()
