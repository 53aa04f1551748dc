"""`auto` beside `stream`, behind links that are wider and thinner than the trainer needs.

Start it with `proxy/benches/run thin_link --cifar FOLDER`. It prints two tables of
proxy/docs/sampling.md, which also gives the method.
"""

import argparse
from pathlib import Path

from accuracy import load
from accuracy_matrix.runs import SUBJECTS
from thin_link_parts import busy, models


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def choose(flag: str, *choices: str) -> None:
        parser.add_argument(flag, nargs="*", choices=choices, default=list(choices))

    choose("--layouts", "objects", "tokens")
    choose("--samplers", "auto", "stream")
    choose("--tasks", *models.SETTINGS)
    parser.add_argument("--links", nargs="+", type=float, default=[2, 0.4])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--cifar", type=Path, metavar="FOLDER", help="CIFAR-100 in the Hub's Parquet files"
    )
    arguments = parser.parse_args()
    if "cifar" in arguments.tasks and not arguments.cifar:
        parser.error("give CIFAR-100's folder with --cifar, or leave it out of --tasks")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    busy.report(arguments.layouts, arguments.links, arguments.samplers, arguments.workers)
    print("\n| Task | Sampler | Seconds | Steps | Score | Test loss |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name in arguments.tasks:
        for sampling, it in models.compare(
            name, load(name, arguments.cifar), arguments.seed
        ).items():
            subject = f"{SUBJECTS[name].title}, {SUBJECTS[name].measure.lower()}"
            figures = f"{it.seconds:.0f} | {it.steps:,} | {it.score:.2f} | {it.loss:.3f}"
            print(f"| {subject} | `{sampling}` | {figures} |")


if __name__ == "__main__":
    main()
