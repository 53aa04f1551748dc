# mypy: allow-untyped-calls
"""A dataset that reads with plain boto3. Awning is its endpoint, and its sampler."""

import io
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import boto3
import torch
import torch.nn.functional as F
from common import parser, perceptron, transform
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import awning


@cache
def s3(process: int) -> Any:
    """One client for each process: a forked worker must not use its parent's connections."""
    return boto3.client("s3", endpoint_url=awning.Client().endpoint)


class Images(Dataset[tuple[torch.Tensor, int, int]]):
    def __init__(self, bucket: str, keys: Sequence[str]) -> None:
        self.bucket, self.keys = bucket, keys
        self.classes = sorted({key.split("/")[-2] for key in keys})

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        key = self.keys[index]
        body = s3(os.getpid()).get_object(Bucket=self.bucket, Key=key)["Body"].read()
        label = self.classes.index(key.split("/")[-2])
        return transform(Image.open(io.BytesIO(body))), label, index


def main() -> None:
    args = parser(__doc__).parse_args()
    sampler = awning.Sampler(f"{args.url}/train", sampling="carousel", epochs=args.epochs)
    data = Images(args.url.split("/")[2], sampler.keys)
    loader = DataLoader(data, batch_size=128, sampler=sampler, num_workers=args.workers)
    model = perceptron(len(data.classes))
    optimizer = torch.optim.Adam(model.parameters())

    for _ in range(args.epochs):
        for x, y, index in loader:
            loss = sampler.report(index, F.cross_entropy(model(x), y, reduction="none"))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    validation = awning.Sampler(f"{args.url}/val", sampling="uniform")
    held_out = Images(data.bucket, validation.keys)
    with torch.no_grad():
        batches = DataLoader(held_out, 512, sampler=validation, num_workers=args.workers)
        correct = sum(int((model(x).argmax(1) == y).sum()) for x, y, _ in batches)
    print(f"accuracy {correct / len(held_out):.1%} on {len(held_out)} images")


if __name__ == "__main__":
    main()
