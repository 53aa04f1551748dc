"""Datasets and loaders that train through the Awning caching proxy.

    data = awning.ImageFolder("s3://imagenet/train", transform=tf)
    loader = awning.DataLoader(data, batch_size=256, num_workers=8, sampling="carousel")
    for x, y in loader:
        loss = loader.report(F.cross_entropy(model(x), y, reduction="none"))

`DataLoader`, `Batch` and `Sampler` need PyTorch, and `DirectReader` needs xxhash for its checksums.
`ParquetDataset` needs pyarrow, `TokenDataset` numpy, and `hf` Hugging Face's transformers. The rest
needs only the standard library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._client import Client
from ._datasets import Dataset
from ._direct import DirectBatch, DirectReader
from ._errors import AwningError, SampleError, UnavailableError
from ._host import host_buffer
from ._images import ImageFolder
from ._job import Job
from ._mix import Mix
from ._plan import Plan
from ._shards import ParquetDataset, TarDataset, TokenDataset
from ._start import start

__all__ = [
    "AwningError",
    "Batch",
    "Client",
    "DataLoader",
    "Dataset",
    "DirectBatch",
    "DirectReader",
    "ImageFolder",
    "Job",
    "Mix",
    "ParquetDataset",
    "Plan",
    "SampleError",
    "Sampler",
    "TarDataset",
    "TokenDataset",
    "UnavailableError",
    "host_buffer",
    "start",
]

if TYPE_CHECKING:
    from . import hf as hf
    from ._batch import Batch
    from ._loader import DataLoader
    from ._sampler import Sampler
else:

    def __getattr__(name):
        if name == "hf":
            return import_module(".hf", __name__)
        module = {"Batch": "._batch", "DataLoader": "._loader", "Sampler": "._sampler"}.get(name)
        if module is None:
            raise AttributeError(f"module 'awning' has no attribute {name!r}")
        try:
            return getattr(import_module(module, __name__), name)
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ImportError(f"awning.{name} needs PyTorch: pip install torch") from error
