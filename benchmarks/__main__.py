"""Runs each contender in a process of its own, and prints rates and ratios as Markdown."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
from importlib import metadata

from benchmarks import startup, workloads
from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE

NAMES = [*(module.name for module in pkgutil.iter_modules(workloads.__path__)), "startup"]
PACKAGES = ("numpy", "pyarrow", "tensorflow-cpu", "torch", "torchdata", "grain")


def run_contender(workload, contender):
    command = [sys.executable, "-m", "benchmarks.measure", workload, contender]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{contender} failed on {workload}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def verdict(met):
    return "met" if met else "MISSED"


def race(name, only):
    workload = importlib.import_module(f"benchmarks.workloads.{name}").WORKLOAD
    print(f"\n### {name}\n\n{workload.description}\n")
    print("| contender | rows | rows/s | first pass, rows/s | feedline's ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    rates = {}
    for contender in workload.contenders:
        if only and contender != FEEDLINE and not any(part in contender for part in only):
            continue
        result = run_contender(name, contender)
        rates[contender] = result["rate"]
        figures = [f"{round(result[key], -3):,.0f}" for key in ("rate", "cold_rate")]
        ratio = f"{rates[FEEDLINE] / result['rate']:.2f}x"
        print("", contender, f"{result['rows']:,}", *figures, ratio, "", sep=" | ", flush=True)

    peers = [rate for contender, rate in rates.items() if contender not in (FEEDLINE, BY_HAND)]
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
    parser.add_argument("--only", nargs="+", help="parts of the names of the rivals to run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no workload {unknown.pop()}")

    versions = ", ".join(f"{package} {metadata.version(package)}" for package in PACKAGES)
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    for name in arguments.names or NAMES:
        race_startup() if name == "startup" else race(name, arguments.only)


if __name__ == "__main__":
    main()
