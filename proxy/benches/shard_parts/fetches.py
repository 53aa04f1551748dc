"""What each sampler fetches, epoch by epoch, with a cache of a tenth of the data."""

import torch

from harness import KIB, MIB, Proxy
from harness.cloud import Counts, Origin

from . import tables, with_awning
from .processes import in_a_new_process
from .reading import Reading
from .setting import Setting

STREAM_EPOCHS = 3
FIGURES = ["Bytes fetched in each epoch", "Mean", "Mean request, KiB", "Share of a group's aim"]
TITLES = {"large-tar": "tar, samples of 1 to 8 MiB"}


def run(setting: Setting, carousel_epochs: int) -> None:
    tables.begin("Fetches with a cache of 10%", ["Format", "Sampler"], FIGURES)
    kinds = setting.formats + (["large-tar"] if "tar" in setting.formats else [])
    for kind in kinds:
        corpus = setting.corpus(kind)
        size = corpus.size()
        cache = size // 10
        with setting.origin(corpus) as origin:
            for sampling, epochs in (("stream", STREAM_EPOCHS), ("carousel", carousel_epochs)):
                with Proxy(origin, memory=cache) as proxy:
                    reading = Reading("Awning", corpus, proxy.url, cache, 2, sampling, epochs)
                    counts = in_a_new_process(read_epochs, reading, origin)
                fetched = sum(epoch.bytes for epoch in counts)
                request = fetched / sum(epoch.requests for epoch in counts)
                tables.row(
                    TITLES.get(kind, kind),
                    f"`{sampling}`",
                    ", ".join(f"{epoch.bytes / size:.3f}" for epoch in counts),
                    f"{fetched / size / epochs:.3f}",
                    f"{request / KIB:,.0f}",
                    f"{request / min(8 * MIB, cache / 256):.2f}",
                )


def read_epochs(reading: Reading, origin: Origin) -> list[Counts]:
    """Reads as fast as it can, and reports a loss that depends on the sample alone."""
    difficulty = torch.rand(reading.corpus.samples, generator=torch.Generator().manual_seed(0))
    counts = []
    before = origin.counts()
    loader = with_awning.loader(reading)
    for _ in range(reading.epochs):
        drawn = []
        for numbers in loader:
            loader.report(difficulty[numbers])
            drawn += numbers.tolist()
        if reading.sampling == "stream" and sorted(drawn) != list(range(len(difficulty))):
            raise RuntimeError(f"stream did not give each sample of {reading.corpus.kind} once")
        now = origin.counts()
        counts.append(now - before)
        before = now
    return counts
