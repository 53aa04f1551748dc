"""Counts the origin requests that it takes to revalidate unchanged small objects in MinIO.

The proxy is warmed. Then, for each order, its TTL passes and every object is read once.
"""

import argparse
import random
import struct
import tempfile
import time
from pathlib import Path

from harness import Minio, Proxy

OBJECT_SIZE = 800
BATCH = 256
FRAME_HEAD = struct.Struct("<IIQ")


def read_all(proxy: Proxy, bucket: str, objects: dict[str, bytes], keys: list[str]) -> None:
    for start in range(0, len(keys), BATCH):
        batch = keys[start : start + BATCH]
        frames = (
            FRAME_HEAD.pack(at, 200, OBJECT_SIZE) + objects[key] for at, key in enumerate(batch)
        )
        if proxy.post("/batch", {"bucket": bucket, "keys": batch}).body != b"".join(frames):
            raise SystemExit("a read gave the wrong bytes")


def origin_requests(proxy: Proxy) -> tuple[int, int]:
    """All of them so far, and the listings among them."""
    total = proxy.metrics().total
    name = "awning_origin_requests_total"
    return int(total(name)), int(total(name, op="ListObjectsV2"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--ttl", type=int, default=60, help="seconds; longer than one pass")
    args = parser.parse_args()

    rng = random.Random(0)
    objects = {
        f"train/{n % 10}/{n:07}.bin": rng.randbytes(OBJECT_SIZE) for n in range(args.objects)
    }
    orders = {
        "random": rng.sample(list(objects), len(objects)),
        "ascending": sorted(objects),
        "descending": sorted(objects, reverse=True),
    }
    most = 0
    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder)) as minio:
        print(f"Uploading {len(objects):,} objects to MinIO")
        bucket = minio.bucket(objects)
        with Proxy(minio, memory="1GiB", ttl=f"{args.ttl}s", origin_timeout="5m") as proxy:
            print(f"Warming, then waiting {args.ttl} s before each pass")
            proxy.admin("POST", "/warm", {"bucket": bucket, "prefix": ""}).ok()
            print(f"{'Order':12}{'Origin requests':>16}{'Listings':>10}{'Seconds':>9}")
            for order, keys in orders.items():
                time.sleep(args.ttl)
                before, began = origin_requests(proxy), time.monotonic()
                read_all(proxy, bucket, objects, keys)
                after, seconds = origin_requests(proxy), time.monotonic() - began
                made, listings = after[0] - before[0], after[1] - before[1]
                print(f"{order:12}{made:16,}{listings:10,}{seconds:9.0f}")
                most = max(most, made)
    if most > len(objects) / 100:
        raise SystemExit("That is more than one request for 100 objects")


if __name__ == "__main__":
    main()
