"""`webdataset`, which streams each shard through curl."""

import webdataset
from torch.utils.data import DataLoader

from .corpus import BUCKET
from .reading import Loader, Reading


def loader(reading: Reading) -> Loader:
    corpus = reading.corpus
    urls = [f"{reading.endpoint}/{BUCKET}/{key}" for key in corpus.keys]
    shards = webdataset.WebDataset(urls, shardshuffle=len(urls), detshuffle=True, seed=0)
    return DataLoader(shards.shuffle(reading.buffer), corpus.batch, **reading.loader_options)
