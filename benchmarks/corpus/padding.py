"""Padding and truncating lists and arrays."""

import numpy as np

from benchmarks.corpus import on
from benchmarks.corpus.tokens import EOS, PAD, exchanges, ids

LENGTH = 128


def lists(rng):
    return [{"ids": ids(rng, 5, 200).tolist()} for _ in range(2000)]


def arrays(rng):
    return [ids(rng, 5, 200) for _ in range(3000)]


def frames(rng):
    return [rng.random((count, 40), np.float32) for count in rng.integers(40, 160, 1000)]


@on(lists)
def pad_list(row):
    kept = row["ids"][:LENGTH]
    missing = LENGTH - len(kept)
    return {"input_ids": kept + [PAD] * missing, "attention_mask": [1] * len(kept) + [0] * missing}


@on(lists, pads=True)
def truncate_and_end(row):
    return row["ids"][: LENGTH - 1] + [EOS]  # noqa: RUF005


@on(exchanges, pads=True)
def truncate_the_longer(row):
    first, second = list(row["prompt"]), list(row["answer"])
    while len(first) + len(second) > 96:
        (first if len(first) > len(second) else second).pop()
    return first, second


@on(arrays)
def pad_array(tokens):
    tokens = tokens[:LENGTH]
    return np.pad(tokens, (0, LENGTH - len(tokens))), len(tokens)


@on(arrays)
def pad_on_the_left(history):
    padded = np.zeros(50, np.int64)
    recent = history[:-1][-50:]
    padded[-len(recent) :] = recent
    return padded, history[-1]


@on(arrays)
def head_and_tail(tokens):
    if len(tokens) > LENGTH:
        return np.concatenate([tokens[:32], tokens[-96:]])
    return np.concatenate([tokens, np.full(LENGTH - len(tokens), PAD)])


@on(frames)
def pad_frames(features):
    padded, count = np.zeros((100, 40), np.float32), min(len(features), 100)
    padded[:count] = features[:count]
    return padded, np.arange(100) < count


@on(arrays, pads=True)
def pad_to_a_multiple(tokens):
    return np.append(tokens, [PAD] * (-len(tokens) % 8)).astype(np.int32)
