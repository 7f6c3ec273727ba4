"""`clicks`, shuffled with a buffer of 10,000 and prefetched, and saved at 10% and at 90%."""

import itertools
import json
import time

from benchmarks.workloads import clicks

ROWS, EVERY = 1_000_000, 100
BYTES_TARGET, RESTORE_TARGET, SAVING_TARGET = 10_000, 1.5, 0.02


def measure(path):
    """For each share, its state's size and the seconds to restore; and what saving costs."""

    def build():
        return clicks.parsed(path).shuffle(10_000, 0).batch(clicks.BATCH).prefetch()

    def restoring(state):
        start = time.perf_counter()
        with build().make_initializable_iterator() as batches:
            batches.load_state_dict(json.loads(state))
            next(batches)
            return time.perf_counter() - start

    def saving():
        """The share of a pass that the consumer spends on saving."""
        start, spent = time.perf_counter(), 0
        for index, _ in enumerate(batches := iter(build()), 1):
            if index % EVERY == 0:
                before = time.perf_counter()
                json.dumps(batches.state_dict())
                spent += time.perf_counter() - before
        return spent / (time.perf_counter() - start)

    states = {}
    for share in (0.1, 0.9):
        with iter(build()) as batches:
            for _ in itertools.islice(batches, int(share * ROWS / clicks.BATCH)):
                pass
            states[share] = json.dumps(batches.state_dict())
    rounds = [{share: restoring(state) for share, state in states.items()} for _ in range(7)]
    restores = {x: (len(states[x]), min(each[x] for each in rounds)) for x in states}
    return restores, sorted(saving() for _ in range(5))[2]
