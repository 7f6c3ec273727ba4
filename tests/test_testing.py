import itertools

import numpy as np
import pytest

import feedline as fl


def test_sound_pipelines_pass():
    rows = fl.Dataset.range(9).map(lambda x: {"x": 1 / int(x), "y": [np.nan] * int(x), "z": {x}})
    fl.testing.assert_resumable(rows.shuffle(4).ragged_batch(2).prefetch())
    fl.testing.assert_resumable(rows.map(str, 4, deterministic=False))
    fl.testing.assert_resumable(lambda: fl.Dataset.counter().shuffle(4).window(2), steps=9)


@pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")
def test_a_source_that_does_not_start_afresh_fails():
    counter = itertools.count()
    drifting = fl.Dataset.range(3).map(lambda _: next(counter))
    with pytest.raises(AssertionError, match=r"after 0 elements, element 0 is 3.*it was 0"):
        fl.testing.assert_resumable(drifting)
