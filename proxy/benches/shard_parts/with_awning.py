"""Awning's loader."""

import logging

import awning

from .corpus import TOKEN_TYPE, TOKENS
from .reading import Reading

logging.getLogger("awning").setLevel(logging.WARNING)


def loader(reading: Reading) -> awning.DataLoader:
    corpus, client = reading.corpus, awning.Client(reading.endpoint)
    dataset: awning.Dataset
    if corpus.kind == "tokens":
        dataset = awning.TokenDataset(corpus.url, TOKENS, dtype=TOKEN_TYPE, client=client)
    elif corpus.kind == "parquet":
        dataset = awning.ParquetDataset(corpus.url, client=client)
    else:
        dataset = awning.TarDataset(corpus.url, client=client)
    return awning.DataLoader(
        dataset,
        corpus.batch,
        sampling=reading.sampling,
        epochs=reading.epochs,
        **reading.loader_options,
    )
