"""Accuracy against origin fetches, for the perceptron's ten-epoch runs."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .results import Results
from .runs import LABELS, VARIANTS, Run
from .tables import accuracy, fetches

# The fixed subset lies far below the rest and would flatten them, so only the tables have it.
COLOURS = {
    "lru": "#999999",
    "keep": "#000000",
    "shade": "#e69f00",
    "carousel": "#0072b2",
    "lean": "#009e73",
    "window": "#cc79a7",
}
MARKERS = {1: "v", 10: "o", 20: "s"}
TITLES = {"clean": "Clean labels", "noisy": "20% of labels random"}


def draw(axes: Axes, results: Results, labels: str) -> None:
    for variant, colour in COLOURS.items():
        for cache, marker in MARKERS.items():
            if seeds := results.seeds(Run(variant, cache, labels=labels)):
                middle, spread = accuracy(seeds)
                thousands = fetches(seeds) / 1000
                axes.errorbar(thousands, middle, spread, color=colour, marker=marker, linewidth=1)
    axes.set(title=TITLES[labels], xlabel="Origin fetches, in thousands", xlim=(0, None))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, labels in zip(figure.subplots(1, 2), LABELS, strict=True):
        draw(axes, results, labels)
    figure.supylabel("Test accuracy, %", fontsize="medium")
    legend = [
        Line2D([], [], color=colour, linewidth=5, label=VARIANTS[variant].title.replace("`", ""))
        for variant, colour in COLOURS.items()
    ]
    legend += [
        Line2D([], [], color="black", marker=marker, mfc="white", ls="", label=f"Cache {cache}%")
        for cache, marker in MARKERS.items()
    ]
    figure.legend(handles=legend, loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "awning", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
