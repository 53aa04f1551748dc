"""The results as Markdown tables."""

from statistics import mean

from shard_parts import tables

from .compare import compare
from .results import Results
from .runs import MATRIX, SUBJECTS, VARIANTS, Setting


def show_setting(results: Results, setting: Setting) -> None:
    if not (rows := list(compare(results, setting))):
        return
    subject = SUBJECTS[setting.task]
    title = f"{subject.title}, {setting.epochs} epochs, a cache of {setting.cache}%"
    tables.begin(title, ["Order"], ["Fetches", "Hits", subject.measure, "Cost", "Test loss"])
    for it in rows:
        tables.row(
            VARIANTS[it.variant].title,
            f"{it.fetches:.2f}",
            f"{mean(each.hits for each in it.seeds):.0%}",
            f"{mean(each.score for each in it.seeds):.2f}",
            "" if it.variant in ("keep", "lru") else f"{it.cost:.2f}",
            f"{mean(each.loss for each in it.seeds):.3f}",
        )


def show_what_losses_add(results: Results) -> None:
    tables.begin("`carousel` beside `focus=0`", ["Task"], ["Cost", "Added test loss"])
    for task, subject in SUBJECTS.items():
        for it in compare(results, Setting(task), "window"):
            if it.variant == "carousel":
                tables.row(subject.title, f"{it.cost:.2f}", f"{it.added_loss:.3f}")


def report(results: Results) -> None:
    for setting in MATRIX:
        show_setting(results, setting)
    show_what_losses_add(results)
