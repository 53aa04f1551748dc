"""Counts the origin requests that it takes to revalidate unchanged small objects in MinIO.

The proxy is warmed, its TTL passes, and then every object is read once, in random order.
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


def read_all(proxy: Proxy, bucket: str, objects: dict[str, bytes]) -> None:
    keys = random.Random(0).sample(list(objects), len(objects))
    for start in range(0, len(keys), BATCH):
        batch = keys[start : start + BATCH]
        frames = (
            FRAME_HEAD.pack(at, 200, OBJECT_SIZE) + objects[key] for at, key in enumerate(batch)
        )
        if proxy.post("/batch", {"bucket": bucket, "keys": batch}).body != b"".join(frames):
            raise SystemExit("a read gave the wrong bytes")


def origin_requests(proxy: Proxy) -> dict[str, int]:
    series = proxy.metrics().samples["awning_origin_requests_total"]
    return {labels["op"]: int(value) for labels, value in series}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--ttl", type=int, default=120, help="seconds; longer than one pass")
    args = parser.parse_args()

    rng = random.Random(0)
    objects = {
        f"train/{n % 10}/{n:07}.bin": rng.randbytes(OBJECT_SIZE) for n in range(args.objects)
    }
    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder)) as minio:
        print(f"Uploading {len(objects):,} objects to MinIO")
        bucket = minio.bucket(objects)
        with Proxy(minio, memory="1GiB", ttl=f"{args.ttl}s", origin_timeout="5m") as proxy:
            print(f"Warming, then waiting {args.ttl} s for the TTL to pass")
            proxy.admin("POST", "/warm", {"bucket": bucket, "prefix": ""}).ok()
            time.sleep(args.ttl)
            before, began = origin_requests(proxy), time.monotonic()
            read_all(proxy, bucket, objects)
            seconds = time.monotonic() - began
            made = {op: count - before.get(op, 0) for op, count in origin_requests(proxy).items()}

    print(f"Read {len(objects):,} expired objects in {seconds:.0f} s")
    print(f"Origin requests: {sum(made.values()):,}", {op: n for op, n in made.items() if n})
    if sum(made.values()) > len(objects) / 100:
        raise SystemExit("That is more than one request for 100 objects")


if __name__ == "__main__":
    main()
