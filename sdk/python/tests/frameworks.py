"""Run under torchrun on two ranks, this records what each framework gives each rank."""

import json
import sys
from itertools import islice
from pathlib import Path

import lightning as L
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.fabric.strategies import ModelParallelStrategy
from torch.utils.data import RandomSampler, Subset
from trainer import flat, loader_for, number_of, through_a_file, train

import awning


def with_fabric(url, strategy):
    fabric = L.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    fabric.launch()
    loader = fabric.setup_dataloaders(loader_for(url, sampling="uniform"))
    first = train(loader, steps=3)
    again = fabric.setup_dataloaders(loader_for(url, sampling="uniform"))
    again.load_state_dict(loader.state_dict())
    return first + train(again)


def with_accelerate(url, folder):
    def prepare():
        accelerator = Accelerator(cpu=True)
        return accelerator, accelerator.prepare(loader_for(url, sampling="uniform"))

    accelerator, loader = prepare()
    first = train(loader, steps=3)
    accelerator.save_state(folder / "state")
    accelerator.wait_for_everyone()
    accelerator, loader = prepare()
    accelerator.load_state(folder / "state")
    return first + [ids.tolist() for ids in accelerator.skip_first_batches(loader, 3)]


def with_samplers_of_unequal_length(url):
    order = range(5) if dist.get_rank() == 0 else range(100, 109)
    loader = loader_for(url, 2, sampler=order)
    first = train(loader, steps=1)
    states = [through_a_file(loader.state_dict())]
    dist.broadcast_object_list(states)
    again = loader_for(url, 2, sampler=[0])
    again.load_state_dict(states[0])
    return first + train(again)


def with_splits_that_differ(url):
    part = Subset(awning.Dataset(url, number_of), [dist.get_rank(), 9])
    try:
        return len(train(awning.DataLoader(part)))
    except awning.AwningError as error:
        return str(error)


def with_seeds_that_differ(url):
    data = awning.Dataset(url, number_of)
    try:
        return len(train(awning.DataLoader(data + data, seed=dist.get_rank()), steps=1))
    except ValueError as error:
        return str(error)


def with_endless_samplers(url):
    def make():
        generator = torch.Generator().manual_seed(dist.get_rank())
        return RandomSampler(range(1001), True, 10**12, generator)

    awning._drawing._STRETCH = 200
    loader = loader_for(url, sampler=make())
    first = train(loader, steps=3)
    states = [through_a_file(loader.state_dict())]
    dist.broadcast_object_list(states)
    again = loader_for(url, sampler=make())
    again.load_state_dict(states[0])
    return {"given": flat(first + train(again, steps=5)), "drawn": list(islice(make(), 400))}


if __name__ == "__main__":
    url, folder = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    tensor_parallel = ModelParallelStrategy(lambda model, _: model, 1, 2)
    record = {
        "fabric": with_fabric(url, "ddp"),
        "tensor parallel": with_fabric(url, tensor_parallel),
        "accelerate": with_accelerate(url, folder),
        "samplers": with_samplers_of_unequal_length(url),
        "splits": with_splits_that_differ(url),
        "seeds": with_seeds_that_differ(url),
        "endless": with_endless_samplers(url),
    }
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(record))
    dist.barrier()
