"""Kills a training process at random moments, and checks its stream against its checkpoints.

    python -m tests.soak [kills]

The trainer logs each batch, and saves its model and iterator in one file every few steps. Whatever
it logs, before or after any kill, has to be what an uninterrupted run has at that step.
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


def batches_of(folder, **parallel):
    def parse(line, rng):
        row, x = line.split(",")
        return int(row), float(x) + rng.normal(scale=0.01)

    files = fl.Dataset.list_files(folder / "*.txt", seed=1)
    lines = files.interleave(fl.TextLineDataset, 2, num_parallel_calls=2 if parallel else None)
    rows = lines.random_map(parse, 2, **parallel).filter(lambda row, x: row % 7 > 0)
    return rows.shuffle(100, 3).batch(16).prefetch()


def step(weight, x):
    return weight - 0.1 * float(np.mean((weight * x - 3 * x) * x))


def train(folder, executor):
    dataset = batches_of(folder, num_parallel_calls=2, executor=executor)
    saved = json.loads((folder / "checkpoint").read_text())
    steps, weight, batches = saved["steps"], saved["weight"], iter(dataset)
    if saved["iterator"]:
        batches.load_state_dict(saved["iterator"])
    print(flush=True)
    while True:
        for rows, x in batches:
            steps, weight = steps + 1, step(weight, x)
            print(json.dumps([steps, rows.tolist(), weight]), flush=True)
            if steps % 3 == 0:
                state = {"steps": steps, "weight": weight, "iterator": batches.state_dict()}
                with replacing(folder / "checkpoint") as file:
                    file.write(json.dumps(state).encode())
            time.sleep(0.001)
        batches = iter(dataset)


def soak(folder, kills):
    """How many steps the trainer has saved in the end."""
    for index, rows in enumerate(np.arange(FILES * ROWS).reshape(FILES, ROWS)):
        (folder / f"{index}.txt").write_text("".join(f"{n},{n % 10 / 10}\n" for n in rows))
    (folder / "checkpoint").write_text(json.dumps({"steps": 0, "weight": 0.0, "iterator": None}))
    uninterrupted = itertools.chain.from_iterable(itertools.repeat(batches_of(folder)))
    expected, weight, chance = [], 0.0, random.Random(0)
    for kill in range(kills):
        start = json.loads((folder / "checkpoint").read_text())["steps"]
        command = [sys.executable, __file__, folder, "thread" if kill % 2 else "process"]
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


if __name__ == "__main__" and len(sys.argv) == 3:
    train(Path(sys.argv[1]), sys.argv[2])
elif __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 200
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{kills} kills, {soak(Path(scratch), kills):,} steps: none lost or repeated.")
