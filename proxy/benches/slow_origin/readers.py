"""Datasets that read straight from the origin, each fetching a whole minibatch at once."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import obstore
from obstore.store import S3Store
from quickstart.fashion_mnist import BUCKET, PREFIX
from s3torchconnector import S3ClientConfig, S3MapDataset
from torch.utils.data import Dataset

from harness import Client, Keys

KEYS = Keys("benchmark", "benchmark-secret-key")
REGION = "us-east-1"

Sample = tuple[str, bytes]


class Direct(Dataset[Sample]):
    """Clients are made on first use, so that each worker has its own."""

    def __init__(self, endpoint: str, threads: int) -> None:
        self.endpoint, self.threads = endpoint, threads
        pages = Client(endpoint, KEYS).boto3().get_paginator("list_objects_v2")
        listing = pages.paginate(Bucket=BUCKET, Prefix=PREFIX)
        self.keys: list[str] = [item["Key"] for page in listing for item in page["Contents"]]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        return list(zip([self.keys[at] for at in indices], self.read(indices), strict=True))

    def read(self, indices: Sequence[int]) -> list[bytes]:
        raise NotImplementedError

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads)


class Boto3(Direct):
    @cached_property
    def s3(self) -> Any:
        return Client(self.endpoint, KEYS).boto3(
            max_pool_connections=self.threads,
            parameter_validation=False,
            response_checksum_validation="when_required",
        )

    def read(self, indices: Sequence[int]) -> list[bytes]:
        get = self.s3.get_object
        return list(
            self.pool.map(lambda at: get(Bucket=BUCKET, Key=self.keys[at])["Body"].read(), indices)
        )


class Connector(Direct):
    """The S3 Connector for PyTorch. It takes its keys from the environment."""

    @cached_property
    def objects(self) -> Any:
        objects = S3MapDataset.from_objects(
            [f"s3://{BUCKET}/{key}" for key in self.keys],
            region=REGION,
            endpoint=self.endpoint,
            s3client_config=S3ClientConfig(force_path_style=True, throughput_target_gbps=100),
        )
        len(objects)  # Builds its list before threads race to.
        return objects

    def read(self, indices: Sequence[int]) -> list[bytes]:
        objects = self.objects
        return list(self.pool.map(lambda at: objects[at].read(), indices))


class Obstore(Direct):
    """Rust's `object_store`, through asyncio."""

    @cached_property
    def store(self) -> S3Store:
        return S3Store(
            BUCKET,
            endpoint=self.endpoint,
            region=REGION,
            access_key_id=KEYS.access,
            secret_access_key=KEYS.secret,
            client_options={"allow_http": True},
        )

    def read(self, indices: Sequence[int]) -> list[bytes]:
        async def one(key: str) -> bytes:
            return bytes(await (await obstore.get_async(self.store, key)).bytes_async())

        async def all_at_once() -> list[bytes]:
            return await asyncio.gather(*(one(self.keys[at]) for at in indices))

        return asyncio.run(all_at_once())
