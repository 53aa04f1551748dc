"""A CNN of three strided layers, trained with crops and flips on whatever batches it is given."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

from .cifar import Split

CLASSES = 100
SIDE = 32
MARGIN = 4


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * (SIDE // 8) ** 2, CLASSES))


def schedule(model: nn.Module, steps: int) -> LRScheduler:
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=5e-4)
    return OneCycleLR(optimizer, 0.1, steps, cycle_momentum=False)


def normalized(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels.permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def augmented(pixels: torch.Tensor) -> torch.Tensor:
    """Shifts each image by up to the margin, and mirrors half of them."""
    count, device = len(pixels), pixels.device
    padded = F.pad(pixels, (0, 0, MARGIN, MARGIN, MARGIN, MARGIN))
    shifts = torch.randint(2 * MARGIN + 1, (2, count, 1), device=device)
    rows, columns = shifts + torch.arange(SIDE, device=device)
    mirrored = torch.rand(count, 1, device=device) < 0.5
    columns = torch.where(mirrored, columns.flip(1), columns)
    images = torch.arange(count, device=device)
    return padded[images[:, None, None], rows[:, :, None], columns[:, None, :]]


def train(batches: Sequence[torch.Tensor], train: Split, test: Split, seed: int) -> float:
    """Each batch holds places in `train`. Returns the accuracy on `test`, in percent."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    model = network().to(device)
    rates = schedule(model, len(batches))
    pixels = torch.tensor(train.pixels, device=device)
    labels = torch.tensor(train.labels, device=device)
    for batch in batches:
        places = batch.to(device)
        loss = F.cross_entropy(model(normalized(augmented(pixels[places]))), labels[places])
        rates.optimizer.zero_grad()
        torch.autograd.backward(loss)
        rates.optimizer.step()
        rates.step()
    model.eval()
    with torch.no_grad():
        parts = torch.split(torch.tensor(test.pixels, device=device), 1000)
        answers = torch.cat([model(normalized(part)).argmax(1) for part in parts]).cpu()
    return 100 * float((answers == torch.tensor(test.labels)).double().mean())
