"""One PyTorch script on Fashion-MNIST behind an origin with 20 ms of latency, by reader.

Awning starts cold, with a cache that holds a tenth of the images. Every reader takes the same
number of steps, and the target is the best accuracy that all of them reach.
"""

import argparse
import logging
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import matplotlib
import torch
from matplotlib.figure import Figure
from quickstart.fashion_mnist import BUCKET, DEBIAN_FOLDER, HEADER, PREFIX, Split
from slow_origin.readers import KEYS, REGION, Boto3, Connector, Obstore
from slow_origin.training import BATCH, Curve, collate, pair, train
from torch.utils.data import DataLoader

import awning
from harness import Proxy, clean_env
from harness.cloud import Limits, Origin, cloud_origin

URL = f"s3://{BUCKET}/{PREFIX}"
DIRECT = {"boto3": Boto3, "s3torchconnector": Connector, "obstore": Obstore}
# The number of loader workers with which each was fastest on two cores.
WORKERS = {"carousel": 0, "uniform": 0, "obstore": 6, "s3torchconnector": 2, "boto3": 4}
# And the number of threads in each of them. obstore has a whole minibatch in flight.
THREADS = {"s3torchconnector": 120, "boto3": 15}


def title(reader: str) -> str:
    return reader if reader in DIRECT else f"Awning, {reader}"


def script(reader: str, endpoint: str, args: argparse.Namespace) -> Curve:
    logging.getLogger("awning").setLevel(logging.WARNING)
    torch.manual_seed(args.seed)
    torch.optim.SGD(
        [torch.zeros(1)]
    )  # The first optimizer imports much of torch: no reader's cost.
    workers = WORKERS[reader] if args.workers is None else args.workers
    options: dict[str, Any] = {"collate_fn": collate, "num_workers": workers}
    if workers:
        options |= {"multiprocessing_context": "fork", "persistent_workers": True}
    began = time.monotonic()
    if reader in DIRECT:
        data = DIRECT[reader](endpoint, args.threads or THREADS.get(reader, 1))
        loader = DataLoader(data, BATCH, shuffle=True, **options)
        return train(loader, args.epochs, args.seed, began)
    cached = awning.Dataset(URL, pair, client=awning.Client(endpoint))
    planned = awning.DataLoader(
        cached, BATCH, sampling=reader, seed=args.seed, epochs=args.epochs, **options
    )
    return train(planned, args.epochs, args.seed, began)


def in_a_new_process(reader: str, endpoint: str, args: argparse.Namespace) -> Curve:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(script, reader, endpoint, args).result()


def cost_of_an_image(origin: Origin, key: str) -> float:
    """What one takes from the cache's budget, with its key and headers."""
    with Proxy(origin.url) as proxy:
        proxy.s3.get(BUCKET, key).ok()
        return proxy.metric("awning_cache_bytes")


def plot(curves: dict[str, Curve], target: float, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for reader, curve in curves.items():
        style = "--" if reader in DIRECT else "-"
        axes.plot(curve.seconds, curve.accuracy, style, label=title(reader))
    axes.axhline(target, color="black", linewidth=0.6)
    axes.set(xlabel="Wall time, s", ylabel="Test accuracy, %", xlim=(0, None), ylim=(78, None))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "awning", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=15_000)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--latency", type=float, default=0.02, help="of the origin, in seconds")
    parser.add_argument("--readers", nargs="+", choices=WORKERS, default=list(WORKERS))
    parser.add_argument("--workers", type=int, help="for every reader, in place of its own best")
    parser.add_argument("--threads", type=int, help="likewise")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the curves there")
    args = parser.parse_args()
    keys = {"AWS_ACCESS_KEY_ID": KEYS.access, "AWS_SECRET_ACCESS_KEY": KEYS.secret}
    environment = clean_env({**keys, "AWS_REGION": REGION})
    os.environ.clear()
    os.environ.update(environment)

    split = Split.load(DEBIAN_FOLDER, "train")
    objects = {
        f"{PREFIX}{label}/{index:05}.pgm": HEADER + split.pixels[index].tobytes()
        for index, label in enumerate(split.labels[: args.images])
    }
    curves, fetches = {}, {}
    with cloud_origin(objects, Limits(args.latency, listing_page=args.latency)) as origin:
        for reader in args.readers:
            if reader in DIRECT:
                before = origin.counts().gets
                curves[reader] = in_a_new_process(reader, origin.url, args)
            else:
                memory = round(cost_of_an_image(origin, min(objects)) * args.images / 10)
                before = origin.counts().gets
                with Proxy(origin.url, memory=memory, env=keys) as proxy:
                    curves[reader] = in_a_new_process(reader, proxy.url, args)
            fetches[reader] = origin.counts().gets - before
            print(f"{title(reader)}: {curves[reader].seconds[-1]:.1f} s")

    target = min(max(curve.accuracy) for curve in curves.values())
    print(f"| Reader | Seconds to {target:.2f}% | Seconds in all | Accuracy | Origin fetches |")
    print("| --- | --- | --- | --- | --- |")
    for reader, curve in curves.items():
        print(
            f"| {title(reader)} | {curve.reaches(target):.1f} | {curve.seconds[-1]:.1f} "
            f"| {curve.accuracy[-1]:.2f}% | {fetches[reader]:,} |"
        )
    if args.plot:
        plot(curves, target, args.plot)


if __name__ == "__main__":
    main()
