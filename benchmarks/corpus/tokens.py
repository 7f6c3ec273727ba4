"""Masking tokens, and aligning labels with them."""

import random

import numpy as np

from benchmarks.corpus import on

PAD, CLS, SEP, MASK, EOS, IGNORED, VOCABULARY = 0, 1, 2, 3, 4, -100, 30_000


def ids(rng, least, most):
    return rng.integers(5, VOCABULARY, rng.integers(least, most))


def blocks(rng):
    return [np.concatenate([[CLS], ids(rng, 126, 127), [SEP]]) for _ in range(3000)]


def documents(rng):
    return list(np.where(rng.random((2000, 256)) < 0.02, EOS, rng.integers(5, 999, (2000, 256))))


def exchanges(rng):
    return [
        {"prompt": ids(rng, 8, 60).tolist(), "answer": ids(rng, 4, 120).tolist()}
        for _ in range(2000)
    ]


def tagged(rng):
    def row(count):
        pieces = np.repeat(np.arange(count), rng.integers(1, 3, count)).tolist()
        return {"word_ids": [None, *pieces, None], "tags": rng.integers(0, 9, count).tolist()}

    return [row(count) for count in rng.integers(5, 40, 2000)]


def answers(rng):
    def row():
        ends = np.cumsum(rng.integers(2, 8, 96))
        start = int(rng.integers(ends[-1]))
        return {"offsets": np.stack([ends - 2, ends], 1), "start": start, "end": start + 12}

    return [row() for _ in range(2000)]


@on(blocks)
def shift_labels(tokens):
    return {"input_ids": tokens[:-1], "labels": tokens[1:]}


@on(blocks, draws=True)
def masked_language(tokens):
    chosen = (np.random.rand(len(tokens)) < 0.15) & (tokens > EOS)
    labels, inputs = np.where(chosen, tokens, IGNORED), tokens.copy()
    kind = np.random.rand(len(tokens))
    inputs[chosen & (kind < 0.8)] = MASK
    swapped = chosen & (kind > 0.9)
    inputs[swapped] = np.random.randint(5, VOCABULARY, swapped.sum())
    return inputs, labels


@on(blocks, draws=True)
def masked_span(tokens):
    length = random.randint(1, 10)
    start = random.randrange(1, len(tokens) - length)
    inputs = np.array(tokens)
    inputs[start : start + length] = MASK
    return inputs, start


@on(documents)
def positions_within_documents(tokens):
    starts = np.concatenate([[True], tokens[:-1] == EOS])
    steps = np.arange(len(tokens))
    return tokens, np.cumsum(starts), steps - np.maximum.accumulate(steps * starts)


@on(documents)
def loss_mask(tokens):
    mask = np.ones(len(tokens), np.float32)
    mask[tokens == EOS] = 0.0
    return {"tokens": tokens, "loss_mask": mask}


@on(exchanges, pads=True)
def train_on_the_answer(row):
    input_ids = row["prompt"] + row["answer"] + [EOS]
    labels = [IGNORED] * len(row["prompt"]) + row["answer"] + [EOS]
    return {"input_ids": input_ids, "labels": labels, "attention_mask": [1] * len(input_ids)}


@on(exchanges, pads=True)
def sentence_pair(row):
    first, second = [CLS, *row["prompt"], SEP], [*row["answer"], SEP]
    return first + second, [0] * len(first) + [1] * len(second)


@on(tagged, pads=True)
def align_tags(row):
    labels, previous = [], None
    for word in row["word_ids"]:
        labels.append(IGNORED if word is None or word == previous else row["tags"][word])
        previous = word
    return labels


@on(answers)
def answer_positions(row):
    offsets, first = row["offsets"], 0
    if row["end"] > offsets[-1][1]:
        return 0, 0
    while offsets[first][1] <= row["start"]:
        first += 1
    last = first
    while offsets[last][1] < row["end"]:
        last += 1
    return first, last


@on(blocks)
def decoder_inputs(labels):
    shifted = np.zeros_like(labels)
    shifted[1:] = labels[:-1]
    shifted[0] = CLS
    return shifted, np.where(labels == PAD, IGNORED, labels)
