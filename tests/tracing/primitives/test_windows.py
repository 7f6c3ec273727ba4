"""Windows of a captured array, and ragged results, cost what they hold and no more."""

import tracemalloc

import numpy as np
import pytest

import feedline as fl
from tests.helpers import stream

SERIES = np.arange(60, dtype=np.float32).reshape(20, 3)
BOUNDS = [*range(-25, 25), -(2**63), 2**62]


def called(function, elements):
    for element in elements:
        try:
            yield np.array(function(element))[()]
        except Exception as error:
            yield error


@pytest.mark.parametrize(
    "bounds", [np.array(BOUNDS), np.arange(12, dtype=np.uint8), np.arange(30, dtype=np.uint64)]
)
@pytest.mark.parametrize(
    "function",
    [
        lambda i: SERIES[i : i + 4],
        lambda i: SERIES[i:],
        lambda i: SERIES[:i, 1],
        lambda i: SERIES[-5:i, None, ::-1],
        lambda i: SERIES[i : 10**30],
        lambda i: SERIES[i:i],
        lambda i: SERIES[i : i + 7 : 2],
        lambda i: SERIES[i::-3, 0],
        lambda i: SERIES[:: i % 3],
        lambda i: SERIES.T[..., i : i + 4],
        lambda i: SERIES.T[i % 4, i : i + 4],
        lambda i: SERIES[i : i + 2, i % 3 :],
        lambda i: SERIES[i : i + 4].sum(axis=0) + len(SERIES[i:]),
    ],
)
def test_a_window_is_numpys(function, bounds):
    windows = fl.Dataset.from_tensor_slices(bounds).map(function, vectorize=True)
    assert stream(windows) == stream(called(function, bounds))


def peak_megabytes(dataset):
    tracemalloc.start()
    try:
        for _ in dataset:
            pass
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_mapped", [False, True])
def test_windows_take_memory_by_their_own_size(is_mapped, tmp_path):
    size = 100_000_000
    tokens = np.zeros(size, np.uint16)
    if is_mapped:
        tokens = np.memmap(tmp_path / "tokens", np.uint16, "w+", shape=size)
    windows = fl.Dataset.range(50_000).map(lambda i: tokens[i : i + 1024].astype(np.int64))
    assert "vectorised" in str(windows.explain())
    assert peak_megabytes(windows.batch(64)) < 60


@pytest.mark.parametrize("end", [np.copy, np.sum])
def test_blocks_of_ragged_values_keep_to_their_size(end):
    rows = fl.Dataset.range(40_000).map(lambda i: end(np.arange(i % 10 + 1000)), vectorize=True)
    assert peak_megabytes(rows.ragged_batch(256)) < 60
