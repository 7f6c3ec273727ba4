"""One contender on one workload, in a process of its own.

It prints the rate of its first pass, checks its second, and does a run for each line it reads.
"""

import importlib
import sys
import time

MIN_SECONDS = 1


def seconds(start_pass):
    """The iterator outlives the clock. Freeing one of tf.data's may idle as long as the pass."""
    start = time.perf_counter()
    iterator = iter(start_pass())
    for _ in iterator:
        pass
    return time.perf_counter() - start


def rate(start_pass, rows):
    times = []
    while sum(times) < MIN_SECONDS:
        times.append(seconds(start_pass))
    return rows * len(times) / sum(times)


def serve(workload, contender):
    rows = contender.rows(workload)
    data = workload.load(rows)
    start_pass = contender.build(*data)
    cold = seconds(start_pass)
    workload.check(start_pass(), *data)
    print(rows / cold, flush=True)
    for _ in sys.stdin:
        print(rate(start_pass, rows), flush=True)


if __name__ == "__main__":
    workload = importlib.import_module(f"benchmarks.workloads.{sys.argv[1]}").WORKLOAD
    serve(workload, workload.contenders[sys.argv[2]])
