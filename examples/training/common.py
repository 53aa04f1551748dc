"""What the examples share and Awning has no part in: the model, transform and arguments."""

import argparse

import torch
from torch import nn
from torchvision.transforms import v2

transform = v2.Compose(
    [v2.Grayscale(), v2.Resize((28, 28)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
)


def perceptron(classes: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, classes))


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("url", help="s3://BUCKET, which holds train/CLASS/... and val/CLASS/...")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    return parser
