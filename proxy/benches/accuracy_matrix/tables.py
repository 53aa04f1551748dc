"""The results as Markdown tables. A cell is shown only once all of its seeds have run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import mean, stdev

from .results import Result, Results
from .runs import CACHES, LABELS, VARIANTS, Run, matrix

MISSING = "not run"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fetches(seeds: Sequence[Result]) -> float:
    return mean(sum(result.fetches) for result in seeds)


def accuracy(seeds: Sequence[Result]) -> tuple[float, float]:
    """The mean and the standard deviation, in percent."""
    values = [100 * result.accuracy for result in seeds]
    return mean(values), stdev(values)


def share(seeds: Sequence[Result], of: Callable[[Result], float]) -> str:
    return f"{mean(map(of, seeds)):.1%}"


def summary_row(results: Results, run: Run) -> list[str]:
    """Counts are those of the clean labels."""
    clean, keep = results.seeds(run), results.seeds(replace(run, variant="keep"))
    title = VARIANTS[run.variant].title
    if run.variant == "lean":
        title = f"`carousel`, `fetch={run.params['fetch']}`"
    counts = [
        f"{fetches(clean):,.0f}",
        f"{fetches(clean) / fetches(keep):.3f}" if keep else MISSING,
        share(clean, lambda result: mean(result.hits[1:])),
        share(clean, lambda result: result.coverage),
    ]
    cells = (results.seeds(replace(run, labels=labels)) for labels in LABELS)
    accuracies = ["{:.2f} ± {:.2f}".format(*accuracy(cell)) if cell else MISSING for cell in cells]
    return [title, f"{run.cache}%", *counts, *accuracies]


def summary(results: Results, model: str, epochs: int) -> str:
    header = ["Sampling", "Cache", "Origin fetches", "Of `keep`'s", "Hits after epoch 1"]
    header += ["Images seen", "Accuracy", "With noisy labels"]
    runs = (Run(variant, cache, epochs, model) for cache in CACHES for variant in VARIANTS)
    return markdown(header, (summary_row(results, run) for run in runs if results.seeds(run)))


def hits_by_epoch(results: Results, cache: int) -> str:
    header = ["Sampling", *map(str, range(1, 11)), "Drawn in epochs 3 to 10"]
    rows = []
    for variant in ("lru", "keep", "shade", "carousel"):
        if seeds := results.seeds(Run(variant, cache)):
            epochs = zip(*(result.hits for result in seeds), strict=True)
            late = share(seeds, lambda result: result.late_coverage)
            rows.append([VARIANTS[variant].title, *(f"{100 * mean(e):.1f}" for e in epochs), late])
    return markdown(header, rows)


def report(results: Results) -> str:
    tables = {"Hits by epoch, in percent, cache 20%": hits_by_epoch(results, 20)}
    for model, epochs in dict.fromkeys((run.model, run.epochs) for run in matrix()):
        tables[f"{model}, {epochs} epochs"] = summary(results, model, epochs)
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in tables.items())
