# mypy: allow-untyped-calls
"""Classification under torchrun, with a split and a sampler that balances the classes."""

from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import checksum, parser, perceptron, resume, save, transform
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, WeightedRandomSampler, random_split

import awning  # changed


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--checkpoint", type=Path, default=Path("split.pt"))
    args = options.parse_args()
    rank, world = dist.get_rank(), dist.get_world_size()

    data = awning.ImageFolder(f"{args.url}/train", transform)  # changed
    train, held_out = random_split(data, [0.9, 0.1], torch.Generator().manual_seed(0))  # type: ignore[arg-type, var-annotated]
    labels = torch.tensor([data.targets[at] for at in train.indices])
    rarity = (1 / labels.bincount()[labels]).tolist()
    generator = torch.Generator().manual_seed(rank)
    sampler = WeightedRandomSampler(rarity, len(train) // world, generator=generator)
    loader = awning.DataLoader(train, 32, sampler=sampler, num_workers=args.workers)  # changed
    model = DistributedDataParallel(perceptron(len(data.classes)))
    optimizer = torch.optim.Adam(model.parameters())
    stateful = {"model": model, "optimizer": optimizer, "loader": loader}  # changed
    resume(stateful, args.checkpoint)

    for _ in range(loader.epoch, args.epochs):  # changed
        for step, (x, y) in enumerate(loader):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            if step % 100 == 5:
                save(stateful, args.checkpoint)

    if rank == 0:
        with torch.no_grad():
            batches = DataLoader(held_out, 512)
            correct = sum(int((model.module(x).argmax(1) == y).sum()) for x, y in batches)
        print(f"accuracy {correct / len(held_out):.1%} on {len(held_out)} images")
        print(f"weights {checksum(model)}")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
