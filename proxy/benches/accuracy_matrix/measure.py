"""One pass of reads through a fresh proxy, and the models that learn from it.

Every pixel that a model trains on has come through /batch.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from quickstart import fashion_mnist
from quickstart.fashion_mnist import BUCKET, CLASSES, PREFIX, Floats, Labels, Normalizer, Split
from quickstart.network import Network
from quickstart.perceptron import Perceptron

import awning
from harness import BINARY, Proxy

from .convnet import Convnet
from .results import Result
from .runs import VARIANTS, Run

BATCH = 120
BATCHES_PER_REQUEST = 5
NOISE = 0.2
MODELS: dict[str, type[Network]] = {"perceptron": Perceptron, "cnn": Convnet}
URL = f"s3://{BUCKET}/{PREFIX}"

Ids = NDArray[np.uint32]


class Learner:
    """A model, and the labels it is taught."""

    def __init__(self, run: Run, true_labels: Labels) -> None:
        count = len(true_labels)
        self.model = MODELS[run.model](run.seed, steps=run.epochs * count // BATCH)
        self.labels = true_labels
        if run.labels == "noisy":
            rng = np.random.default_rng([run.seed, 1])
            wrong = rng.random(count) < NOISE
            self.labels = np.where(wrong, rng.integers(CLASSES, size=count), true_labels)


class Bench:
    def __init__(self, origin: Path, images: int) -> None:
        """Lays the images out under `origin`, unless an earlier run has."""
        training, self._test = (
            Split.load(fashion_mnist.DEBIAN_FOLDER, name) for name in ("train", "t10k")
        )
        if not origin.exists():
            draft = origin.with_suffix(".draft")
            fashion_mnist.lay_out(training, draft, images)
            draft.rename(origin)
        self._origin = origin
        self._images = images
        self._normalize = Normalizer(training)
        self._object_cost = self._measure_object_cost()

    def measure(self, run: Run, learning: Sequence[Run]) -> tuple[Result, list[float]]:
        """Reads as `run` says, and trains the models of `learning`, which all read alike.

        Returns what the reads cost, with no accuracy yet, and the accuracy of each model.
        """
        variant = VARIANTS[run.variant]
        memory = math.ceil(self._images * run.cache / 100 * self._object_cost)
        build = hashlib.sha256(BINARY.read_bytes()).hexdigest()[:12]
        with (
            Proxy(self._origin, memory=memory, policy=variant.policy, ttl="forever") as proxy,
            awning.Client(proxy.url) as client,
        ):
            sampling = variant.sampling or "uniform"
            job = client.job(
                "bench", URL, sampling=sampling, params=run.params, seed=run.seed, epochs=run.epochs
            )
            true_labels = fashion_mnist.labels_of(job.keys)
            learners = [Learner(each, true_labels) for each in learning]
            order, last_drawn = hashlib.sha256(), np.full(self._images, -1)
            hits, fetches = [0.0], [0]
            plans = planned(job, run) if variant.sampling else fixed_subset(self._images, run)
            for epoch, (ids, weights) in enumerate(plans):
                order.update(ids.tobytes() + weights.tobytes())
                last_drawn[ids] = epoch
                self._epoch(job, ids, weights, learners, proxy if variant.uses_losses else None)
                hits.append(proxy.metric("awning_reads_total", source="hit") / self._images)
                fetches.append(proxy.fetches())
            if proxy.metric("awning_policy_faults_total"):
                raise RuntimeError(f"{run.name}: the policy faulted:\n{proxy.log}")
            cached = int(proxy.metric("awning_cache_objects"))
        reads = Result(
            accuracy=math.nan,
            hits=np.diff(hits).tolist(),
            fetches=np.diff(fetches).tolist(),
            coverage=float(np.mean(last_drawn >= 0)),
            late_coverage=float(np.mean(last_drawn >= 2)),
            cached=cached,
            order=order.hexdigest(),
            build=build,
        )
        inputs = self._normalize(self._test.pixels)
        return reads, [each.model.accuracy(inputs, self._test.labels) for each in learners]

    def _epoch(
        self,
        job: awning.Job,
        ids: Ids,
        weights: Floats,
        learners: Sequence[Learner],
        report_to: Proxy | None,
    ) -> None:
        shape = (-1, BATCHES_PER_REQUEST, BATCH)
        for request, its_weights in zip(ids.reshape(shape), weights.reshape(shape), strict=True):
            objects = job.read(request.ravel())
            if not learners:
                continue
            inputs = self._normalize(fashion_mnist.decode(objects)).reshape(*request.shape, -1)
            for learner in learners:
                steps = zip(inputs, learner.labels[request], its_weights, strict=True)
                losses = [learner.model.train(*step) for step in steps]
                if report_to:
                    batches = [
                        {"ids": batch.tolist(), "losses": np.round(loss.astype(float), 6).tolist()}
                        for batch, loss in zip(request, losses, strict=True)
                    ]
                    report_to.post("/importance", {"job": job.name, "batches": batches}).ok()

    def _measure_object_cost(self) -> float:
        """What one image takes from the budget, with its key and headers."""
        with Proxy(self._origin, policy="keep") as proxy, awning.Client(proxy.url) as client:
            client.job("cost", URL).read(range(BATCH))
            return proxy.metric("awning_cache_bytes") / proxy.metric("awning_cache_objects")


def planned(job: awning.Job, run: Run) -> Iterator[tuple[Ids, Floats]]:
    for epoch in range(run.epochs):
        plan = job.plan(epoch)
        yield np.array(plan.ids, np.uint32), np.array(plan.weights, np.float32)


def fixed_subset(images: int, run: Run) -> Iterator[tuple[Ids, Floats]]:
    """As many random images as the cache holds, shuffled again and again to fill each epoch."""
    rng = np.random.default_rng([run.seed, 2])
    subset = rng.choice(images, images * run.cache // 100, replace=False).astype(np.uint32)
    for _ in range(run.epochs):
        passes = [rng.permutation(subset) for _ in range(100 // run.cache)]
        yield np.concatenate(passes), np.ones(images, np.float32)
