"""Trains under `lru`, swaps to `shade` while the proxy runs, and prints what each epoch cost."""

import argparse
import sys
import tempfile
from pathlib import Path

from .fashion_mnist import OBJECT_BYTES, TRAINING_IMAGES, Normalizer, Split, lay_out
from .server import Server, ServerError, serve
from .training import Trainer

# What a cached object's key, headers and index entry take from the budget, roughly.
OVERHEAD_BYTES = 210
ROW = "{:>5}  {:<6}  {:>6}  {:>14}  {:>8}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="examples/quickstart/run", description=__doc__)
    parser.add_argument("--images", type=int, default=8000, help="training images (default 8000)")
    parser.add_argument("--lru-epochs", type=int, default=3, help="epochs before the swap")
    parser.add_argument("--shade-epochs", type=int, default=5, help="epochs after the swap")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--dataset", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not 1000 <= arguments.images <= TRAINING_IMAGES:
        parser.error(f"--images must be from 1000 to {TRAINING_IMAGES}")
    if min(arguments.lru_epochs, arguments.shade_epochs) < 1:
        parser.error("--lru-epochs and --shade-epochs must be at least 1")
    return arguments


def show_progress(text: str) -> None:
    """Rewrites the terminal's last line. In a log, the rows of the table are the progress."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def counters(server: Server) -> tuple[int, int]:
    return (
        server.metric("awning_reads_total", 'source="hit"'),
        server.metric("awning_origin_requests_total", 'op="GetObject"'),
    )


def train(
    server: Server, policies: list[str], images: int, normalize: Normalizer, test: Split
) -> None:
    """Runs one epoch under each of `policies`."""
    trainer = Trainer(server, normalize, len(policies))
    test_inputs = normalize(test.pixels)
    last_fetches = {}
    print("\n" + ROW.format("epoch", "policy", "hits", "origin fetches", "accuracy"))
    for epoch, policy in enumerate(policies):
        if epoch > 0 and policy != policies[epoch - 1]:
            server.set_policy(policy)
            cached = server.metric("awning_cache_objects")
            print(f"Swapped to {policy} without a restart; {cached:,} images stay cached.")
        before = counters(server)
        for read in trainer.epoch(epoch):
            show_progress(f"{epoch + 1:>5}  {policy:<6}  {read:,} of {images:,} images")
        show_progress("")
        hits, fetches = (now - then for now, then in zip(counters(server), before, strict=True))
        accuracy = trainer.model.accuracy(test_inputs, test.labels)
        cells = f"{hits / images:.1%}", f"{fetches:,}", f"{accuracy:.1%}"
        print(ROW.format(epoch + 1, policy, *cells))
        last_fetches[policy] = fetches
    lru, shade = last_fetches["lru"], last_fetches["shade"]
    print(f"\nAn epoch took {lru:,} origin fetches under lru and {shade:,} under shade.")
    print("proxy/docs/sampling.md compares the policies on all the images.")


def main() -> None:
    arguments = parse_arguments()
    images = arguments.images
    policies = ["lru"] * arguments.lru_epochs + ["shade"] * arguments.shade_epochs
    training, test = (Split.load(arguments.dataset, name) for name in ("train", "t10k"))
    with tempfile.TemporaryDirectory(prefix="awning-quickstart-") as folder:
        origin = Path(folder, "origin")
        print(f"Laying out {images:,} Fashion-MNIST images, one object each, in {origin}")
        lay_out(training, origin, images)
        memory = images // 5 * (OBJECT_BYTES + OVERHEAD_BYTES)
        with serve(arguments.binary, origin, memory, policies[0]) as server:
            print(f"Awning serves them at {server.endpoint}, with room for a fifth of them.")
            print(f"Hits and origin fetches are read from {server.admin}/metrics")
            train(server, policies, images, Normalizer(training), test)


if __name__ == "__main__":
    try:
        main()
    except (ServerError, OSError) as error:
        sys.exit(f"quickstart: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
