"""Times one contender on one workload, in this process, and prints the result as JSON."""

import importlib
import json
import sys
import time

TIMED_PASSES = 3


def seconds(start_pass):
    start = time.perf_counter()
    for _ in start_pass():
        pass
    return time.perf_counter() - start


def measure(workload, contender):
    rows = round(workload.rows * contender.share)
    data = workload.load(rows)
    start_pass = contender.build(*data)
    cold = seconds(start_pass)
    workload.check(start_pass(), *data)
    best = min(seconds(start_pass) for _ in range(TIMED_PASSES))
    return {"rows": rows, "rate": rows / best, "cold_rate": rows / cold}


if __name__ == "__main__":
    workload = importlib.import_module(f"benchmarks.workloads.{sys.argv[1]}").WORKLOAD
    print(json.dumps(measure(workload, workload.contenders[sys.argv[2]])))
