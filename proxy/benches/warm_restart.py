"""How much of the cache a clean restart keeps, and how soon a million entries are ready.

`kept` reads objects of 110 KiB as fast as it can, restarts, and counts what is fetched again.
`ready` fills a tier with small objects, and times starts with the tier's files out of the page
cache: from `exec` to the first disk hit. With `--folder`, the filled tier is kept for the next run.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from harness import KIB, MIB, Proxy
from harness.disk import on_disk, restart_cleanly, warm

BUCKET = "data"
BATCH = 256
PER_FOLDER = 1000


def key_of(number: int) -> str:
    return f"train/n{number // PER_FOLDER:08}/image_{number:08}.jpeg"


def lay_out(root: Path, count: int, size: int) -> None:
    """The objects of one folder are hard links to one file, so that a million are quick to make."""
    for number in range(count):
        path = root / BUCKET / key_of(number)
        if number % PER_FOLDER == 0:
            path.parent.mkdir(parents=True)
            (first := path).write_bytes(random.randbytes(size))
        else:
            os.link(first, path)


def kept(folder: Path, count: int) -> None:
    lay_out(folder / "origin", count, 110 * KIB)
    keys = [key_of(number) for number in random.Random(0).sample(range(count), count)]
    room = 2 * count * 110 * KIB

    def read_all() -> None:
        for at in range(0, count, BATCH):
            proxy.post("/batch", {"bucket": BUCKET, "keys": keys[at : at + BATCH]}).ok()

    with Proxy(folder / "origin", memory=room, disk_dir=folder / "disk", disk=room) as proxy:
        read_all()
        cached, written = proxy.metric("awning_cache_objects", tier="memory"), on_disk(proxy)
        began = time.monotonic()
        restart_cleanly(proxy)
        seconds = time.monotonic() - began
        read_all()
        print(f"{cached:,.0f} of {count:,} objects were in memory, and {written:,} on disk.")
        print(f"Stopping and starting took {seconds:.1f} s. Then {proxy.fetches():,} were fetched")
        print(f"again, so {1 - proxy.fetches() / count:.1%} were kept; the target is 95%.")


def forget_pages(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def ready(folder: Path, count: int) -> None:
    root, drive = folder / "origin", folder / "disk"
    if not root.exists():
        lay_out(root, count, KIB)
    size = count * 5 * KIB + MIB
    with Proxy(root, ttl="forever", job_memory="2GiB", disk_dir=drive, disk=size) as proxy:
        if on_disk(proxy) < count:
            warm(proxy, BUCKET)
        for ending in ("SIGTERM", "SIGKILL") * 2:
            proxy.stop() if ending == "SIGTERM" else proxy.kill()
            forget_pages(drive)
            began = time.monotonic()
            proxy.restart()
            source = proxy.s3.get(BUCKET, key_of(count - 1)).ok().source
            seconds = time.monotonic() - began
            if (source, on_disk(proxy)) != ("disk", count):
                sys.exit(f"the first read was a {source}, with {on_disk(proxy):,} entries on disk")
            index, peak = (drive / "index").stat().st_size / MIB, proxy.resident_peak() / MIB
            print(f"After {ending}: {count:,} entries ready in {seconds:.2f} s", end=" ")
            print(f"(index {index:,.0f} MiB, peak memory {peak:,.0f} MiB)")
    print("The target is 5 s for a million.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["kept", "ready"])
    parser.add_argument("--objects", type=int, help="by default 10,000 and a million")
    parser.add_argument("--folder", type=Path, help="on the drive to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="awning-restart-", dir=args.folder) as scratch:
        if args.what == "kept":
            kept(Path(scratch), args.objects or 10_000)
        else:
            count = args.objects or 1_000_000
            ready(args.folder / f"ready-{count}" if args.folder else Path(scratch), count)


if __name__ == "__main__":
    main()
