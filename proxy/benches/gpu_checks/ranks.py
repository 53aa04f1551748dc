"""The loader under DDP: every sample once, equal models, and an exact resume from a checkpoint."""

import multiprocessing
import os
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import awning

from .bench import Bench, require

SAMPLES = 1001
BATCH = 16
SAVED_AFTER = 3


def check(bench: Bench) -> None:
    data = bench.numbers("ranks", SAMPLES)
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    gpus = torch.cuda.device_count() if bench.on_gpu else 0
    if gpus:
        launch(bench, data, "nccl", gpus)
    if gpus == 1:
        print("NCCL takes one rank for each GPU, so nothing passed between its ranks.")
    if gpus < 2:
        launch(bench, data, "gloo", 2)


def launch(bench: Bench, data: awning.Dataset, backend: str, world: int) -> None:
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(bench, data, backend, rank, world))
        for rank in range(world)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    require(all(rank.exitcode == 0 for rank in ranks), f"every rank of {backend} passed")
    print(f"{backend}, a world of {world} on {bench.device}: the epoch and the resume are exact")


def run_rank(bench: Bench, data: awning.Dataset, backend: str, rank: int, world: int) -> None:
    device = bench.device
    if bench.on_gpu:
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    meeting = (bench.folder / f"{backend}.meeting").as_uri()
    dist.init_process_group(backend, init_method=meeting, rank=rank, world_size=world)
    checkpoint = bench.folder / f"{backend}.checkpoint"
    train_and_resume(data, device, checkpoint)
    if world == 1:
        # A rank that is alone makes no collective call. One that claims company makes them all.
        half = awning.DataLoader(data, BATCH, sampling="uniform", rank=0, world=2)
        require(sum(map(len, half)) == (SAMPLES + 1) // 2, "a rank of two gets half of an epoch")
    dist.destroy_process_group()


def train_and_resume(data: awning.Dataset, device: torch.device, checkpoint: Path) -> None:
    pinned = device.type == "cuda"

    def new_loader() -> awning.DataLoader:
        return awning.DataLoader(data, BATCH, sampling="uniform", num_workers=2, pin_memory=pinned)

    model = DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader, batches = new_loader(), []
    for numbers in loader:
        require(numbers.is_pinned() == pinned, "pin_memory= gives pinned batches")
        inputs = numbers.to(device, non_blocking=True)[:, None] / SAMPLES
        optimizer.zero_grad()
        loader.report((model(inputs) - inputs).square()[:, 0]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        batches.append(numbers.tolist())
        if len(batches) == SAVED_AFTER and dist.get_rank() == 0:
            torch.save(loader.state_dict(), checkpoint)

    drawn = sorted(chain(*gathered(list(chain(*batches)))))
    require(drawn == list(range(SAMPLES)), "the ranks drew every sample once")
    weights = gathered([it.item() for it in model.parameters()])
    require(all(it == weights[0] for it in weights), "the ranks' models are equal")

    resumed = new_loader()
    resumed.load_state_dict(torch.load(checkpoint, map_location=device))
    rest = [numbers.tolist() for numbers in resumed]
    require(rest == batches[SAVED_AFTER:], "a resumed loader gives the batches that were left")


def gathered(own: object) -> list[Any]:
    everyone: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, own)
    return everyone
