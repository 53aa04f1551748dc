"""Pieces of a training run. Run under torchrun, it records what each rank is given."""

import io
import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from samples import body_of

import awning


def number_of(key, body):
    """Decodes a sample to its id, having checked that the bytes are this key's."""
    assert body == body_of(key, len(body))
    return int(key.rpartition("/")[2])


def loader_for(url, batch_size=50, client=None, **options):
    return awning.DataLoader(awning.Dataset(url, number_of, client=client), batch_size, **options)


def train(loader, steps=None):
    """One pass, or its first steps, in which higher ids are harder. Returns the batches."""
    batches = []
    for ids in loader:
        loader.report(ids / 1000)
        batches.append(ids.tolist())
        if len(batches) == steps:
            break
    return batches


def through_a_file(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


def flat(batches):
    return [sample for batch in batches for sample in batch]


def in_plan_order(ranks):
    """The draws of ranks in step, given each rank's batches."""
    draws = [None] * sum(len(flat(batches)) for batches in ranks)
    for rank, batches in enumerate(ranks):
        draws[rank :: len(ranks)] = flat(batches)
    return draws


def main(url, folder, epochs, kill_at):
    dist.init_process_group("gloo")
    rank, checkpoint = dist.get_rank(), folder / "checkpoint.pt"
    loader = loader_for(url, sampling="carousel", params={"fetch": 0.5}, num_workers=rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    if checkpoint.exists():
        loader.load_state_dict(torch.load(checkpoint, weights_only=True))
    with open(folder / f"world-{dist.get_world_size()}-rank-{rank}", "a", buffering=1) as record:
        for epoch in range(loader.epoch, epochs):
            for step, ids in enumerate(loader):
                loader.report(model(ids[:, None] / 1000)[:, 0] ** 2).backward()
                print(json.dumps([epoch, ids.tolist()]), file=record)
                if f"{epoch}:{step}" == kill_at:
                    if rank == 0:
                        torch.save(loader.state_dict(), checkpoint)
                    dist.barrier()
                    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    dist.destroy_process_group()
