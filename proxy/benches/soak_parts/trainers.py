"""Trainers that take each format and sampler in turn, and check every sample."""

import itertools
import random
from collections.abc import Sequence

from samples import Job, chunks, frames
from sharded import pieces

from harness import Client
from soak_parts.clients import BROKEN
from soak_parts.datasets import FORMATS
from soak_parts.origins import Bucket
from soak_parts.record import Record

# Their number and that of the formats share no factor, so taking both in turn gives every pair.
SAMPLERS = ("policy", "stream", "auto", "shade", "carousel")
EPOCHS_PER_JOB = 3
MINIBATCH = 16
PIECE = 4 * MINIBATCH


class Trainer:
    """Trains job after job, a minibatch every `pause` seconds. Old jobs are left to expire."""

    def __init__(self, client: Client, bucket: Bucket, record: Record, pause: float) -> None:
        self.client, self.bucket, self.record, self.pause = client, bucket, record, pause
        self.rng = random.Random(0)

    def run(self, first_turn: int) -> None:
        for turn in itertools.count(first_turn):
            if self.record.over.wait(self.pause):
                return
            self.train(FORMATS[turn % len(FORMATS)], SAMPLERS[turn % len(SAMPLERS)])

    def train(self, format: str, sampler: str) -> None:
        data, began = self.bucket.datasets[format], self.record.now()
        fields = data.fields | {"sampling": sampler, "epochs": EPOCHS_PER_JOB}
        try:
            job = Job(self.client, self.bucket.name, **fields)
        except (AssertionError, *BROKEN) as error:
            return self.failed("/job", error, began)
        self.record.count("jobs")
        for epoch in range(EPOCHS_PER_JOB):
            drawn: list[int] = []
            # `auto` decides on repeats as each piece is asked for.
            for piece in pieces(job, epoch, PIECE):
                for ids in chunks(piece["ids"], MINIBATCH):
                    if self.record.over.wait(self.pause):
                        return None
                    right = self.step(job, ids, data.samples)
                    self.record.count(f"samples of format {format}", right)
                    self.record.count(f"samples of sampler {sampler}", right)
                    self.record.count(f"samples of origin {self.bucket.kind}", right)
                drawn += piece["ids"]
            if sampler == "stream" and sorted(drawn) != list(range(len(data.samples))):
                self.record.wrong(f"{self.bucket.name}: stream did not draw each sample once")
        return None

    def step(self, job: Job, ids: Sequence[int], samples: Sequence[bytes]) -> int:
        """Returns how many samples came, with the right bytes."""
        began, right = self.record.now(), 0
        try:
            found = frames(job.post("/batch", ids=ids))
        except BROKEN as error:
            self.failed("/batch", error, began)
            return 0
        if [frame.id for frame in found] != list(ids):
            self.record.wrong("/batch: other samples than were asked for")
        for sample, status, body in found:
            what = f"/batch {job.keys[sample]}"
            if status >= 500:
                self.failed(f"{what}: {body!r}", status, began)
            elif status == 200 and body == samples[sample]:
                right += 1
                self.record.count("bytes checked", len(body))
            else:
                self.record.wrong(f"{self.bucket.name}: {what}: {status}, {len(body)} bytes")
        self.record.count("samples", right)
        job.report(ids, [sample % 100 * self.rng.random() for sample in ids])
        return right

    def failed(self, what: str, how: int | Exception, began: float) -> None:
        self.record.failed(f"{self.bucket.name}: {what}", how, began, self.bucket.has_faults)
