"""What the parts of one run of the benchmark share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Client, run_awning
from harness.cloud import INSTANT, Body, Limits, Origin, Stored, cloud_origin, files_under

from .corpus import BUCKET, Corpus

INDEX_SUFFIX = ".awning-index"


@dataclass(frozen=True)
class Setting:
    scratch: Path
    size: int
    """Of each dataset, in bytes."""
    shards: int
    limits: Limits
    formats: list[str]

    def corpus(self, kind: str) -> Corpus:
        root = self.scratch / "origin"
        root.mkdir(exist_ok=True)
        corpus = Corpus.of_size(root, kind, self.shards, self.size)
        corpus.write()
        return corpus

    @contextmanager
    def origin(self, corpus: Corpus, indexed: bool = True) -> Iterator[Origin]:
        """Serves every file that has been written, and an index beside each tar shard."""
        objects = files_under(corpus.root)
        if indexed and corpus.kind.endswith("tar"):
            objects |= indexes({key: objects[key] for key in corpus.keys}, corpus.url)
        with cloud_origin(objects, self.limits) as origin:
            yield origin


def indexes(shards: Mapping[str, Body], url: str) -> dict[str, Body]:
    """What `awning index` writes for these shards. It reads them from an origin with no limits."""
    with cloud_origin(shards, INSTANT) as origin:
        run = run_awning("index", url, "--endpoint", origin.url, timeout=3600)
        if run.returncode:
            raise SystemExit(run.stderr)
        keys = [key + INDEX_SUFFIX for key in shards]
        return {key: Stored.of(Client(origin.url).get(BUCKET, key).ok().body) for key in keys}
