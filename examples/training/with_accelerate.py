"""Accelerate, with gradient accumulation and checkpoints that resume in mid-epoch."""

from pathlib import Path

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from common import parser, perceptron, transform

import awning


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--checkpoint", type=Path, default=Path("accelerate-state"))
    args = options.parse_args()
    accelerator = Accelerator(cpu=not torch.cuda.is_available(), gradient_accumulation_steps=2)

    data = awning.ImageFolder(f"{args.url}/train", transform)
    loader = awning.DataLoader(
        data, batch_size=32, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    model = perceptron(len(data.classes))
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if args.checkpoint.exists():
        accelerator.load_state(args.checkpoint)  # The loader needs no skip_first_batches.

    for _ in range(loader.epoch, args.epochs):
        for step, (x, y) in enumerate(loader):
            with accelerator.accumulate(model):
                accelerator.backward(loader.report(F.cross_entropy(model(x), y, reduction="none")))
                optimizer.step()
                optimizer.zero_grad()
            if step % 100 == 5:
                accelerator.save_state(args.checkpoint)

    held_out = awning.ImageFolder(f"{args.url}/val", transform, classes=data.classes)
    right: list[bool] = []
    with torch.no_grad():
        for x, y in accelerator.prepare(awning.DataLoader(held_out, 512, sampling="uniform")):
            right += accelerator.gather_for_metrics((model(x).argmax(1) == y).tolist())
    accelerator.print(f"accuracy {sum(right) / len(right):.1%} on {len(right)} images")
    accelerator.wait_for_everyone()


if __name__ == "__main__":
    main()
