"""Draws `docs/speed.svg` from the figures in `docs/benchmarks.md`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.workload import BY_HAND, FEEDLINE

DOCS = Path(__file__).parents[1] / "docs"
TITLES = {
    "arrays": "Shuffle and batch arrays",
    "map": "Filter and standardise rows",
    "csv": "Parse and shuffle a CSV file",
    "clicks": "Parse TFRecords",
    "text": "Split, hash and bucket text",
    "photos": "Decode and crop photos",
    "loop": "A for loop with a break",
    "single": "A function that can't be traced",
}
COLOURS = {FEEDLINE: "#0b6bcb", BY_HAND: "#d5d9de"}


def rates_of(name):
    section = (DOCS / "benchmarks.md").read_text().split(f"### {name}\n")[1].split("###")[0]
    rows = re.findall(r"^\| (.+?) \| [\d,]+ \| ([\d,]+) \|", section, re.MULTILINE)
    return {contender: int(rate.replace(",", "")) for contender, rate in rows}


def bars_of(rates):
    """feedline, the best peer, TensorFlow in its plain form, and code by hand on one thread."""
    peers = [name for name in rates if not name.startswith((FEEDLINE, BY_HAND))]
    plain = next(name for name in peers if name.startswith("tf."))
    names = [FEEDLINE, max(peers, key=rates.get), plain, BY_HAND]
    return {name: rates[name] for name in names if name in rates}


def short(rate):
    return f"{rate / 1e6:.3g}M" if rate >= 1e6 else f"{rate / 1e3:.3g}k"


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(4, 2, figsize=(8.5, 5.2), layout="constrained")
    figure.suptitle("Rows per second, with a scale for each workload")
    for panel, (name, title) in zip(panels.flat, TITLES.items(), strict=True):
        bars = bars_of(rates_of(name))
        colours = [COLOURS.get(contender, "#7d8791") for contender in bars]
        drawn = panel.barh(list(bars), list(bars.values()), color=colours)
        panel.bar_label(drawn, list(map(short, bars.values())), padding=3)
        panel.set(xticks=[], xlim=(0, 1.2 * max(bars.values())), ylim=(3.5, -0.5), frame_on=False)
        panel.set_title(title, loc="left", fontsize=9, fontweight="bold")
        panel.tick_params(length=0)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
