# mypy: allow-untyped-calls
"""An ordinary PyTorch script. Four marked lines make it train through Awning."""

import torch
import torch.nn.functional as F
from common import parser, perceptron, transform

import awning  # changed


def main() -> None:
    args = parser(__doc__).parse_args()
    data = awning.ImageFolder(f"{args.url}/train", transform)  # changed
    loader = awning.DataLoader(  # changed
        data, batch_size=128, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    model = perceptron(len(data.classes))
    optimizer = torch.optim.Adam(model.parameters())

    for _ in range(args.epochs):
        for x, y in loader:
            loss = loader.report(F.cross_entropy(model(x), y, reduction="none"))  # changed
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    held_out = awning.ImageFolder(f"{args.url}/val", transform, classes=data.classes)
    validation = awning.DataLoader(held_out, batch_size=512, sampling="uniform")
    with torch.no_grad():
        correct = sum(int((model(x).argmax(1) == y).sum()) for x, y in validation)
    print(f"accuracy {correct / len(held_out):.1%} on {len(held_out)} images")


if __name__ == "__main__":
    main()
