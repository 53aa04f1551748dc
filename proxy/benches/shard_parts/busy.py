"""How busy each reader keeps an accelerator through one epoch, from an empty cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from comparison.rounds import turns

from harness import Proxy
from harness.cloud import Origin
from harness.usage import cpu_seconds

from . import tables
from .corpus import Corpus
from .processes import in_a_new_process
from .reading import Reading
from .setting import Setting
from .trainer import Epoch, train

# For each format, the peers that read it, with the number of workers that served each best.
PEERS = {
    "tar": {"webdataset": 4, "datasets": 4, "LitData": 2},
    "parquet": {"datasets": 8, "LitData": 2},
    "tokens": {"LitData": 2},
}
AWNING_WORKERS = 2
FIGURES = [
    "Busy",
    "Busy from launch",
    "First batch, s",
    "Bytes fetched",
    "Requests",
    "Shards in a batch",
    "Loader CPU, s",
    "Proxy CPU, s",
]


@dataclass(frozen=True)
class Contestant:
    reader: str
    percent: float
    """Its cache or its shuffle buffers, as a share of the data."""
    workers: int
    first_launch: bool = False

    @property
    def title(self) -> str:
        return f"{self.reader}, first launch" if self.first_launch else self.reader


@dataclass(frozen=True)
class Contest:
    step: float
    caches: Sequence[float]
    peers: Sequence[str]
    buffers: Sequence[float]
    rounds: int
    workers: int | None
    """For every reader, in place of its own best."""

    def contestants(self, kind: str) -> list[Contestant]:
        workers = self.workers or AWNING_WORKERS
        found = [Contestant("Awning", percent, workers) for percent in self.caches]
        if kind == "tar" and self.caches:
            found.append(Contestant("Awning", median(self.caches), workers, first_launch=True))
        for peer, best in PEERS[kind].items():
            if peer in self.peers:
                sizes = [100] if peer == "LitData" else self.buffers
                found += [Contestant(peer, percent, self.workers or best) for percent in sizes]
        return found


def run(setting: Setting, contest: Contest) -> None:
    for kind in setting.formats:
        corpus = setting.corpus(kind)
        if "LitData" in contest.peers:
            in_a_new_process(prepare_litdata, corpus)
        contestants = contest.contestants(kind)
        results: dict[Contestant, list[tuple[Epoch, float]]] = {each: [] for each in contestants}
        with (
            setting.origin(corpus, indexed=bool(contest.caches)) as indexed,
            setting.origin(corpus, indexed=False) as bare,
        ):
            for contestant in turns(contestants, contest.rounds):
                origin = bare if contestant.first_launch else indexed
                results[contestant].append(measure(contestant, corpus, origin, contest.step))
        pace = corpus.size() / corpus.samples * corpus.batch / contest.step
        title = f"One epoch of {kind}: {corpus.samples:,} samples, at {pace / 1e6:.0f} MB/s"
        tables.begin(title, ["Reader", "Cache or buffer"], FIGURES)
        for contestant, rounds in results.items():
            show(contestant, rounds, corpus.size())


def prepare_litdata(corpus: Corpus) -> None:
    from . import with_litdata

    with_litdata.prepare(corpus)


def measure(who: Contestant, corpus: Corpus, origin: Origin, step: float) -> tuple[Epoch, float]:
    """An epoch, and the CPU seconds that the proxy spent on it."""
    cache = round(corpus.size() * who.percent / 100)
    reading = partial(Reading, who.reader, corpus, cache=cache, workers=who.workers)
    if who.reader != "Awning":
        return in_a_new_process(train, reading(origin.url), origin, step), 0
    with Proxy(origin, memory=cache) as proxy:
        before = cpu_seconds(proxy.process.pid)
        epoch = in_a_new_process(train, reading(proxy.url), origin, step)
        return epoch, cpu_seconds(proxy.process.pid) - before


def show(who: Contestant, rounds: list[tuple[Epoch, float]], size: int) -> None:
    """Prints the round whose busy share is the median, with that share's range."""
    ranked = sorted(rounds, key=lambda result: result[0].busy)
    epoch, proxy_cpu = ranked[(len(ranked) - 1) // 2]
    busy = f"{epoch.busy:.1%}"
    if len(ranked) > 1:
        busy += f" ({100 * ranked[0][0].busy:.1f} to {100 * ranked[-1][0].busy:.1f})"
    tables.row(
        who.title,
        f"{who.percent:g}%",
        busy,
        f"{epoch.busy_from_launch:.1%}",
        f"{epoch.first_batch:.2f}",
        f"{epoch.origin.bytes / size:.2f}",
        f"{epoch.origin.requests:,}",
        f"{epoch.mixed:.1f}",
        f"{epoch.loader_cpu:.1f}",
        f"{proxy_cpu:.1f}" if who.reader == "Awning" else "",
    )
