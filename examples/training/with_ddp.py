# mypy: allow-untyped-calls
"""DDP under torchrun, with checkpoints that resume in mid-epoch on any number of ranks."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import parser, perceptron, transform
from torch.nn.parallel import DistributedDataParallel

import awning


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--checkpoint", type=Path, help="written often; resumed if it exists")
    args = options.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    # No DistributedSampler and no set_epoch: the loader takes its rank from the process group.
    data = awning.ImageFolder(f"{args.url}/train", transform)
    loader = awning.DataLoader(
        data, batch_size=64, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    model = DistributedDataParallel(perceptron(len(data.classes)).to(device))
    optimizer = torch.optim.Adam(model.parameters())

    if args.checkpoint and args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])

    for _ in range(loader.epoch, args.epochs):
        for step, (x, y) in enumerate(loader):
            losses = F.cross_entropy(model(x.to(device)), y.to(device), reduction="none")
            optimizer.zero_grad()
            loader.report(losses).backward()
            optimizer.step()
            if args.checkpoint and dist.get_rank() == 0 and step % 100 == 0:
                state = {
                    "model": model.state_dict(),
                    "optimizer": optimizer.state_dict(),
                    "loader": loader.state_dict(),
                }
                torch.save(state, f"{args.checkpoint}.new")
                os.replace(f"{args.checkpoint}.new", args.checkpoint)

    held_out = awning.ImageFolder(f"{args.url}/val", transform, classes=data.classes)
    counts = torch.zeros(2, dtype=torch.long)
    with torch.no_grad():
        for x, y in awning.DataLoader(held_out, batch_size=512, sampling="uniform"):
            right = model.module(x.to(device)).argmax(1).cpu() == y
            counts += torch.tensor([right.sum(), len(right)])
    dist.all_reduce(counts := counts.to(device))
    if dist.get_rank() == 0:
        print(f"accuracy {counts[0] / counts[1]:.1%} on {counts[1]} images")


if __name__ == "__main__":
    main()
    dist.destroy_process_group()  # After the model is gone: gloo can hang if that frees the group.
