"""Direct reads into pinned memory and into the GPU's: their bytes, their paths and their speed."""

import logging
import os
import random
import sys
import time
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from statistics import median
from typing import Any

import torch

import awning
from harness import KIB, MIB, Proxy
from harness.disk import flip_bit, places, restart_cleanly, warm

from .bench import KEYS, Bench, client_of, occupy_gpu, require

BUCKET = "buffers"
ODD_SIZES = [1, 4095, 110 * KIB, 5 * MIB + 123]
TO_A_CALL = 64
ROUNDS = 5


def without_kvikio(bench: Bench) -> None:
    sys.modules["kvikio"] = None  # type: ignore[assignment]
    check(bench, {"o_direct", "buffered"}, host_too=True)


def with_kvikio(bench: Bench) -> None:
    """As KvikIO sets itself up, which in most containers leaves cuFile out."""
    (package,) = set(packages_distributions()["kvikio"])
    print(f"{package} {version(package)}")
    check(bench, {"gds", "cufile", "cufile-compat"})


def with_cufile(bench: Bench) -> None:
    os.environ["KVIKIO_COMPAT_MODE"] = "OFF"
    os.environ["CUFILE_LOGFILE_PATH"] = str(bench.folder / "cufile.log")
    check(bench, {"gds", "cufile", "cufile-compat"})
    # This raises if cuFile refuses the files, in which case the reads above went round it.
    import_module("kvikio").CuFile(disk_folder(bench) / "segment-0").close()


def disk_folder(bench: Bench) -> Path:
    return bench.folder / f"disk-{os.getpid()}"


def check(bench: Bench, paths: set[str], host_too: bool = False) -> None:
    count = 4 if bench.small else 4 * TO_A_CALL
    sizes = ODD_SIZES + [MIB] * count
    objects = {f"{number:04}": random.randbytes(size) for number, size in enumerate(sizes)}
    bench.write(BUCKET, objects)
    room = (8 + count) * MIB
    buffers = {f"{bench.device} tensor": torch.empty(room, dtype=torch.uint8, device=bench.device)}
    if host_too:
        buffers["host memory"] = torch.frombuffer(awning.host_buffer(room), dtype=torch.uint8)
    if host_too and bench.on_gpu:
        buffers["pinned memory"] = awning.host_buffer(room, pinned=True)
        require(buffers["pinned memory"].is_pinned(), "host_buffer(pinned=True) is pinned")

    flags: dict[str, Any] = {"disk_dir": disk_folder(bench), "disk": 2 * room}
    with Proxy(bench.folder / "origin", keys=KEYS, direct_reads=True, **flags) as proxy:
        warm(proxy, BUCKET)
        restart_cleanly(proxy)
        reader = awning.DirectReader(BUCKET, client=client_of(proxy))
        print("| Into | Path | MiB/s (range) | With `lease-only` |\n| --- | --- | ---: | ---: |")
        for name, buffer in buffers.items():
            taken = set(read_right(reader, objects, buffer))
            require(taken <= paths, f"reads into {name} are direct, not {taken}")
            speeds = " | ".join(speed(bench, proxy, list(objects), buffer))
            print(f"| {name} | {', '.join(sorted(taken))} | {speeds} |")
        awkward_cases(bench, proxy, objects, next(iter(buffers.values())))


def read_right(
    reader: awning.DirectReader, objects: Mapping[str, bytes], buffer: torch.Tensor
) -> list[str]:
    """Returns each sample's path."""
    buffer.zero_()
    batch = reader.read_into(objects, buffer)
    found = [view.cpu().numpy().tobytes() for view in batch]
    require(found == list(objects.values()), "the bytes are right")
    return list(batch.paths)


def speed(bench: Bench, proxy: Proxy, keys: list[str], buffer: torch.Tensor) -> list[str]:
    """With checksums, and without."""
    keys, client = keys[len(ODD_SIZES) :], client_of(proxy)
    rates: dict[awning.DirectReader, list[float]] = {
        awning.DirectReader(BUCKET, client=client): [],
        awning.DirectReader(BUCKET, client=client, verify="lease-only"): [],
    }
    for _ in range(ROUNDS):
        for reader, seen in rates.items():
            drop_from_page_cache(disk_folder(bench))
            began = time.perf_counter()
            for at in range(0, len(keys), TO_A_CALL):
                paths = reader.read_into(keys[at : at + TO_A_CALL], buffer).paths
                require("http" not in paths, "the timed reads are direct")
            bench.synchronize()
            seen.append(len(keys) / (time.perf_counter() - began))
    return [f"{median(it):,.0f} ({min(it):,.0f} to {max(it):,.0f})" for it in rates.values()]


def drop_from_page_cache(folder: Path) -> None:
    """The compatibility modes read through it, and would be timed on memory, not on the drive."""
    for segment in folder.glob("segment-*"):
        with segment.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def awkward_cases(
    bench: Bench, proxy: Proxy, objects: Mapping[str, bytes], buffer: torch.Tensor
) -> None:
    few = dict(list(objects.items())[: len(ODD_SIZES)])
    trusting = awning.DirectReader(BUCKET, client=client_of(proxy), verify="lease-only")
    for name, view in ("unaligned", buffer[1:]), ("bfloat16", buffer.view(torch.bfloat16)):
        require(
            "http" not in read_right(trusting, few, view), f"the {name} buffer is read directly"
        )
    if bench.on_gpu:
        # The zeros are queued behind this, and must not land on top of the samples.
        occupy_gpu()
        read_right(trusting, few, buffer)
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            occupy_gpu()
            read_right(trusting, few, buffer)

    extent = places(proxy, BUCKET, list(few))[-1]["extents"][-1]
    flip_bit(extent["file"], extent["offset"])
    logging.getLogger("awning").setLevel(logging.ERROR)
    paths = read_right(awning.DirectReader(BUCKET, client=client_of(proxy)), few, buffer)
    require(paths.count("http") == 1, "only the sample with a flipped bit comes over HTTP")
    print("\nThe bytes are right, also in the awkward buffers and after a flipped bit.")
