"""Hugging Face's `datasets` in streaming mode."""

import datasets
from torch.utils.data import DataLoader

from .corpus import BUCKET
from .reading import Loader, Reading


def loader(reading: Reading) -> Loader:
    corpus = reading.corpus
    features = datasets.Features(jpg=datasets.Image(decode=False), cls=datasets.Value("int64"))
    options = {"features": features, "split": "train", "streaming": True}
    if corpus.kind == "parquet":
        endpoint = {"endpoint_url": reading.endpoint}
        pattern = f"{corpus.url}/*.parquet"
        rows = datasets.load_dataset(
            "parquet", data_files=pattern, storage_options=endpoint, **options
        )
    else:
        # Its tar reader passes s3fs an option that s3fs refuses, so this reads plain HTTP.
        urls = [f"{reading.endpoint}/{BUCKET}/{key}" for key in corpus.keys]
        rows = datasets.load_dataset("webdataset", data_files=urls, **options)
    # By default a worker reads ten shards at once. That mixes more, but keeps the trainer waiting.
    shuffled = rows.shuffle(seed=0, buffer_size=reading.buffer, max_buffer_input_shards=1)
    return DataLoader(shuffled, corpus.batch, **reading.loader_options)
