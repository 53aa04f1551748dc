"""Rounds of `kill -9` at random moments, under reads, direct reads, writes and plans.

Every read is checked against the writes acknowledged before it. After each restart every object is
compared with the origin's file, and the last plan with the one that was handed out.
"""

import argparse
import tempfile
from pathlib import Path

from harness.crashes import Crashes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="awning-crashes-") as folder:
        counts = Crashes(Path(folder), arguments.seed).run(arguments.rounds)
    print("No wrong or resurrected byte, no lost plan, and every restart succeeded.")
    for what, count in sorted(counts.items()):
        print(f"{count:>8,} {what}")


if __name__ == "__main__":
    main()
