"""Kills a training process at random moments, and checks its stream against its checkpoints.

    python -m tests.soak [kills]

The trainer logs each batch, and saves its model and iterator in one file every few steps. Whatever
it logs, before or after any kill, has to be what an uninterrupted run has at that step. With lanes
the trainer plays 1, 2 or 4 ranks, another number after each kill.
"""

import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import feedline as fl
from feedline.base.atomic import replacing

FILES, ROWS = 4, 500


def batches_of(folder, has_lanes, executor=None):
    def parse(line, rng):
        row, x = line.split(",")
        return int(row), float(x) + rng.normal(scale=0.01)

    files = fl.Dataset.list_files(folder / "*.txt", seed=1)
    if has_lanes:
        rows = fl.TextLineDataset(files).random_map(parse, 2).filter(lambda row, x: row % 7 > 0)
        return rows.repeat().shuffle(20, 3).lanes(8, executor or "thread").batch(16).take(150)
    parallel = {"num_parallel_calls": 2, "executor": executor} if executor else {}
    lines = files.interleave(fl.TextLineDataset, 2, num_parallel_calls=2 if executor else None)
    rows = lines.random_map(parse, 2, **parallel).filter(lambda row, x: row % 7 > 0)
    return rows.shuffle(100, 3).batch(16)


def joined(shares):
    """The global batch, with its rows in the order in which lanes are dealt."""
    return (np.stack(leaves, 1).ravel() for leaves in zip(*shares, strict=True))


def step(weight, x):
    return weight - 0.1 * float(np.mean((weight * x - 3 * x) * x))


def train(folder, executor, ranks):
    """`ranks` is 0 for a pipeline without lanes."""
    dataset = batches_of(folder, ranks > 0, executor)
    shares = [dataset.for_rank(rank, ranks) for rank in range(ranks)] or [dataset]
    shares = [share.prefetch() for share in shares]
    saved = json.loads((folder / "checkpoint").read_text())
    steps, weight, iterators = saved["steps"], saved["weight"], list(map(iter, shares))
    for iterator in iterators if saved["iterators"] else ():
        iterator.load_state_dict(saved["iterators"])
    print(flush=True)
    while True:
        for rows, x in map(joined, zip(*iterators, strict=True)):
            steps, weight = steps + 1, step(weight, x)
            print(json.dumps([steps, rows.tolist(), weight]), flush=True)
            if steps % 3 == 0:
                states = [iterator.state_dict() for iterator in iterators]
                with replacing(folder / "checkpoint") as file:
                    state = {"steps": steps, "weight": weight, "iterators": states}
                    file.write(json.dumps(state).encode())
            time.sleep(0.001)
        iterators = list(map(iter, shares))


def soak(folder, kills, has_lanes):
    """How many steps the trainer has saved in the end."""
    for index, rows in enumerate(np.arange(FILES * ROWS).reshape(FILES, ROWS)):
        (folder / f"{index}.txt").write_text("".join(f"{n},{n % 10 / 10}\n" for n in rows))
    (folder / "checkpoint").write_text(json.dumps({"steps": 0, "weight": 0.0, "iterators": None}))
    uninterrupted = itertools.chain.from_iterable(itertools.repeat(batches_of(folder, has_lanes)))
    expected, weight, chance = [], 0.0, random.Random(0)
    for kill in range(kills):
        start = json.loads((folder / "checkpoint").read_text())["steps"]
        executor, ranks = "thread" if kill % 2 else "process", 2 ** (kill % 3) * has_lanes
        command = [sys.executable, __file__, folder, executor, str(ranks)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trainer:
            trainer.stdout.readline()
            lines = [trainer.stdout.readline() for _ in range(4 * (kill % 4 == 1))]
            time.sleep(chance.uniform(0, 0.3 if kill % 2 else 1))
            trainer.kill()
            logged = list(map(json.loads, [*lines, *trainer.stdout]))
        assert trainer.returncode == -signal.SIGKILL, f"The trainer failed after kill {kill}."
        for rows, x in itertools.islice(uninterrupted, max(0, start + len(logged) - len(expected))):
            expected.append([len(expected) + 1, rows.tolist(), weight := step(weight, x)])
        assert logged == expected[start : start + len(logged)], f"It differs after kill {kill}."
    return json.loads((folder / "checkpoint").read_text())["steps"]


if __name__ == "__main__" and len(sys.argv) == 4:
    train(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
elif __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 200
    for has_lanes in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            steps, kind = soak(Path(scratch), kills, has_lanes), "with" + "out" * (not has_lanes)
        print(f"{kills} kills {kind} lanes, {steps:,} steps: none lost or repeated.")
