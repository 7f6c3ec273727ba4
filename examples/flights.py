"""Will this flight arrive late? Logistic regression in NumPy, on a table.

By default the table has all flights that left New York in 2013. See docs/recipes/table.md.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import sample_data

import feedline as fl

EPOCHS, SAVE_EVERY = 3, 500


def pipelines(files):
    flights = fl.CsvDataset(files).filter(lambda row: ~np.isnan(row["arr_delay"]))
    train, test = flights.split([0.8, 0.2], key=lambda row: (row["month"], row["day"]))

    numbers = train.map(measurements).statistics()
    carriers = fl.Vocabulary.from_dataset(train.map(lambda row: row["carrier"]), oov_buckets=1)

    def example(row):
        scaled = (measurements(row) - numbers.mean) / numbers.std
        carrier = fl.one_hot(carriers(row["carrier"]), len(carriers))
        return np.concatenate([scaled, carrier]).astype(np.float32), row["arr_delay"] > 15

    train = train.map(example).shuffle(10_000, seed=0).batch(256).prefetch()
    return train, test.map(example).batch(4096)


def measurements(row):
    return np.array([min(row["dep_delay"], 120), row["distance"], row["hour"]])


def fit(train, checkpoint=None):
    weights, done = np.zeros(train.element_spec[0].shape[1]), 0
    batches = iter(train.repeat(EPOCHS).progress("training"))
    if checkpoint and checkpoint.exists():
        saved = json.loads(checkpoint.read_text())
        weights, done = np.array(saved["weights"]), saved["step"]
        batches.load_state_dict(saved["data"])

    for step, (x, late) in enumerate(batches, done + 1):
        probability = 1 / (1 + np.exp(-x @ weights))
        weights -= x.T @ (probability - late) / len(x) / (1 + step / 50)
        if checkpoint and step % SAVE_EVERY == 0:
            saved = {"weights": weights.tolist(), "step": step, "data": batches.state_dict()}
            draft = checkpoint.with_suffix(".draft")
            draft.write_text(json.dumps(saved))
            draft.replace(checkpoint)  # A crash can't leave half a checkpoint.
    return weights


def main(files=None, checkpoint=None):
    train, test = pipelines(files or sample_data.flights())
    print(train.explain(), end="\n\n", flush=True)
    start = time.perf_counter()
    weights = fit(train, checkpoint)
    print(f"\nTraining took {time.perf_counter() - start:.1f} s, reading included.")

    right = late_ones = total = 0
    for x, late in test:
        right += np.sum((x @ weights > 0) == late)
        late_ones += late.sum()
        total += len(x)
    print(f"Held-out accuracy:   {right / total:.1%} on {total:,} flights")
    print(f"Majority-class rate: {max(late_ones, total - late_ones) / total:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="CSV files with the columns of the sample")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    main(**vars(parser.parse_args()))
