"""Puts the output of one whole run in `docs/benchmarks.md`, and draws the chart again.

    make --silent bench > run.md
    python -m benchmarks.publish run.md

The page gets the figures without their targets, and the corpus of functions only as a summary.
"""

import re
import sys
from pathlib import Path

from benchmarks import chart
from benchmarks.__main__ import NAMES

HEADING = "## Figures\n"


def for_the_manual(run):
    run = re.sub(r"(?ms)^\| function \|.*?\n\n", "", run)
    # The tables have the ratios that these lines judge.
    run = re.sub(r"(?m)^- [\d.]+x [^;\n]*; target [\d.]+x: \w+\n", "", run)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m); targets? .*$", "", run)).strip() + "\n"


def main(path):
    run = Path(path).read_text()
    if lacking := [name for name in NAMES if f"### {name}\n" not in run]:
        sys.exit(f"The page shows one whole run, and this one lacks {', '.join(lacking)}.")
    method = chart.PAGE.read_text().split(HEADING)[0]
    chart.PAGE.write_text(f"{method}{HEADING}\n{for_the_manual(run)}")
    chart.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
