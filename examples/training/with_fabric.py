"""Lightning's Fabric, on one device or several, with checkpoints that resume in mid-epoch."""

from pathlib import Path
from typing import Any

import lightning as L
import torch
import torch.nn.functional as F
from common import parser, perceptron, transform

import awning


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--devices", type=int, default=1)
    options.add_argument("--checkpoint", type=Path, default=Path("fabric.ckpt"))
    args = options.parse_args()
    fabric = L.Fabric(devices=args.devices)
    fabric.launch()

    data = awning.ImageFolder(f"{args.url}/train", transform)
    loader = awning.DataLoader(
        data, batch_size=64, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    batches: Any = fabric.setup_dataloaders(loader)
    network = perceptron(len(data.classes))
    model, optimizer = fabric.setup(network, torch.optim.Adam(network.parameters()))
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    if args.checkpoint.exists():
        fabric.load(args.checkpoint, state)

    for _ in range(loader.epoch, args.epochs):
        for step, (x, y) in enumerate(batches):
            optimizer.zero_grad()
            fabric.backward(loader.report(F.cross_entropy(model(x), y, reduction="none")))
            optimizer.step()
            if step % 100 == 5:
                fabric.save(args.checkpoint, state)

    held_out = awning.ImageFolder(f"{args.url}/val", transform, classes=data.classes)
    counts = torch.zeros(2, device=fabric.device)
    with torch.no_grad():
        for x, y in fabric.setup_dataloaders(awning.DataLoader(held_out, 512, sampling="uniform")):
            counts[0] += (model(x).argmax(1) == y).sum()
            counts[1] += len(y)
    correct, count = fabric.strategy.all_reduce(counts, reduce_op="sum")
    fabric.print(f"accuracy {correct / count:.1%} on {count:.0f} images")


if __name__ == "__main__":
    main()
