"""Runs each contender in a process of its own, and prints rates and ratios as Markdown."""

import argparse
import contextlib
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
import tempfile
from importlib import metadata

from benchmarks import startup, workloads
from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE

NAMES = [*(module.name for module in pkgutil.iter_modules(workloads.__path__)), "startup"]
ROUNDS = 3
PACKAGES = ("numpy", "pyarrow", "tensorflow-cpu", "torch", "torchdata", "grain")


class Runner:
    """A contender's process, which does nothing between runs."""

    def __init__(self, workload, contender, stack):
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, "-m", "benchmarks.measure", workload, contender]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        self.cold_rate = self._read()

    def run(self):
        print(file=self._process.stdin, flush=True)
        return self._read()

    def _read(self):
        if not (line := self._process.stdout.readline()):
            self._log.seek(0)
            sys.exit(f"{self._process.args[-1]} failed:\n{self._log.read()}")
        return float(line)


def verdict(met):
    return "met" if met else "MISSED"


def race(name, only):
    workload = importlib.import_module(f"benchmarks.workloads.{name}").WORKLOAD
    print(f"\n### {name}\n\n{workload.description}\n")
    print("| contender | rows | rows/s | first pass, rows/s | feedline's ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    chosen = [c for c in workload.contenders if c == FEEDLINE or any(part in c for part in only)]
    with contextlib.ExitStack() as stack:
        runners = {contender: Runner(name, contender, stack) for contender in chosen}
        # In turns, so that a slow spell of the machine falls on all alike.
        rounds = [{c: runner.run() for c, runner in runners.items()} for _ in range(ROUNDS)]
    rates = {contender: max(each[contender] for each in rounds) for contender in chosen}
    for contender, rate in rates.items():
        rows = workload.contenders[contender].rows(workload)
        figures = [rows, round(rate, -3), round(runners[contender].cold_rate, -3)]
        cells = [contender, *(f"{x:,.0f}" for x in figures), f"{rates[FEEDLINE] / rate:.2f}x"]
        print(f"| {' | '.join(cells)} |")

    peers = [rate for name, rate in rates.items() if not name.startswith((FEEDLINE, BY_HAND))]
    rates[BEST_PEER] = max(peers, default=None)
    print()
    for rival, target in workload.targets.items():
        if rates.get(rival):
            ratio = rates[FEEDLINE] / rates[rival]
            print(f"- {ratio:.2f}x {rival}; target {target}x: {verdict(ratio >= target)}")


def race_startup():
    print(f"\n### startup\n\n{startup.__doc__}\n")
    print("| contender | seconds | peak MB |\n| --- | ---: | ---: |")
    results = {}
    for contender, program in startup.PROGRAMS.items():
        seconds, megabytes = results[contender] = startup.measure(program)
        print(f"| {contender} | {seconds:.2f} | {megabytes:.0f} |", flush=True)
    time, memory = (a / b for a, b in zip(results[FEEDLINE], results["Grain"], strict=True))
    ratios = f"{time:.2f}x Grain's time and {memory:.2f}x its memory"
    print(f"\n- {ratios}; target below 1x: {verdict(max(time, memory) < 1)}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {NAMES}; all if none")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="parts of the names of the rivals to run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no workload {unknown.pop()}")

    versions = ", ".join(f"{package} {metadata.version(package)}" for package in PACKAGES)
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    for name in arguments.names or NAMES:
        race_startup() if name == "startup" else race(name, arguments.only)


if __name__ == "__main__":
    main()
