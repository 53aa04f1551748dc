"""Accuracy against origin fetches: trains on Fashion-MNIST through the proxy, every way there is.

Start it with `proxy/benches/run accuracy`. Finished runs are kept, so it goes on where it stopped.
It prints the tables of proxy/docs/sampling.md, which also gives the method.
"""

import argparse
import re
import sys
from dataclasses import replace
from pathlib import Path

from accuracy_matrix.measure import BATCH, BATCHES_PER_REQUEST, Bench
from accuracy_matrix.plot import plot
from accuracy_matrix.results import Result, Results
from accuracy_matrix.runs import CACHES, VARIANTS, Run, matrix
from accuracy_matrix.tables import report
from quickstart.fashion_mnist import TRAINING_IMAGES

from harness import REPOSITORY


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        type=re.compile,
        default="",
        metavar="REGEX",
        help=f"only runs whose name has a match; a name is like {matrix()[0].name}",
    )
    parser.add_argument("--redo", action="store_true", help="forget those runs' results first")
    parser.add_argument("--report", action="store_true", help="run nothing, and show what is kept")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw an .svg or a .png")
    parser.add_argument("--images", type=int, default=TRAINING_IMAGES, help="use only the first N")
    parser.add_argument("--folder", type=Path, default=REPOSITORY / ".cache/accuracy")
    arguments = parser.parse_args()
    step = BATCH * BATCHES_PER_REQUEST
    if arguments.images not in range(step, TRAINING_IMAGES + 1, step):
        parser.error(f"--images must be a multiple of {step}, up to {TRAINING_IMAGES}")
    if arguments.redo and arguments.report:
        parser.error("--report runs nothing, so it cannot --redo")
    return arguments


def uniform_twin(results: Results, run: Run) -> Result | None:
    """A finished run that should have drawn the same order, with another policy or cache."""
    if VARIANTS[run.variant].sampling != "uniform":
        return None
    twins = (replace(run, variant=name, cache=size) for name in ("keep", "lru") for size in CACHES)
    return next(filter(None, map(results.get, twins)), None)


def complete(bench: Bench, results: Results, runs: list[Run]) -> None:
    """Makes one pass for `runs`, which read alike, and trains those that no earlier pass has."""
    twins = {run: twin for run in runs if (twin := uniform_twin(results, run))}
    learning = [run for run in runs if run not in twins]
    reads, trained = bench.measure(runs[0], learning)
    accuracies = dict(zip(learning, trained, strict=True))
    for run, twin in twins.items():
        if twin.order != reads.order:
            sys.exit(f"{run.name}: the uniform order has changed. Use --redo --only 'keep|lru'")
        accuracies[run] = twin.accuracy
    for run in runs:
        results.put(run, replace(reads, accuracy=accuracies[run]))
        hits = " ".join(f"{share:.0%}" for share in reads.hits)
        line = f"{run.name}: {accuracies[run]:.2%} right, {sum(reads.fetches)} fetches, hits {hits}"
        print(line, file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder / str(arguments.images)
    results = Results(folder / "results")
    wanted = [run for run in matrix() if arguments.only.search(run.name)]
    if not wanted:
        sys.exit(f"--only matches no run: a name is like {matrix()[0].name}")
    if arguments.redo:
        for run in wanted:
            results.forget(run)
    if not arguments.report:
        bench = Bench(folder / "origin", arguments.images)
        while missing := [run for run in wanted if not results.get(run)]:
            complete(bench, results, [run for run in missing if run.reads_like(missing[0])])
    print(report(results))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
