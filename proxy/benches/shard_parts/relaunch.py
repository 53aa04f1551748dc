"""What a launch on tar shards reads before its first batch, the first time and afterwards."""

import time

import awning
from harness import MIB, Proxy
from harness.cloud import Counts, Origin, Stored, cloud_origin

from . import tables
from .corpus import BUCKET
from .processes import in_a_new_process
from .reading import collate
from .setting import Setting, indexes

URL = f"s3://{BUCKET}/tar"
BATCH = 32
FIGURES = ["First batch, s", "MiB read before it", "Share of the shards", "Requests"]


def run(setting: Setting, copies: int) -> None:
    """Each shard is served under `copies` keys, which makes a larger dataset with no more disk."""
    corpus = setting.corpus("tar")
    files = [Stored.file(corpus.root / key) for key in corpus.keys]
    shards = {f"tar/{number:05}.tar": file for number, file in enumerate(files * copies)}
    size = corpus.size() * copies
    tables.begin(
        f"Launches on {len(shards)} tar shards of {size / MIB:,.0f} MiB", ["Launch"], FIGURES
    )

    def launch(title: str, proxy: Proxy, origin: Origin, seed: int) -> None:
        seconds, counts = in_a_new_process(first_batch, proxy.url, origin, seed)
        read = f"{counts.bytes / MIB:,.1f}"
        share = f"{counts.bytes / size:.2%}"
        tables.row(title, f"{seconds:.2f}", read, share, f"{counts.requests:,}")

    state = setting.scratch / f"state-{copies}"
    with (
        cloud_origin(shards, setting.limits) as origin,
        Proxy(origin, memory=size // 10, state_dir=state) as proxy,
    ):
        launch("The first, which scans", proxy, origin, 0)
        wait_for_quiet(origin)
        launch("The second, on the same proxy", proxy, origin, 1)
        proxy.stop()
        proxy.restart()
        wait_for_quiet(origin)
        launch("After a restart with `--state-dir`", proxy, origin, 2)
    with (
        cloud_origin({**shards, **indexes(shards, URL)}, setting.limits) as origin,
        Proxy(origin, memory=size // 10) as proxy,
    ):
        launch("On a new proxy, after `awning index`", proxy, origin, 3)


def first_batch(endpoint: str, origin: Origin, seed: int) -> tuple[float, Counts]:
    make_loader = awning.DataLoader  # The first use imports it, which is not to be timed.
    before, began = origin.counts(), time.monotonic()
    dataset = awning.TarDataset(URL, client=awning.Client(endpoint))
    with make_loader(dataset, BATCH, sampling="stream", seed=seed, collate_fn=collate) as loader:
        next(iter(loader))
        return time.monotonic() - began, origin.counts() - before


def wait_for_quiet(origin: Origin) -> None:
    """So that one launch's prefetch does not count against the next."""
    earlier = None
    while (now := origin.counts()) != earlier:
        earlier = now
        time.sleep(0.25)
