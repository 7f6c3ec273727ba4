"""A new process streams a file of 200 MB, and another one of 2 GB, shuffled and batched."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.workloads import clicks, csv

SIZES = (200e6, 2e9)
MEMORY_TARGET, TIME_TARGET = 1.2, 11
ROUNDS = 3


def csv_file():
    header, rows = Path(*csv.load(csv.WORKLOAD.rows)).read_bytes().split(b"\n", 1)
    return header + b"\n", rows


def record_file():
    return b"", Path(clicks.load(20_000)[0]).read_bytes()


FORMATS = {"CSV": csv_file, "TFRecord": record_file}


def measure(name):
    """The megabytes of each size of file, and the least seconds and peak megabytes that it took."""
    header, rows = FORMATS[name]()
    copies = max(1, round(SIZES[0] / len(rows)))
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.1 * sum(SIZES):
            sys.exit(f"{folder} has no room for {sum(SIZES) / 1e9:g} GB of files.")
        paths = {size: Path(folder, f"{size:.0f}") for size in SIZES}
        for size, path in paths.items():
            with path.open("wb") as file:
                file.writelines([header, *[rows] * round(copies * size / SIZES[0])])
        os.sync()  # Otherwise the first runs share the machine with the writing.
        # In turns, so that a slow spell of the machine falls on both sizes.
        rounds = [
            [run(name, path, round(SIZES[-1] / size)) for size, path in paths.items()]
            for _ in range(ROUNDS)
        ]
        for path, *runs in zip(paths.values(), *rounds, strict=True):
            yield path.stat().st_size / 1e6, *map(min, zip(*runs, strict=True))


def run(name, path, passes):
    command = [sys.executable, "-m", "benchmarks.memory", name, path, str(passes)]
    return [float(figure) for figure in subprocess.check_output(command).split()]


def private_megabytes():
    """Linux's count of the pages that no file backs. It keeps no high-water mark of those."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def stream(name, path, passes):
    """Leaves out imports and type inference, which would flatter the ratio.

    The small file is read as many times as makes up the large one, so that both meet as much noise.
    """
    import feedline as fl

    peak = [0.0]

    def watch():
        while True:
            peak[0] = max(peak[0], private_megabytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    rows = fl.CsvDataset(path) if name == "CSV" else clicks.parsed(path)
    batches = rows.shuffle(10_000).batch(1024)
    next(iter(batches))
    start = time.perf_counter()
    for _ in range(int(passes)):
        for _ in batches:
            pass
    print((time.perf_counter() - start) / int(passes), peak[0])


if __name__ == "__main__":
    stream(*sys.argv[1:])
