"""Draws `docs/speed.svg` from the figures in `docs/benchmarks.md`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.workload import BY_HAND, FEEDLINE

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
JOBS = {
    "arrays": "Shuffle and batch arrays",
    "csv": "Parse and shuffle a CSV file",
    "clicks": "Parse TFRecords",
    "table": "Transform and shuffle Parquet",
    "text": "Split, hash and bucket text",
    "pretrain": "Tokenize and pack documents",
    "photos": "Decode and crop photos",
    "imagenet": "The ImageNet recipe",
    "augment": "ImageNet with RandAugment and mixup",
    "transforms": "torchvision's own transforms",
    "speech": "FLAC to log-mel features",
    "python": "Heavy Python in processes",
}
FASTER, SLOWER = "#0b6bcb", "#c2410c"
_ROW = re.compile(r"^\| (.+?) \| [\d,]+ \| [\d,]+ \| [\d,]+ \| ([\d.]+)x", re.MULTILINE)


def against_the_best_peer(name):
    """feedline's ratio to the fastest contender that is not code by hand, and that one's name."""
    rows = _ROW.findall(PAGE.read_text().split(f"### {name}\n")[1].split("##")[0])
    return min((float(x), peer) for peer, x in rows if not peer.startswith((FEEDLINE, BY_HAND)))


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8.5, 4), layout="constrained")
    results = sorted((*against_the_best_peer(name), title) for name, title in JOBS.items())
    for row, (ratio, peer, title) in enumerate(results):
        axes.barh(title, ratio - 1, left=1, color=FASTER if ratio >= 1 else SLOWER)
        axes.text(max(ratio, 1) * 1.03, row, f"{ratio:.2f}x {peer}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 20), frame_on=False)
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
    axes.set_title("feedline's rate as a multiple of the best peer's, on two cores", loc="left")
    axes.minorticks_off()
    axes.tick_params(length=0)
    figure.savefig(PAGE.with_name("speed.svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
