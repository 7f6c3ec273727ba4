"""What a block costs the process that hands it to a worker and takes its result.

It joins the Ray cluster that is running, or that `RAY_ADDRESS` names, and starts none.
"""

import time

import numpy as np

import feedline as fl

BLOCKS = 400


def processor_seconds(executor, size):
    """For each block, which holds one result of `size` bytes."""
    results = fl.Dataset.range(BLOCKS).map(
        lambda _: np.ones(size, np.uint8), 2, vectorize=False, executor=executor
    )
    results = results.with_options(fl.Options(block_bytes=1))
    times = []
    for _ in range(4):
        start = time.process_time()
        for _ in results:
            pass
        times.append((time.process_time() - start) / BLOCKS)
    return min(times)


if __name__ == "__main__":
    print("| executor | ms a block of 1 kB | of 1 MB | of 4 MB |\n| --- | ---: | ---: | ---: |")
    for executor in ("process", "ray"):
        cells = (f"{processor_seconds(executor, n) * 1000:.2f}" for n in (10**3, 10**6, 4 * 10**6))
        print(f"| {executor} | {' | '.join(cells)} |")
