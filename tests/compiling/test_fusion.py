"""Long maps run compiled, with nothing changed but their speed."""

import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from feedline.base import buffers
from feedline.compiling import fusion
from tests.helpers import stream

RNG = np.random.default_rng(0)
ROWS = {
    "x": RNG.standard_normal((500, 20), np.float32),
    "n": RNG.integers(0, 5, 500),
    "city": RNG.choice(["Oslo", "Lima"], 500).tolist(),
}
WEIGHTS = np.arange(4.0)


def source():
    return fl.Dataset.from_tensor_slices(ROWS).with_options(fl.Options(block_bytes=9000))


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (lambda row: ((row["x"] - row["x"].mean()) / row["x"].std(), row["n"], row["city"]), 1),
        (lambda row: np.exp(row["x"] * 2 - 1) * row["n"] + row["x"], 2),
        (lambda row: np.digitize(np.round(row["x"] * 2 - 1, 1), WEIGHTS), 1),
        (lambda row: row["x"] * 3 + 1 if row["city"] == "Oslo" else -row["x"], 1),
        (
            lambda row: (
                WEIGHTS[row["n"] + (row["x"][0] > 2)] * row["x"] if row["n"] < 4 else row["x"]
            ),
            1,
        ),
    ],
)
@pytest.mark.parametrize("filtered", [False, True])
def test_a_fused_map_gives_the_same_stream(function, loops, filtered, compiling, monkeypatch):
    monkeypatch.setattr(fusion, "_agrees", {})
    dataset = (source().filter(lambda row: row["n"] != 1) if filtered else source()).map(function)
    assert stream(dataset) == stream(dataset.with_options(fl.Options(optimize=False)))
    assert list(fusion._agrees.values()) == [True] * loops


def test_numpy_still_warns_and_raises(compiling):
    dataset = fl.Dataset.range(1, 200).with_options(fl.Options(block_bytes=80))
    ratios = dataset.map(lambda x: (x * 2 + 1) / (x - 150))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        list(ratios)
    with np.errstate(divide="raise"):
        assert stream(ratios).index(("error", "FloatingPointError")) == 149


def test_a_short_job_never_loads_the_compiler():
    program = (
        "import sys, numpy as np, feedline as fl\n"
        "rows = fl.Dataset.from_tensor_slices(np.ones((100_000, 32)))\n"
        "list(rows.map(lambda x: (x - x.mean()) * 2).batch(256))\n"
        "sums = fl.Dataset.range(20_000).scan(0, lambda s, x: (s + x, s))\n"
        "sums.take_while(lambda s: s >= 0).reduce(0, lambda a, b: a + b)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    def address(array):
        return array.__array_interface__["data"][0]

    kept = [buffers.empty((1 << 19,), np.dtype(np.uint8))[::2][:5] for _ in range(20)]
    assert len(set(map(address, kept))) == 20
    last = address(kept.pop())
    assert address(buffers.empty((1 << 19,), np.dtype(np.uint8))) == last
