"""Three ranks on three nodes, against the same ranks on one node with the same memory in all.

Start it with `proxy/benches/run cluster_accuracy`. Each rank gets its share of the plan, reads it
and reports its losses through its own node. One perceptron takes a step on the three minibatches
together, which is the step that DDP's averaged gradients make. It prints a row for each run.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from quickstart import fashion_mnist
from quickstart.fashion_mnist import BUCKET, PREFIX, TRAINING_IMAGES, Normalizer, Split
from quickstart.perceptron import Perceptron

import awning
from harness import Proxy
from harness.cluster import pooled

WORLD = 3
BATCH = 40
STEPS_PER_REQUEST = 5
# With its key and headers, about a tenth of what an image takes from the budget.
MEMORY_PER_IMAGE = 120


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", nargs="+", default=["shade", "carousel"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--nodes", nargs="+", type=int, choices=[1, WORLD], default=[1, WORLD])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--images", type=int, default=TRAINING_IMAGES, help="use only the first N")
    arguments = parser.parse_args()
    step = WORLD * BATCH * STEPS_PER_REQUEST
    if arguments.images not in range(step, TRAINING_IMAGES + 1, step):
        parser.error(f"--images must be a multiple of {step}, up to {TRAINING_IMAGES}")
    return arguments


@contextmanager
def serving(origin: Path, count: int, memory: int) -> Iterator[list[Proxy]]:
    if count == 1:
        with Proxy(origin, memory=memory, ttl="forever") as proxy:
            yield [proxy]
    else:
        with pooled(origin, origin.parent, count, memory=memory // count) as cluster:
            yield cluster.nodes


def train(
    proxies: Sequence[Proxy], normalize: Normalizer, sampling: str, seed: int, epochs: int
) -> Perceptron:
    """`proxies` has each rank's."""
    url = f"s3://{BUCKET}/{PREFIX}"
    jobs = [
        awning.Client(proxy.url).job("bench", url, sampling=sampling, seed=seed, epochs=epochs)
        for proxy in proxies
    ]
    places = [{"machine": job.machine} for job in jobs] if jobs[0].machine else None
    labels = fashion_mnist.labels_of(jobs[0].keys)
    model = Perceptron(seed, steps=epochs * len(labels) // (WORLD * BATCH))
    for epoch in range(epochs):
        plans = [
            job.plan(epoch, rank=at, world=WORLD, places=places) for at, job in enumerate(jobs)
        ]
        shape = (WORLD, -1, STEPS_PER_REQUEST, BATCH)
        all_ids = np.array([plan.ids for plan in plans]).reshape(shape)
        all_weights = np.array([plan.weights for plan in plans], np.float32).reshape(shape)
        for ids, weights in zip(all_ids.swapaxes(0, 1), all_weights.swapaxes(0, 1), strict=True):
            objects = [it for job, own in zip(jobs, ids, strict=True) for it in job.read(own.flat)]
            inputs = normalize(fashion_mnist.decode(objects)).reshape(*ids.shape, -1)
            losses = np.empty(ids.shape)
            for step in range(STEPS_PER_REQUEST):
                rows = inputs[:, step].reshape(WORLD * BATCH, -1)
                found = model.train(rows, labels[ids[:, step].ravel()], weights[:, step].ravel())
                losses[:, step] = found.reshape(WORLD, BATCH)
            for proxy, own, its_losses in zip(proxies, ids, losses.round(6), strict=True):
                pairs = zip(own.tolist(), its_losses.tolist(), strict=True)
                batches = [{"ids": batch, "losses": loss} for batch, loss in pairs]
                proxy.post("/importance", {"job": "bench", "batches": batches}).ok()
    return model


def costs(nodes: Sequence[Proxy], images: int) -> str:
    def total(name: str, **labels: str) -> float:
        return sum(node.metric(name, **labels) for node in nodes)

    local, peer = (total("awning_reads_total", source=source) for source in ("hit", "peer"))
    cached, fetches = total("awning_cache_objects"), sum(node.fetches() for node in nodes)
    return f"{cached / images:.1%} | {fetches:,} | {local / (local + peer):.1%}"


def main() -> None:
    arguments = parse_arguments()
    training, test = (Split.load(fashion_mnist.DEBIAN_FOLDER, name) for name in ("train", "t10k"))
    normalize = Normalizer(training)
    print("| Policy | Seed | Nodes | Accuracy | Cached at the end | Fetches | Local hits |")
    print(f"| --- |{' ---: |' * 6}")
    with tempfile.TemporaryDirectory(prefix="awning-cluster-accuracy-") as scratch:
        origin = Path(scratch, "origin")
        fashion_mnist.lay_out(training, origin, arguments.images)
        for policy, seed, count in product(arguments.policies, arguments.seeds, arguments.nodes):
            with serving(origin, count, arguments.images * MEMORY_PER_IMAGE) as nodes:
                model = train(nodes * (WORLD // count), normalize, policy, seed, arguments.epochs)
                accuracy = model.accuracy(normalize(test.pixels), test.labels)
                spent = costs(nodes, arguments.images)
            print(f"| `{policy}` | {seed} | {count} | {accuracy:.2%} | {spent} |")


if __name__ == "__main__":
    main()
