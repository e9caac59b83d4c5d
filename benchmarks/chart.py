"""Draws the speed-ups over torch.nn: python benchmarks/chart.py ROWS.json docs/speed.png

The rows come from `python benchmarks/layers.py --json ROWS.json`.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"RNN": "#0072b2", "GRU": "#e69f00", "LSTM": "#009e73"}


def main(source, target):
    rows = json.loads(Path(source).read_text())
    figure, axes = plt.subplots(figsize=(8, 4.4), layout="constrained")
    for place, (name, colour) in enumerate(COLOURS.items()):
        own = [row for row in rows if row["group"] == name]
        heights = [at + 0.27 * (place - 1) for at in range(len(own))]
        ratios = [row["ratio"] for row in own]
        bars = axes.barh(heights, [ratio - 1 for ratio in ratios], 0.25, left=1, color=colour, label=name)
        axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set_yticks(range(len(own)), [", ".join(map(str, row["shape"])) for row in own])
    axes.set(
        xscale="log", ylabel="batch, time, input, hidden", xlabel="times as fast as torch.nn (log scale)"
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100, 200], ["1", "2", "5", "10", "20", "50", "100", "200"])
    axes.set_title("Forward plus backward, float32, two threads", loc="left")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
