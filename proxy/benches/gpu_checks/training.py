"""How long ResNet-50 waits for its images, through the proxy and from local files."""

import os
import time
from collections.abc import Callable, Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
import torchvision
from PIL import Image
from torchvision import transforms

import awning
from harness.disk import warm

from .bench import Bench, require

BUCKET = "images"
CLASSES = 10
DISTINCT = 100

Reduce = Callable[[torch.Tensor], torch.Tensor]


def check(bench: Bench) -> None:
    batch, steps, side = (2, 5, 32) if bench.small else (256, 80, 224)
    workers = max(1, min(16, len(os.sched_getaffinity(0)) - 2))
    folder = bench.folder / "origin" / BUCKET
    size = write_files(folder, batch * steps, write_jpeg)
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(side),
            transforms.RandomHorizontalFlip(),
            transforms.PILToTensor(),
        ]
    )
    options: dict[str, Any] = {"num_workers": workers, "pin_memory": bench.on_gpu}
    local = torchvision.datasets.ImageFolder(folder, transform)
    files = torch.utils.data.DataLoader(local, batch, shuffle=True, **options)
    data = awning.ImageFolder(f"s3://{BUCKET}", transform, client=bench.client())
    loader = awning.DataLoader(data, batch, sampling="uniform", **options)

    trainer = Trainer(bench)
    images = torch.randint(256, (batch, 3, side, side), dtype=torch.uint8, device=bench.device)
    ready = images, torch.randint(CLASSES, (batch,), device=bench.device)
    trainer.epoch(repeat(ready, 5), torch.mean)
    print(f"{steps} steps of {batch} JPEGs of {size / 1024:.0f} KiB, with {workers} workers.\n")
    print("| Data | Images/s | Waiting, ms a step | Share of the time | First batch, s |")
    print("| --- |" + " ---: |" * 4)
    print(f"| Already on the device | {trainer.epoch(repeat(ready, steps // 2), torch.mean)} |")
    for name, fetches in ("Awning, cold", len(data)), ("Awning, cached", 0):
        before = bench.proxy.fetches()
        print(f"| {name} | {trainer.epoch(loader, loader.report)} |")
        fetched = bench.proxy.fetches() - before
        require(fetched == fetches, f"the epoch fetched {fetches} images; it fetched {fetched}")
    print(f"| PyTorch's loader, from the page cache | {trainer.epoch(files, torch.mean)} |")
    loader = awning.DataLoader(pixels(bench, len(data), side), batch, sampling="uniform", **options)
    print(f"| Awning, cached, decoded beforehand | {trainer.epoch(loader, loader.report)} |")


def pixels(bench: Bench, count: int, side: int) -> awning.Dataset:
    """Samples that need no decoding, so that the wait is for their bytes alone."""

    def decode(key: str, body: bytes) -> tuple[torch.Tensor, int]:
        image = torch.frombuffer(bytearray(body), dtype=torch.uint8).view(3, side, side)
        return image, int(key[0])

    folder = bench.folder / "origin/pixels"
    write_files(folder, count, lambda path: path.write_bytes(os.urandom(3 * side * side)))
    warm(bench.proxy, folder.name)
    return awning.Dataset(f"s3://{folder.name}", decode, client=bench.client())


def write_jpeg(path: Path) -> None:
    """Blurred noise, of about ImageNet's size in pixels and in bytes."""
    noise = Image.frombytes("RGB", (200, 150), os.urandom(200 * 150 * 3))
    noise.resize((500, 375)).save(path, quality=90)


def write_files(folder: Path, count: int, write: Callable[[Path], object]) -> float:
    """Most are links to the first few. Returns their mean size."""
    paths = [folder / f"{number % CLASSES}/{number:06}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < DISTINCT:
            write(path)
        else:
            path.hardlink_to(paths[number % DISTINCT])
    return sum(path.stat().st_size for path in paths) / count


class Trainer:
    def __init__(self, bench: Bench) -> None:
        torch.backends.cudnn.benchmark = True
        self.bench = bench
        model = torchvision.models.resnet50(num_classes=CLASSES)
        self.model = model.to(bench.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.001, momentum=0.9)

    def epoch(self, batches: Iterable[Any], reduce: Reduce) -> str:
        """Each step runs to its end, so the device is idle whenever the next batch is awaited."""
        waits, ends, counts = [], [time.perf_counter()], []
        for images, labels in batches:
            waits.append(time.perf_counter() - ends[-1])
            self.step(images, labels, reduce)
            self.bench.synchronize()
            ends.append(time.perf_counter())
            counts.append(len(labels))
        seconds, waited = ends[-1] - ends[1], sum(waits[1:])
        cells = [f"{sum(counts[1:]) / seconds:,.0f}", f"{1e3 * waited / len(waits[1:]):.2f}"]
        return " | ".join([*cells, f"{waited / seconds:.1%}", f"{waits[0]:.2f}"])

    def step(self, images: torch.Tensor, labels: torch.Tensor, reduce: Reduce) -> None:
        device = self.bench.device
        images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        images = images.contiguous(memory_format=torch.channels_last) / 255
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bench.on_gpu):
            losses = torch.nn.functional.cross_entropy(self.model(images), labels, reduction="none")
        self.optimizer.zero_grad()
        reduce(losses).backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
