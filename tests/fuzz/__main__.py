"""Feeds damaged inputs to the code that parses untrusted bytes, with Numba's bounds checks on.

    python -m tests.fuzz --seconds 600
    python -m tests.fuzz jpeg_crop --first 1234 --cases 1

A target takes a seeded `random.Random`, makes one input, and names the outcome. It fails by raising
anything: a read out of bounds is an `IndexError`. The same case always gets the same input.
"""

import argparse
import collections
import itertools
import os
import random
import sys
import time
import traceback
import warnings

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it when it is imported.
os.environ["FEEDLINE_WAIT_FOR_KERNELS"] = "1"

import numpy as np

from feedline.base import warmup
from feedline.kernels.compiler import kernel
from feedline.kernels.memory import big_word_at, byte_at
from tests.fuzz import media, records

TARGETS = records.TARGETS | media.TARGETS


@kernel("uint8[1d], int64, int64")
def _read(data, byte, word):
    return byte_at(data, byte), big_word_at(data, word)


def require_bounds_checks():
    for places in [(9, 0), (-1, 0), (0, 2), (0, -1)]:
        try:
            _read(np.zeros(9, np.uint8), *places)
        except IndexError:
            continue
        sys.exit(f"A read out of bounds went unnoticed: {places}.")


def run(name, cases, seconds):
    outcomes, deadline = collections.Counter(), time.process_time() + seconds
    for case in itertools.takewhile(lambda _: time.process_time() < deadline, cases):
        try:
            outcomes[TARGETS[name](random.Random(case))] += 1
        except Exception:
            outcomes["FAILED"] += 1
            if outcomes["FAILED"] <= 3:
                print(f"{name} --first {case} --cases 1", traceback.format_exc(), file=sys.stderr)
    print(f"{name}: {outcomes.total()} cases, {dict(sorted(outcomes.items()))}", flush=True)
    return not outcomes["FAILED"]


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--cases", type=int, default=sys.maxsize // 2, help="for each target")
    limit.add_argument("--seconds", type=float, default=np.inf, help="of CPU time, for all")
    options = parser.parse_args()
    warnings.simplefilter("error")
    warmup.LONG = 0
    require_bounds_checks()
    cases = range(options.first, options.first + options.cases)
    passed = [run(name, cases, options.seconds / len(options.targets)) for name in options.targets]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
