"""How busy `auto` and `stream` keep a trainer, and how much of the link they use."""

from dataclasses import replace
from typing import Any

import awning
from harness import KIB, Proxy
from harness.cloud import CLOUD, Body, MadeUp, cloud_origin

from .accelerator import Accelerator

SAMPLES, SIZE, PACE, BATCH, EPOCHS = 20_000, 16 * KIB, 1000, 50, 5
SHARDS = 20
URL = "s3://data/"


def objects(layout: str) -> dict[str, bytes | Body]:
    if layout == "objects":
        return {f"{at:05}": MadeUp(f"{at:05}", SIZE) for at in range(SAMPLES)}
    return {f"{at:02}.bin": MadeUp(f"{at:02}", SAMPLES * SIZE // SHARDS) for at in range(SHARDS)}


def row(layout: str, link: float, sampling: str, workers: int, epochs: int) -> str:
    limits = replace(CLOUD, link=link * PACE * SIZE)
    with (
        cloud_origin(objects(layout), limits) as origin,
        Proxy(origin, memory=SAMPLES * SIZE // 10) as proxy,
        awning.Client(proxy.url) as client,
    ):
        dataset: awning.Dataset
        if layout == "objects":
            dataset = awning.Dataset(URL, client=client)
        else:
            dataset = awning.TokenDataset(URL, SIZE // 2, dtype="uint16", client=client)
        options: dict[str, Any] = {"sampling": sampling, "num_workers": workers, "collate_fn": len}
        with awning.DataLoader(dataset, BATCH, **options) as loader:
            before, trainer, distinct = origin.counts(), Accelerator(PACE), 0
            busy = []
            for _ in range(epochs):
                drawn = set()
                for batch in loader.batches():
                    drawn.update(batch.ids.tolist())
                    trainer.step(BATCH)
                distinct += len(drawn)
                busy.append(trainer.busy)
            used = (origin.counts() - before).bytes / limits.link / trainer.seconds
    repeats = 1 - distinct / (epochs * SAMPLES)
    cells = [
        layout,
        f"{link:g}",
        f"`{sampling}`",
        *(f"{it:.0%}" for it in (busy[-1], busy[0], used)),
    ]
    return f"| {' | '.join(cells)} | {repeats:.0%} |"


def report(layouts: list[str], links: list[float], samplers: list[str], workers: int) -> None:
    print("| Samples | Link | Sampler | Trainer busy | In the first epoch | Link used | Repeats |")
    print("| --- | ---: | --- | ---: | ---: | ---: | ---: |")
    for layout in layouts:
        for link in links:
            for sampling in samplers:
                adapts = sampling == "auto" and link < 1
                print(row(layout, link, sampling, workers, EPOCHS if adapts else 2))
