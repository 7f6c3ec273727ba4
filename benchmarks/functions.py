"""Each function of the corpus and then a batch of 64, against a plain loop, in processor time.

The loop calls the function and stacks the results. Elements that hold Python's lists have no form
as columns, and so come from `from_sequence` alone.
"""

import random
import time

import numpy as np

import feedline as fl

BATCH, ROUNDS, MIN_SECONDS = 64, 2, 0.05
COLUMNS, SEQUENCE = "columns", "from_sequence"
TARGETS = {COLUMNS: (1.5, 0.6), SEQUENCE: (0.85, 0.5)}
"""For the geometric mean of the ratios, and for the least of them."""


def collated(results, pads):
    first = results[0]
    if isinstance(first, dict):
        return {key: collated([result[key] for result in results], pads) for key in first}
    if isinstance(first, tuple):
        return tuple(collated(part, pads) for part in zip(*results, strict=True))
    if isinstance(first, str | bytes):
        return np.array(results, object)
    if not (pads and isinstance(first, list | np.ndarray)):
        return np.array(results)
    like = np.asarray(first)
    batch = np.zeros((len(results), max(map(len, results)), *like.shape[1:]), like.dtype)
    for row, result in zip(batch, results, strict=True):
        row[: len(result)] = result
    return batch


def plain_loop(entry, rows):
    for start in range(0, len(rows), BATCH):
        yield collated([entry.function(row) for row in rows[start : start + BATCH]], entry.pads)


def as_columns(rows):
    first = rows[0]
    if isinstance(first, dict):
        columns = {key: as_columns([row[key] for row in rows]) for key in first}
        return None if any(column is None for column in columns.values()) else columns
    if isinstance(first, np.ndarray) and len(set(map(len, rows))) > 1:
        return fl.Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
    return None if isinstance(first, list) else collated(rows, pads=False)


def leaves(batch):
    if isinstance(batch, dict | tuple):
        parts = map(batch.get, sorted(batch)) if isinstance(batch, dict) else batch
        return [leaf for part in parts for leaf in leaves(part)]
    return [batch]


def seeded(batches):
    random.seed(0)
    np.random.seed(0)
    return [leaf for batch in batches for leaf in leaves(batch)]


def are_same(ours, theirs):
    if not isinstance(ours, np.ndarray) or ours.shape != theirs.shape:
        return False
    if theirs.dtype.kind == "f":
        return np.allclose(ours, theirs, rtol=1e-4, atol=1e-4, equal_nan=True)
    return np.array_equal(ours, theirs)


def seconds(start_pass):
    start, passes = time.process_time(), 0
    while (elapsed := time.process_time() - start) < MIN_SECONDS:
        passes += 1
        for _ in start_pass():
            pass
    return elapsed / passes


def ratio(entry, rows, source):
    """feedline's rate over the loop's. It is `"wrong"` or `"refused"` if the batches differ."""
    expected = seeded(plain_loop(entry, rows))
    try:
        mapped = source.map(entry.function)
        dataset = mapped.padded_batch(BATCH) if entry.pads else mapped.batch(BATCH)
        found = seeded(dataset)
    except Exception:
        return "refused"
    if len(found) != len(expected) or not all(map(are_same, found, expected)):
        return "wrong"
    contenders = dataset.__iter__, lambda: plain_loop(entry, rows)
    rounds = [list(map(seconds, contenders)) for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return theirs / ours


def measure(entry):
    """The ratio for each kind of source that can hold the function's data."""
    rows = entry.rows(np.random.default_rng(0))
    sources = {SEQUENCE: fl.Dataset.from_sequence(rows)}
    if (columns := as_columns(rows)) is not None:
        sources[COLUMNS] = fl.Dataset.from_tensor_slices(columns)
    return {name: ratio(entry, rows, source) for name, source in sources.items()}
