"""LitData. It reads Parquet where it lies, and the other formats from a copy in its own."""

import contextlib
import io
import logging
import tempfile

import litdata
from litdata.streaming import Cache, downloader
from litdata.streaming.item_loader import ParquetLoader, TokensLoader
from torch.utils.data import DataLoader

from .corpus import BUCKET, TOKENS, Corpus
from .reading import Loader, Reading

logging.getLogger("litdata").setLevel(logging.ERROR)
# It has no public setting for an endpoint without TLS.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def prepare(corpus: Corpus) -> None:
    """Writes the copy, with a chunk for each shard, or for Parquet only an index."""
    folder = corpus.root / prefix(corpus)
    if corpus.kind == "parquet":
        with contextlib.redirect_stdout(io.StringIO()):
            litdata.index_parquet_dataset(str(folder))
        return
    folder.mkdir()
    if corpus.kind == "tokens":
        copy = Cache(str(folder), chunk_size=corpus.per_shard * TOKENS, item_loader=TokensLoader())
        for shard in range(corpus.shards):
            for number, row in zip(corpus.numbers(shard), corpus.tokens(shard), strict=True):
                copy[number] = row
    else:
        copy = Cache(str(folder), chunk_size=corpus.per_shard)
        for shard in range(corpus.shards):
            for number, image in corpus.images(shard):
                copy[number] = {"jpg": image, "cls": number}
    copy.done()
    copy.merge()


def prefix(corpus: Corpus) -> str:
    return corpus.kind if corpus.kind == "parquet" else f"litdata-{corpus.kind}"


def loader(reading: Reading) -> Loader:
    corpus = reading.corpus
    # Each run has a new cache, which goes with the benchmark's other files.
    cache = tempfile.mkdtemp(prefix="litdata-cache-", dir=corpus.root.parent)
    item_loaders = {"tokens": TokensLoader(TOKENS), "parquet": ParquetLoader()}
    dataset = litdata.StreamingDataset(
        f"s3://{BUCKET}/{prefix(corpus)}",
        cache_dir=cache,
        item_loader=item_loaders.get(corpus.kind),
        shuffle=True,
        # With room for only a few chunks, its workers wait for each other until they time out.
        max_cache_size=2 * corpus.size(),
        storage_options={"endpoint_url": reading.endpoint},
    )
    # With Parquet, LitData's own loader insists on workers that each import PyTorch again.
    kind = DataLoader if corpus.kind == "parquet" else litdata.StreamingDataLoader
    return kind(dataset, batch_size=corpus.batch, **reading.loader_options)
