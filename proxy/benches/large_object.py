"""Sends one large object to MinIO through a small proxy, reads it back, and reports peak memory.

It goes up as one PUT and again as boto3's multipart upload, and comes back as one GET and again as
boto3's parallel ranges. Every byte is checked.
"""

import argparse
import hashlib
import io
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from harness import MIB, Client, Keys, Minio, Proxy, Response
from harness.signing import UNSIGNED

LIMIT = 450 * MIB
KEY = "checkpoint.bin"


def write_file(path: Path, mebibytes: int) -> bytes:
    """Makes a file in which no two blocks are alike, and returns its digest."""
    noise, digest = random.Random(0).randbytes(MIB - 8), hashlib.sha256()
    with path.open("wb") as file:
        for number in range(mebibytes):
            block = number.to_bytes(8) + noise
            digest.update(block)
            file.write(block)
    return digest.digest()


def put_whole(s3: Client, bucket: str, path: Path) -> None:
    target = f"/{bucket}/{KEY}"
    headers = {"content-length": str(path.stat().st_size), "x-amz-content-sha256": UNSIGNED}
    with closing(s3.connect()) as connection, path.open("rb") as file:
        blocks = iter(lambda: file.read(MIB), b"")
        connection.request("PUT", target, blocks, s3.sign("PUT", target, headers))
        Response.read(connection.getresponse()).ok()


def check(stream: io.BufferedIOBase, digest: bytes) -> None:
    found = hashlib.sha256()
    while block := stream.read(MIB):
        found.update(block)
    if found.digest() != digest:
        raise SystemExit("the object came back changed")


def get_whole(s3: Client, bucket: str, digest: bytes) -> None:
    with s3.open("GET", f"/{bucket}/{KEY}") as reply:
        check(reply, digest)


def get_in_ranges(s3: Client, bucket: str, path: Path, digest: bytes) -> None:
    path.unlink()
    s3.boto3().download_file(bucket, KEY, str(path))
    with path.open("rb") as file:
        check(file, digest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=5120)
    parser.add_argument("--policy", default="shade")
    args = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        Minio(Path(folder) / "minio") as minio,
        Proxy(minio, keys=Keys("access", "secret"), memory="256MiB", policy=args.policy) as proxy,
    ):
        s3, bucket, path = replace(proxy.s3, timeout=600), minio.bucket(), Path(folder) / KEY
        digest = write_file(path, args.mebibytes)
        steps: dict[str, Callable[[], object]] = {
            "One PUT": lambda: put_whole(s3, bucket, path),
            "One GET": lambda: get_whole(s3, bucket, digest),
            "Multipart upload": lambda: s3.boto3().upload_file(str(path), bucket, KEY),
            "Parallel ranges": lambda: get_in_ranges(s3, bucket, path, digest),
        }
        print(f"{args.mebibytes} MiB through --memory 256MiB")
        print(f"{'Step':18}{'Seconds':>8}{'Peak resident MiB so far':>26}")
        for name, step in steps.items():
            began = time.monotonic()
            step()
            print(f"{name:18}{time.monotonic() - began:8.0f}{proxy.resident_peak() / MIB:26.0f}")
        if proxy.resident_peak() > LIMIT:
            raise SystemExit(f"That is more than {LIMIT // MIB} MiB")


if __name__ == "__main__":
    main()
