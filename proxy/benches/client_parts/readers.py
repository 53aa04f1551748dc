"""Ordinary clients with their default settings.

Each function imports its library and connects. It returns the read that is timed, and that gives a
digest of what it has read.
"""

import tempfile
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from shard_parts.corpus import BUCKET

from harness import MIB, Client
from harness.cloud.server import ANY_KEYS

from .data import COLUMNS, FILES

THREADS = 10
REGION = "us-east-1"

Read = Callable[[], object]


def digest(pieces: Iterable[bytes]) -> int:
    value = 0
    for piece in pieces:
        value = zlib.crc32(piece, value)
    return value


def boto3_download(url: str) -> Read:
    s3 = Client(url, ANY_KEYS).boto3()

    def read() -> int:
        with tempfile.TemporaryFile() as file:
            s3.download_fileobj(BUCKET, "large", file)
            file.seek(0)
            return digest(iter(partial(file.read, MIB), b""))

    return read


def boto3_stream(url: str) -> Read:
    s3 = Client(url, ANY_KEYS).boto3()
    return lambda: digest(s3.get_object(Bucket=BUCKET, Key="large")["Body"].iter_chunks(MIB))


def boto3_small(url: str) -> Read:
    s3 = Client(url, ANY_KEYS).boto3()

    def get(key: str) -> bytes:
        return bytes(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())

    def read() -> int:
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix="small/")
        with ThreadPoolExecutor(THREADS) as pool:
            return digest(pool.map(get, pages.search("Contents[].Key")))

    return read


def s3fs_file(url: str) -> Read:
    import s3fs

    files = s3fs.S3FileSystem(endpoint_url=url, key=ANY_KEYS.access, secret=ANY_KEYS.secret)
    files.connect()

    def read() -> int:
        with files.open(f"{BUCKET}/large") as file:
            return digest(iter(partial(file.read, MIB), b""))

    return read


def pyarrow_table(columns: list[str], url: str) -> Read:
    import pyarrow.compute as pc
    import pyarrow.dataset  # noqa: F401 (`read_table` would import it while it is timed)
    import pyarrow.parquet as pq
    from pyarrow import fs

    files = fs.S3FileSystem(
        endpoint_override=url, access_key=ANY_KEYS.access, secret_key=ANY_KEYS.secret, region=REGION
    )

    def read() -> list[int]:
        paths = [f"{BUCKET}/table/{number}.parquet" for number in range(FILES)]
        table = pq.read_table(paths, filesystem=files, columns=columns)
        return [pc.sum(column).as_py() for column in table.columns]

    return read


def duckdb_query(columns: list[str], url: str) -> Read:
    import duckdb
    import duckdb_extension_httpfs

    (extension,) = Path(duckdb_extension_httpfs.__file__).parent.rglob("httpfs.duckdb_extension")
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute(f"LOAD '{extension}'")
    database.execute("SET enable_progress_bar = false")
    database.execute(
        f"CREATE SECRET (TYPE s3, ENDPOINT '{urlsplit(url).netloc}', USE_SSL false, "
        f"URL_STYLE 'path', KEY_ID '{ANY_KEYS.access}', SECRET '{ANY_KEYS.secret}')"
    )
    sums = ", ".join(f"sum({column})" for column in columns)
    return lambda: database.execute(
        f"SELECT {sums} FROM 's3://{BUCKET}/table/*.parquet'"
    ).fetchall()


def datasets_stream(url: str) -> Read:
    import datasets

    features = datasets.Features(jpg=datasets.Image(decode=False), cls=datasets.Value("int64"))

    def read() -> int:
        rows = datasets.load_dataset(
            "parquet",
            data_files=f"s3://{BUCKET}/parquet/*.parquet",
            storage_options={"endpoint_url": url},
            features=features,
            split="train",
            streaming=True,
        )
        return digest(row["jpg"]["bytes"] for row in rows)

    return read


def webdataset_stream(url: str) -> Read:
    import webdataset

    urls = [f"{url}/{BUCKET}/tar/{number:05}.tar" for number in range(FILES)]
    samples = webdataset.WebDataset(urls, shardshuffle=False)
    return lambda: digest(sample["jpg"] for sample in samples)


READERS: dict[tuple[str, str], Callable[[str], Read]] = {
    ("boto3", "`download_fileobj` of one object"): boto3_download,
    ("boto3", "`get_object` of one object"): boto3_stream,
    ("boto3", f"Objects of 110 KiB, from {THREADS} threads"): boto3_small,
    ("s3fs", "One file from start to end"): s3fs_file,
    ("pyarrow", "A Parquet table"): partial(pyarrow_table, COLUMNS),
    ("pyarrow", "One of its eight columns"): partial(pyarrow_table, COLUMNS[2:3]),
    ("DuckDB", "A Parquet table"): partial(duckdb_query, COLUMNS),
    ("DuckDB", "One of its eight columns"): partial(duckdb_query, COLUMNS[2:3]),
    ("datasets", "Images in Parquet, streamed"): datasets_stream,
    ("webdataset", "Images in tar shards"): webdataset_stream,
}


def timed(name: tuple[str, str], url: str) -> tuple[float, object]:
    """The seconds that a read takes, and its digest."""
    read = READERS[name](url)
    began = time.monotonic()
    result = read()
    return time.monotonic() - began, result
