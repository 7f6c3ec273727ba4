"""Runs each contender in a process of its own, and prints rates and ratios as Markdown."""

import argparse
import contextlib
import importlib
import math
import os
import pkgutil
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from benchmarks import (
    cold,
    corpus,
    functions,
    memory,
    operators,
    remote,
    resume,
    startup,
    tutorials,
    workloads,
)
from benchmarks.workload import BEST_PEER, BY_HAND, FEEDLINE
from benchmarks.workloads import clicks

NAMES = [
    *(module.name for module in pkgutil.iter_modules(workloads.__path__)),
    "cold",
    "functions",
    "operators",
    "tutorials",
    "memory",
    "remote",
    "resume",
    "startup",
]
ROUNDS = 3
PACKAGES = """numpy pyarrow tensorflow-cpu torch torchdata torchvision grain transformers datasets
    zephon nvidia-dali-cuda120 spdl opencv-python-headless polars""".split()


class Runner:
    """A process that does nothing until it is asked for a figure."""

    def __init__(self, stack, module, *arguments):
        self._log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

    def run(self, request=""):
        print(request, file=self._process.stdin, flush=True)
        return self.read()

    def read(self):
        if not (line := self._process.stdout.readline()):
            self._log.seek(0)
            sys.exit(f"{self._process.args[-1]} failed:\n{self._log.read()}")
        return float(line)


def rounded(rate):
    return f"{float(f'{rate:.3g}'):,.0f}"


def verdict(met):
    return "met" if met else "MISSED"


def race(name, only):
    workload = importlib.import_module(f"benchmarks.workloads.{name}").WORKLOAD
    print(f"\n### {name}\n\n{workload.description}\n")
    print("| contender | rows | rows/s | first pass, rows/s | feedline's ratio |")
    print("| --- | ---: | ---: | ---: | ---: |")
    chosen = [c for c in workload.contenders if c == FEEDLINE or any(part in c for part in only)]
    with contextlib.ExitStack() as stack:
        runners, first = {}, {}
        for contender in chosen:
            runners[contender] = Runner(stack, "measure", name, contender)
            first[contender] = runners[contender].read()
        # In turns, so that a slow spell of the machine falls on all alike.
        rounds = [{c: runner.run() for c, runner in runners.items()} for _ in range(ROUNDS)]
    rates = {contender: max(each[contender] for each in rounds) for contender in chosen}
    for contender, rate in rates.items():
        rows = workload.contenders[contender].rows(workload)
        figures = f"{rows:,}", rounded(rate), rounded(first[contender])
        cells = [contender, *figures, f"{rates[FEEDLINE] / rate:.2f}x"]
        print(f"| {' | '.join(cells)} |")

    peers = [rate for name, rate in rates.items() if not name.startswith((FEEDLINE, BY_HAND))]
    rates[BEST_PEER] = max(peers, default=None)
    print()
    for rival, target in workload.targets.items():
        if rates.get(rival):
            ratio = rates[FEEDLINE] / rates[rival]
            print(f"- {ratio:.2f}x {rival}; target {target}x: {verdict(ratio >= target)}")


def race_functions():
    print(f"\n### functions\n\n{functions.__doc__.splitlines()[0]}\n")
    print(f"| function | {' | '.join(functions.TARGETS)} |\n| --- | ---: | ---: |")
    results = []
    for entry in corpus.entries():
        results.append(ratios := functions.measure(entry))
        cells = (ratios.get(source, "") for source in functions.TARGETS)
        shown = (x if isinstance(x, str) else f"{x:.2g}x" for x in cells)
        print(f"| {entry.name} | {' | '.join(shown)} |", flush=True)
    print()
    for source, (mean_target, least_target) in functions.TARGETS.items():
        outcomes = [each[source] for each in results if source in each]
        ratios = [x for x in outcomes if not isinstance(x, str)]
        mean, failed = statistics.geometric_mean(ratios), len(outcomes) - len(ratios)
        met = mean >= mean_target and min(ratios) >= least_target and not failed
        print(
            f"- {source}: {mean:.2f}x the loop, {min(ratios):.2g}x at the least, {failed} wrong or "
            f"refused; targets {mean_target}x and {least_target}x: {verdict(met)}"
        )


def race_tf_data(module, names, tolerance=0.0):
    """Pipelines that both libraries run from one source. Their results have to agree."""
    title = module.__name__.rpartition(".")[2]
    print(f"\n### {title}\n\n{module.__doc__.splitlines()[0]}\n")
    print("| pipeline | feedline, rows/s (first pass) | tf.data | ratio |")
    print("| --- | ---: | ---: | ---: |")
    ratios = {}
    with contextlib.ExitStack() as stack:
        runners = [Runner(stack, title, library) for library in (FEEDLINE, "tf.data")]
        for name in names:
            firsts, digests = zip(*((x.run(name), x.read()) for x in runners), strict=True)
            if not math.isclose(*digests, rel_tol=tolerance):
                sys.exit(f"The two libraries give different numbers for {name}.")
            rounds = [[runner.run() for runner in runners] for _ in range(ROUNDS)]
            ours, theirs = map(max, zip(*rounds, strict=True))
            ratios[name] = ours / theirs
            rates = map("{} ({})".format, map(rounded, (ours, theirs)), map(rounded, firsts))
            print(f"| {name} | {' | '.join(rates)} | {ratios[name]:.2f}x |", flush=True)
    least = min(ratios, key=ratios.get)
    target = f"target {module.TARGET}x: {verdict(ratios[least] >= module.TARGET)}"
    print(f"\n- {ratios[least]:.2f}x tf.data at the least, for {least}; {target}")


