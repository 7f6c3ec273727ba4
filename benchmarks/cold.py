"""A new process with an empty kernel cache: its first batch, and its longest pause after that.

It runs pass after pass, until no kernel has been compiled for a while.
"""

import importlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workload import FEEDLINE

WORKLOADS = ["csv", "clicks", "text", "imagenet"]
PEER = "tf.data, plain"
PAUSE_TARGET = 1.0
SETTLED_SECONDS = 5
"""Several times as long as any of these jobs works before it asks for its next kernel."""


def tf_imagenet(folder, rows):
    """`imagenet` has no tf.data entry of its own."""
    import tensorflow as tf

    from benchmarks.workloads.imagenet import BATCH, MEAN, RATIO, SCALE, SIDE, STD

    def prepare(path, label):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.shape(image), [[[0, 0, 1, 1.0]]], aspect_ratio_range=RATIO, area_range=SCALE
        )
        image = tf.image.resize(tf.slice(image, corner, size), (SIDE, SIDE), antialias=True)
        image = (tf.image.random_flip_left_right(image) / 255 - MEAN) / STD
        return tf.transpose(image, (2, 0, 1)), label

    paths = sorted(folder.glob("*/*.jpg"))
    columns = list(map(str, paths)), [int(path.parent.name) for path in paths]
    files = tf.data.Dataset.from_tensor_slices(columns).shuffle(rows)
    return files.map(prepare, tf.data.AUTOTUNE).batch(BATCH).__iter__


def workload_of(name):
    return importlib.import_module(f"benchmarks.workloads.{name}").WORKLOAD


def is_settled(cache, since):
    """Whether no kernel is being compiled, and none has been of late."""
    changed = max([since, *(folder.stat().st_mtime for folder in cache.glob("kernels"))])
    return time.time() - changed > SETTLED_SECONDS and not any(cache.glob("kernels/*.claim"))


def run(name, contender, data):
    """The time of the first batch, the longest later pause, and the time of the last kernel."""
    entry = workload_of(name).contenders.get(contender)
    start_pass = (entry.build if entry else tf_imagenet)(*data)
    batches, cache = iter(start_pass()), Path(os.environ["FEEDLINE_CACHE"])
    next(batches)
    first = last = time.time()
    pause = 0
    while contender == FEEDLINE and not is_settled(cache, first):
        for _ in batches:
            now = time.time()
            pause, last = max(pause, now - last), now
        batches = iter(start_pass())
    return first, pause, max((x.stat().st_mtime for x in cache.glob("kernels/*")), default=first)


def measure(name):
    """For each contender, the results of `run` in seconds since its process was started."""
    workload = workload_of(name)
    data, results = pickle.dumps(workload.load(workload.rows)), {}
    for contender in (FEEDLINE, PEER):
        with tempfile.TemporaryDirectory() as cache:
            settings = {"FEEDLINE_CACHE": cache, "FEEDLINE_WAIT_FOR_KERNELS": "0"}
            command, start = [sys.executable, "-m", __name__, name, contender], time.time()
            done = subprocess.run(
                command, input=data, capture_output=True, env=os.environ | settings
            )
        if done.returncode:
            sys.exit(f"{contender} failed:\n{done.stderr.decode()}")
        first, pause, compiled = json.loads(done.stdout)
        results[contender] = first - start, pause, compiled - start
    return results


if __name__ == "__main__":
    print(json.dumps(run(*sys.argv[1:], pickle.load(sys.stdin.buffer))))
