"""Training on tar, Parquet and token files behind an origin with a cloud's delays and limits.

busy:     the accelerator's busy share through one epoch, beside other loaders.
fetches:  what `stream` and `carousel` fetch, epoch by epoch.
relaunch: what a launch on tar shards reads before its first batch.
billion:  a token job of a billion samples, with its checkpoint.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from shard_parts import billion, busy, fetches, relaunch
from shard_parts.processes import isolate
from shard_parts.setting import Setting

from harness import MIB
from harness.cloud import CLOUD

PARTS = ["busy", "fetches", "relaunch", "billion"]
FORMATS = ["tar", "parquet", "tokens"]
PEERS = ["webdataset", "datasets", "LitData"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    add("--mebibytes", type=int, default=1024, help="the size of each dataset")
    add("--shards", type=int, default=48)
    add("--link", type=float, default=250, help="MB/s from the origin, on all connections")
    add("--first-byte", type=float, default=CLOUD.first_byte, help="of the origin, in seconds")
    add = parser.add_argument_group("busy").add_argument
    add("--step", type=float, default=0.06, help="the seconds that a batch of 8 MiB takes")
    add("--caches", nargs="*", type=float, default=[1, 10, 100], help="in percent of the data")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--buffers", nargs="+", type=float, default=[10], help="the peers' shuffles, likewise")
    add("--workers", type=int, help="for every reader, in place of its own best")
    add("--rounds", type=int, default=1)
    add = parser.add_argument_group("fetches").add_argument
    add("--epochs", type=int, default=4, help="of `carousel`")
    add = parser.add_argument_group("relaunch").add_argument
    add("--copies", nargs="+", type=int, default=[4], help="how often each shard is served")
    add = parser.add_argument_group("billion").add_argument
    add("--samples", type=int, default=10**9)
    add("--steps", type=int, default=1000, help="before the checkpoint")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    limits = replace(CLOUD, link=args.link * 1e6, first_byte=args.first_byte)
    with tempfile.TemporaryDirectory(prefix="awning-shards-") as scratch:
        isolate(Path(scratch))
        setting = Setting(Path(scratch), args.mebibytes * MIB, args.shards, limits, args.formats)
        if "busy" in args.parts:
            contest = busy.Contest(
                args.step, args.caches, args.peers, args.buffers, args.rounds, args.workers
            )
            busy.run(setting, contest)
        if "fetches" in args.parts:
            fetches.run(setting, args.epochs)
        if "relaunch" in args.parts:
            for copies in args.copies:
                relaunch.run(setting, copies)
        if "billion" in args.parts:
            billion.run(setting, args.samples, args.steps)


if __name__ == "__main__":
    main()
