"""A new process, up to the first batch of `range(100).shuffle(20).batch(5)`."""

import subprocess
import sys
import time

RUNS = 5

PROGRAMS = {
    "feedline": "import feedline as fl\nnext(iter(fl.Dataset.range(100).shuffle(20).batch(5)))",
    "Grain": (
        "import grain\n"
        "numbers = grain.MapDataset.range(100).to_iter_dataset()\n"
        "mixed = grain.experimental.WindowShuffleIterDataset(numbers, window_size=20, seed=0)\n"
        "next(iter(mixed.batch(5)))"
    ),
    "DataLoader": (
        "from torch.utils.data import DataLoader\n"
        "next(iter(DataLoader(range(100), batch_size=5, shuffle=True)))"
    ),
    "tf.data": (
        "import tensorflow as tf\nnext(iter(tf.data.Dataset.range(100).shuffle(20).batch(5)))"
    ),
    "importing NumPy": "import numpy",
}

# Linux's high-water mark of this process alone. `ru_maxrss` would count the parent's too.
_REPORT = """
import os, re
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
os._exit(0)
"""


def measure(program):
    """The least seconds and megabytes over several runs, after one to warm the disk cache."""
    runs = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", program + _REPORT], capture_output=True, text=True, check=True
        )
        runs.append((time.perf_counter() - start, int(done.stdout) * 1024 / 1e6))
    return tuple(map(min, zip(*runs[1:], strict=True)))
