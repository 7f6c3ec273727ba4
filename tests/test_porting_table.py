"""Each replacement that an error gives for a function of TensorFlow's is right, and traces."""

import numpy as np
import pytest

import feedline as fl
from feedline.base import porting

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

VALUES = {
    "x": np.float32([1.5, -2, 0.25, 3]),
    "y": np.float32([0, 1, 2, 3]),
    "i": np.int64([3, 0]),
    "s": "día de  sol",
    "image": np.random.default_rng(0).random((8, 8, 3), np.float32),
}


@pytest.mark.parametrize(("theirs", "ours"), porting.FUNCTIONS.items())
def test_a_replacement_gives_tensorflows_values(theirs, ours, write):
    import tensorflow as tf

    expected = np.asarray(eval(theirs, {"tf": tf, **VALUES}))
    path = write(f"def function({', '.join(VALUES)}):\n    return {ours}\n", "port.py")
    exec(compile(path.read_text(), path, "exec"), names := {"np": np, "fl": fl})
    function = names["function"]
    dataset = fl.Dataset.from_tensors(tuple(VALUES.values())).map(function, vectorize=True)
    found = np.asarray(dataset.get_single_element())
    assert found.shape == expected.shape
    if expected.dtype.kind in "OS":
        assert [x.encode() for x in found.flat] == list(expected.flat)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
