"""The benchmark's ratios as a picture."""

from typing import NamedTuple

import matplotlib.pyplot as plt


class Result(NamedTuple):
    name: str
    ratio: float
    target: float
    agreed: bool


def draw(results, path):
    names, ratios, targets, _ = zip(*sorted(results, key=lambda each: each.ratio), strict=True)
    figure, ax = plt.subplots(figsize=(9, 1 + 0.24 * len(names)), layout="constrained")
    colours = [
        "#0072B2" if own >= goal else "#E69F00" for own, goal in zip(ratios, targets, strict=True)
    ]
    ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.plot(targets, names, "|", color="black", markersize=9, label="target")
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.set(xscale="log", xlabel="speed, as a multiple of the fastest peer's", ylim=(-1, len(names)))
    ax.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}×" for tick in ticks])
    ax.tick_params(axis="y", labelsize=8)
    ax.legend(loc="lower right")
    figure.savefig(path, dpi=90)
