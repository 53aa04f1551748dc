# mypy: allow-untyped-calls
"""A CNN from Parquet files whose images are `{bytes, path}`, as on the Hugging Face Hub."""

import io
from typing import Any

import torch
import torch.nn.functional as F
from common import parser, transform
from PIL import Image
from torch import nn

import awning


def decode(key: str, row: dict[str, Any]) -> tuple[torch.Tensor, int]:
    return transform(Image.open(io.BytesIO(row["image"]["bytes"]))), row["label"]


def convnet() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )


def main() -> None:
    args = parser(__doc__).parse_args()
    data = awning.ParquetDataset(f"{args.url}/parquet/train", decode, columns=["image", "label"])
    loader = awning.DataLoader(
        data, batch_size=64, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    model = convnet()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(args.epochs):
        for x, y in loader:
            loss = loader.report(F.cross_entropy(model(x), y, reduction="none"))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {loader.stats['origin_bytes']:,} bytes from the origin")

    held_out = awning.ParquetDataset(f"{args.url}/parquet/val", decode)
    validation = awning.DataLoader(held_out, batch_size=512, sampling="stream")
    with torch.no_grad():
        correct = sum(int((model(x).argmax(1) == y).sum()) for x, y in validation)
    print(f"accuracy {correct / len(held_out):.1%} on {len(held_out)} images")


if __name__ == "__main__":
    main()
