"""A user's training script, written for the released package. It must keep to that interface.

`release_trainer.py start FOLDER` trains into the third epoch, saves a checkpoint and finishes the
epoch. `release_trainer.py resume FOLDER` finishes it from the checkpoint, and trains one more.
Both print what they were given as JSON.
"""

import json
import sys
from pathlib import Path

import torch
from samples import body_of

import awning

BATCH = 20
SAVED_AFTER = 3
SETTINGS = {"sampling": "carousel", "params": {"fetch": 0.6}, "seed": 5, "epochs": 4}


def object_number(key, body):
    assert body == body_of(key, len(body))
    return int(key.rpartition("/")[2])


def tar_number(key, members):
    return object_number(key.partition("#")[2], members["bin"])


class WithLoader:
    def __init__(self, dataset, job, workers):
        self.order = awning.DataLoader(dataset, BATCH, job=job, num_workers=workers, **SETTINGS)

    def steps(self):
        """Each step's sample numbers, and the losses and mean that its report gave."""
        for numbers in self.order:
            losses = (numbers / 1000).requires_grad_()
            yield numbers, losses, self.order.report(losses)


class WithSampler:
    def __init__(self, dataset, job):
        self.order = awning.Sampler("s3://data/train", job=job, **SETTINGS)
        self.loader = torch.utils.data.DataLoader(dataset, BATCH, sampler=self.order)

    def steps(self):
        for numbers in self.loader:
            losses = (numbers / 1000).requires_grad_()
            yield numbers, losses, self.order.report(numbers, losses)


def train_epoch(run, checkpoint=None):
    """Returns each draw's sample number and weight."""
    draws = []
    for step, (numbers, losses, mean) in enumerate(run.steps(), 1):
        mean.backward()
        draws += zip(numbers.tolist(), (losses.grad * len(numbers)).tolist(), strict=True)
        if checkpoint and step == SAVED_AFTER:
            torch.save(run.order.state_dict(), checkpoint)
    return draws


def start(run, checkpoint):
    epochs = [train_epoch(run), train_epoch(run), train_epoch(run, checkpoint)]
    return {"epochs": epochs, "left": epochs[2][SAVED_AFTER * BATCH :]}


def resume(run, checkpoint):
    run.order.load_state_dict(torch.load(checkpoint, weights_only=True))
    return {"epoch": run.order.epoch, "left": train_epoch(run), "next": train_epoch(run)}


def main(action, folder):
    objects = awning.Dataset("s3://data/train", object_number)
    runs = {
        "objects": WithLoader(objects, "objects", workers=1),
        "tar": WithLoader(awning.TarDataset("s3://data/shards", tar_number), "tar", workers=0),
        "sampler": WithSampler(objects, "sampler"),
    }
    results = {name: action(run, folder / f"{name}.pt") for name, run in runs.items()}
    print(json.dumps({"package": awning.__file__, **results}))


if __name__ == "__main__":
    main({"start": start, "resume": resume}[sys.argv[1]], Path(sys.argv[2]))
