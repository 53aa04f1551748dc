"""What the examples share and Awning has no part in: models, arguments and checkpoints."""

import argparse
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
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
    parser.add_argument("url", help="s3://BUCKET, laid out as by prepare.py")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    return parser


def save(stateful: Mapping[str, Any], path: Path) -> None:
    """Rank 0 writes the checkpoint, so that a kill leaves either the old one or the new."""
    if dist.get_rank() == 0:
        torch.save({name: it.state_dict() for name, it in stateful.items()}, f"{path}.new")
        os.replace(f"{path}.new", path)


def resume(stateful: Mapping[str, Any], path: Path) -> None:
    if path.exists():
        saved = torch.load(path)
        for name, it in stateful.items():
            it.load_state_dict(saved[name])


def checksum(model: nn.Module) -> str:
    """It is the same for two runs only if they end with the same weights."""
    values = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(values.numpy().tobytes()).hexdigest()[:12]
