"""Windows of a series that the function has captured."""

import numpy as np

from benchmarks.corpus import on

_rng = np.random.default_rng(0)
TOKENS = _rng.integers(0, 50_257, 500_000, np.uint16)
SERIES = _rng.normal(size=(20_000, 7)).astype(np.float32).cumsum(0)
CALENDAR = np.stack([np.arange(20_000) % 24 / 23, np.arange(20_000) // 24 % 7 / 6], 1)


def starts(rng):
    return rng.integers(0, 19_000, 1000).tolist()


def block_numbers(rng):
    return rng.permutation(1000).tolist()


@on(starts)
def next_tokens(i):
    return TOKENS[i : i + 256].astype(np.int64), TOKENS[i + 1 : i + 257].astype(np.int64)


@on(block_numbers)
def token_block(index):
    chunk = np.asarray(TOKENS[index * 256 : (index + 1) * 256 + 1], np.int32)
    return {"input_ids": chunk[:-1], "labels": chunk[1:]}


@on(block_numbers, draws=True)
def random_block(_):
    start = np.random.randint(len(TOKENS) - 256)
    return TOKENS[start : start + 256].astype(np.int64)


class Forecasting:
    def __init__(self, history, overlap, horizon):
        self.values, self.marks = SERIES, CALENDAR
        self.history, self.overlap, self.horizon = history, overlap, horizon

    def __call__(self, index):
        now = index + self.history
        past, future = slice(index, now), slice(now - self.overlap, now + self.horizon)
        return self.values[past], self.values[future], self.marks[past], self.marks[future]


on(starts)(Forecasting(96, 48, 24))


@on(starts)
def normalised_window(start):
    window = SERIES[start : start + 64]
    mean, deviation = window.mean(axis=0), window.std(axis=0) + 1e-5
    return (window - mean) / deviation, (SERIES[start + 64, 0] - mean[0]) / deviation[0]


@on(starts)
def lags(start):
    now = start + 168
    recent = [SERIES[now - lag, 0] for lag in (1, 2, 3, 24, 168)]
    return np.array([*recent, SERIES[now - 24 : now, 0].mean()]), SERIES[now, 0]
