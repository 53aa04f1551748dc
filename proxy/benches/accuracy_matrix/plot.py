"""Cost against fetches, with a panel for each task."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .compare import compare
from .results import Results
from .runs import PERPLEXITY, SUBJECTS, VARIANTS, Setting

STYLES = {
    "keep": ("#000000", "o"),
    "shade": ("#e69f00", "s"),
    "carousel": ("#0072b2", "o"),
    "window": ("#cc79a7", "^"),
    "echo": ("#009e73", "v"),
    "short": ("#999999", "X"),
}


def draw(axes: Axes, results: Results, task: str) -> None:
    for it in compare(results, Setting(task)):
        colour, marker = STYLES[it.variant]
        axes.errorbar(it.fetches, it.cost.mean, it.cost.error, color=colour, marker=marker)
    subject = SUBJECTS[task]
    unit = "added, %" if subject.measure == PERPLEXITY else "lost, points"
    axes.set(title=subject.title, ylabel=f"{subject.measure} {unit}", xlim=(0, 1.05))
    axes.axhline(0, color="black", linewidth=0.5)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    *panels, key = figure.subplots(2, 3).flat
    for axes, task in zip(panels, SUBJECTS, strict=True):
        draw(axes, results, task)
    figure.supxlabel("Origin fetches, as a share of uniform sampling's", fontsize="medium")
    legend = [
        Line2D(
            [], [], color=colour, marker=marker, ls="", label=VARIANTS[it].title.replace("`", "")
        )
        for it, (colour, marker) in STYLES.items()
    ]
    key.legend(handles=legend, loc="center", frameon=False)
    key.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "awning", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
