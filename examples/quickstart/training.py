"""The training loop: ask for the epoch's plan, read with boto3, report the losses."""

from collections.abc import Iterator

import boto3
import numpy as np
from botocore.config import Config

from .fashion_mnist import BUCKET, PREFIX, Normalizer, decode, labels_of
from .perceptron import Perceptron
from .server import Server

JOB = "quickstart"
BATCH = 100


class Trainer:
    def __init__(self, server: Server, normalize: Normalizer, epochs: int) -> None:
        self._server = server
        self._normalize = normalize
        # The endpoint is all that boto3 needs. On loopback, a proxy without keys takes any.
        self._s3 = boto3.client(
            "s3",
            endpoint_url=server.endpoint,
            aws_access_key_id="quickstart",
            aws_secret_access_key="quickstart",
            region_name="us-east-1",
            config=Config(proxies={}),
        )
        job = server.post(
            "/job", job=JOB, bucket=BUCKET, prefix=PREFIX, seed=0, epochs=epochs, return_keys=True
        )
        self._keys: list[str] = job["keys"]
        self.model = Perceptron(seed=0, steps=epochs * len(range(0, len(self._keys), BATCH)))

    def epoch(self, number: int) -> Iterator[int]:
        """Trains for one epoch, and yields the count of samples read after each minibatch."""
        plan = self._server.post("/plan", job=JOB, epoch=number)
        for start in range(0, len(plan["ids"]), BATCH):
            ids = plan["ids"][start : start + BATCH]
            weights = np.array(plan["weights"][start : start + BATCH], np.float32)
            keys = [self._keys[sample] for sample in ids]
            images = [self._s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys]
            losses = self.model.train(self._normalize(decode(images)), labels_of(keys), weights)
            self._server.post("/importance", job=JOB, ids=ids, losses=losses.tolist())
            yield start + len(ids)
