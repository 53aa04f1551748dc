# mypy: allow-untyped-calls
"""A script that starts its own proxy: `python with_start.py ORIGIN`."""

import sys

from torch import nn, optim
from torchvision.transforms import ToTensor

import awning

awning.start(sys.argv[1], memory="256MiB")
data = awning.ImageFolder("s3://fashion-mnist/train", ToTensor())
loader = awning.DataLoader(data, batch_size=64)
model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, len(data.classes)))
optimizer = optim.Adam(model.parameters())
for x, y in loader:
    optimizer.zero_grad()
    (loss := loader.report(nn.functional.cross_entropy(model(x), y, reduction="none"))).backward()
    optimizer.step()
print(f"loss {loss:.2f}", loader.stats)
