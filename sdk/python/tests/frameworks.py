"""Run under torchrun on two ranks, this records what each framework gives each rank."""

import json
import sys
from pathlib import Path

import lightning as L
import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.fabric.strategies import ModelParallelStrategy
from torch.utils.data import Subset
from trainer import loader_for, number_of, through_a_file, train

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
    }
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(record))
    dist.barrier()
