"""Jobs that share a cache of a tenth of their data, behind an origin with a cloud's delays.

killed: what `carousel` fetches after another run on its data was stopped in mid-epoch.
speeds: what two `carousel` jobs fetch when one is four times as fast.
sweep:  what `stream` runs with different seeds and start times fetch between them.
idle:   the proxy's CPU for a hit and for a plan, beside many idle jobs.
short:  the proxy's memory through many short runs in a row.
"""

import argparse

from job_parts import crowds, fetches
from job_parts.runs import Data

PARTS = ["killed", "speeds", "sweep", "idle", "short"]
FORMATS = ["objects", "tokens"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add = parser.add_argument_group("killed, speeds and sweep").add_argument
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    add("--samples", type=int, default=8192, help="of 32 KiB, in each dataset")
    add("--epoch", type=float, default=12, help="the seconds that an epoch takes")
    add("--pause", type=float, default=10, help="seconds between the killed run and the next")
    add("--runs", nargs="+", type=int, default=[4, 16], help="in a sweep")
    add = parser.add_argument_group("idle and short").add_argument
    add("--idle", type=int, default=500, help="how many jobs")
    add("--short", type=int, default=1000, help="how many runs")
    add("--short-samples", type=int, default=100_000)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    datasets = [Data(kind, args.samples) for kind in args.formats]
    if "killed" in args.parts:
        fetches.after_a_kill(datasets, args.epoch, args.pause)
    if "speeds" in args.parts:
        fetches.at_two_speeds(datasets, args.epoch)
    if "sweep" in args.parts:
        fetches.of_a_sweep(datasets, args.epoch, args.runs)
    if "idle" in args.parts:
        crowds.beside_idle_jobs(args.idle, args.samples, args.pause)
    if "short" in args.parts:
        crowds.short_runs(args.short, args.short_samples)


if __name__ == "__main__":
    main()
