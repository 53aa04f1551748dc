"""A trainer that has the proxy write its samples into shared memory, through the Python SDK."""

import itertools

from samples import chunks, unique

import awning
from harness import KIB
from soak_parts.datasets import FORMATS
from soak_parts.origins import Bucket
from soak_parts.record import Record
from soak_parts.trainers import EPOCHS_PER_JOB, MINIBATCH

# More than the largest sample takes, with its padding.
ROOM_PER_SAMPLE = 64 * KIB


def train_in_shared_memory(
    client: awning.Client, buckets: list[Bucket], record: Record, pause: float
) -> None:
    """The SDK tries again after a fault of the origin, so any error that it raises is a failure."""
    for format, bucket in itertools.cycle(itertools.product(FORMATS, buckets)):
        data = bucket.datasets[format]
        fields = dict(data.fields)
        url = f"s3://{bucket.name}/{fields.pop('prefix')}"
        job = client.job(unique("shared"), url, sampling="stream", **fields)
        reader = awning.DirectReader(job)
        # Each job has a new buffer, so a proxy that kept the old ones would grow.
        buffer = awning.host_buffer(MINIBATCH * ROOM_PER_SAMPLE, shared=True)
        for epoch in range(EPOCHS_PER_JOB):
            for ids in chunks(list(job.plan(epoch).ids), MINIBATCH):
                if record.over.wait(pause):
                    return
                batch = reader.read_into(ids, buffer)
                for sample, body, path in zip(ids, batch, batch.paths, strict=True):
                    if bytes(body) == data.samples[sample]:
                        record.count(f"samples of path {path}")
                        record.count("bytes checked", len(body))
                    else:
                        record.wrong(f"{url}: sample {sample} by the path {path}")