def race_memory():
    print(f"\n### memory\n\n{memory.__doc__}\n")
    print("| file | MB | seconds | peak private MB |\n| --- | ---: | ---: | ---: |")
    results = {name: list(memory.measure(name)) for name in memory.FORMATS}
    for name, runs in results.items():
        for size, seconds, peak in runs:
            print(f"| {name} | {size:,.0f} | {seconds:.2f} | {peak:.0f} |")
    print()
    for name, (small, large) in results.items():
        time, peak = large[1] / small[1], large[2] / small[2]
        met = peak <= memory.MEMORY_TARGET and time <= memory.TIME_TARGET
        targets = f"targets {memory.MEMORY_TARGET}x and {memory.TIME_TARGET}x: {verdict(met)}"
        print(f"- {name}: {peak:.2f}x the memory and {time:.1f}x the time; {targets}")


def race_resume():
    print(f"\n### resume\n\n{resume.__doc__}\n")
    print("| saved at | state, bytes | restoring and one batch, ms |\n| --- | ---: | ---: |")
    restores, cost = resume.measure(clicks.load(resume.ROWS)[0])
    for share, (size, seconds) in restores.items():
        print(f"| {share:.0%} | {size:,} | {seconds * 1000:.0f} |")
    sizes, (early, late) = zip(*restores.values(), strict=True)
    print()
    for text, figure, target in (
        ("{:,} bytes", max(sizes), resume.BYTES_TARGET),
        ("{:.2f}x as long to restore at 90%", late / early, resume.RESTORE_TARGET),
        ("{:.1%} of a pass to save every 100 batches", cost, resume.SAVING_TARGET),
    ):
        limit = text.split()[0].format(target)
        print(f"- {text.format(figure)}; target below {limit}: {verdict(figure < target)}")


def race_ranks():
    from benchmarks import shares
    from benchmarks.workloads import pretrain

    race("ranks", [""])
    data = pretrain.load(pretrain.WORKLOAD.rows)
    print("\nWhat rank 0 does in an epoch, as a multiple of its share:\n")
    print("| contender | ranks | reads | tokenizes | MB read once, beforehand |")
    print("| --- | ---: | ---: | ---: | ---: |")
    most = 0
    for name, ranks, once, reads, tokenizes in shares.shares(*data):
        print(f"| {name} | {ranks} | {reads:.2f}x | {tokenizes:.2f}x | {once:.0f} |")
        most = max(most, reads, tokenizes) if name == FEEDLINE else most
    target = f"target {shares.TARGET}x: {verdict(most <= shares.TARGET)}"
    print(f"\n- {most:.2f}x its share at the most; {target}")
    print(f"\n| one rank of {shares.RANKS:,}, over {shares.SHARDS:,} shards | |\n| --- | ---: |")
    for what, figures in shares.one_of_many(*data):
        print(f"| {what} | {figures} |")


def race_remote():
    print(f"\n### remote\n\n{remote.__doc__}")
    print(
        "| files | seconds to open | rows/s | first pass | one at a time | ratio | CPU ms a row |"
    )
    print(f"|{' ---: |' * 7}")
    ratios = []
    for shards in remote.SHARDS:
        opening, passes, (theirs, _) = remote.measure(shards)
        ours, worked = max(passes)
        ratios.append(ours / theirs)
        rates = " | ".join(f"{x:,.0f}" for x in (ours, passes[0][0], theirs))
        cells = f"{shards} | {opening:.1f} | {rates} | {ratios[-1]:.1f}x | {worked * 1000:.2f}"
        print(f"| {cells} |", flush=True)
    target = f"target {remote.TARGET}x: {verdict(min(ratios) >= remote.TARGET)}"
    print(f"\n- {min(ratios):.1f}x one request at a time, at the least; {target}")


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


def race_cold():
    print(f"\n### cold\n\n{cold.__doc__}")
    print("| workload | first batch, s | tf.data's, s | longest pause, s | last kernel at, s |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios, pauses = [], []
    for name in cold.WORKLOADS:
        results = cold.measure(name)
        (first, pause, compiled), theirs = results[FEEDLINE], results[cold.PEER][0]
        ratios.append(first / theirs)
        pauses.append(pause)
        print(f"| {name} | {first:.1f} | {theirs:.1f} | {pause:.2f} | {compiled:.1f} |", flush=True)
    ratio, pause, most = max(ratios), max(pauses), cold.PAUSE_TARGET
    print(f"\n- {ratio:.2f}x tf.data's wait at the most; target 1x: {verdict(ratio <= 1)}")
    print(f"- Pauses of {pause:.2f} s at the most; target {most} s: {verdict(pause <= most)}")


SPECIAL = {
    "cold": race_cold,
    "functions": race_functions,
    "operators": lambda: race_tf_data(operators, operators.OPERATORS),
    "tutorials": lambda: race_tf_data(tutorials, tutorials.PIPELINES, tolerance=0.03),
    "memory": race_memory,
    "ranks": race_ranks,
    "remote": race_remote,
    "resume": race_resume,
    "startup": race_startup,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {NAMES}; all if none")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="parts of the names of the rivals to run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no workload {unknown.pop()}")

    installed = (found for name in PACKAGES for found in metadata.distributions(name=name))
    versions = ", ".join(f"{package.name} {package.version}" for package in installed)
    cpus = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor = re.search(r"model name\s*: (.*)|$", cpus)[1]
    machine = f"{processor or platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, {versions}")
    for name in arguments.names or NAMES:
        special = SPECIAL.get(name)
        special() if special else race(name, arguments.only)


if __name__ == "__main__":
    main()
