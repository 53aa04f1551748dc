"""What repeats cost: trains on five tasks through the proxy, in every order there is.

Start it with `proxy/benches/run accuracy --cifar FOLDER`. Finished runs are kept, so it goes on
where it stopped. It prints the tables of proxy/docs/sampling.md, which also gives the method.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from pathlib import Path

# PyTorch must be loaded before pyarrow, which would bring an older C++ library.
import torch  # noqa: F401
from accuracy_matrix.images import Cifar, Fashion
from accuracy_matrix.language import Language
from accuracy_matrix.long_tail import LongTail
from accuracy_matrix.measure import Bench
from accuracy_matrix.plot import plot
from accuracy_matrix.results import Result, Results
from accuracy_matrix.runs import Run, matrix
from accuracy_matrix.tables import report
from accuracy_matrix.task import Task

from harness import REPOSITORY

NOISE = 0.2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        type=re.compile,
        default="",
        metavar="REGEX",
        help=f"only runs whose name has a match; a name is like {matrix()[0].name}".replace(
            "%", "%%"
        ),
    )
    parser.add_argument(
        "--cifar", type=Path, metavar="FOLDER", help="CIFAR-100 in the Hub's Parquet files"
    )
    parser.add_argument("--redo", action="store_true", help="forget those runs' results first")
    parser.add_argument("--report", action="store_true", help="run nothing, and show what is kept")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw an .svg or a .png")
    parser.add_argument("--samples", type=int, help="train on only about this many, for a trial")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=REPOSITORY / ".cache/accuracy")
    arguments = parser.parse_args()
    if arguments.redo and arguments.report:
        parser.error("--report runs nothing, so it cannot --redo")
    return arguments


def load(name: str, cifar: Path) -> Task:
    if name in ("fashion", "noisy"):
        return Fashion(NOISE if name == "noisy" else 0)
    if name == "cifar":
        return Cifar(cifar)
    return Language() if name == "language" else LongTail()


def complete(runs: list[Run], results: Results, arguments: argparse.Namespace) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="awning-accuracy-") as scratch,
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        pending: dict[Future[Result], Run] = {}
        for name in dict.fromkeys(run.setting.task for run in runs):
            task = load(name, arguments.cifar)
            if arguments.samples:
                task.train = task.train[:: max(1, len(task.train) // arguments.samples)]
            bench = Bench.lay_out(task, Path(scratch, name))
            pending |= {
                pool.submit(bench.measure, it): it for it in runs if it.setting.task == name
            }
        for future in as_completed(pending):
            results.put(pending[future], future.result())
            print(f"{pending[future].name}: {future.result()}", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    results = Results(arguments.folder / str(arguments.samples or "all"))
    wanted = [run for run in matrix() if arguments.only.search(run.name)]
    if not wanted:
        sys.exit(f"--only matches no run: a name is like {matrix()[0].name}")
    if not (arguments.cifar or arguments.report) and any(
        it.setting.task == "cifar" for it in wanted
    ):
        sys.exit("give CIFAR-100's folder with --cifar, or leave it out with --only '^(?!cifar)'")
    if arguments.redo:
        for run in wanted:
            results.forget(run)
    if not arguments.report:
        complete([run for run in wanted if not results.get(run)], results, arguments)
    report(results)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
