"""Check direct reads on this machine, into host memory and into a GPU's.

It starts a proxy of its own on loopback, with a disk tier in a temporary folder under FOLDER, and
compares every byte that it reads. The exit status is 0 only if a GPU was among the targets.
"""

import argparse
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import AwningError, Client, DirectReader, host_buffer
from ._backoff import Backoff
from ._host import aligned, is_tensor

_BUCKET = "check"
_SIZES = [1, 4095, 110 << 10, (5 << 20) + 123] + [1 << 20] * 32


@contextmanager
def _proxy(program: str, folder: Path) -> Iterator[Client]:
    access, secret = secrets.token_hex(8), secrets.token_hex(16)
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWNING_")}
    env |= {"AWNING_ACCESS_KEY": access, "AWNING_SECRET_KEY": secret, "RUST_LOG": "warn"}
    env["AWNING_ADMIN_TOKEN"] = secrets.token_hex(16)
    command = [program, "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    command += ["--origin", str(folder / "origin"), "--memory", "64MiB", "--direct-reads"]
    command += ["--disk-dir", str(folder / "disk"), "--disk", "256MiB"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = process.stdout.readline() if process.stdout else ""
            urls = [word for word in banner.split() if word.startswith("http://")]
            if not urls:
                sys.exit(f"{program} did not start")
            with Client(urls[0], access_key=access, secret_key=secret) as client:
                yield client
        finally:
            process.kill()


def _gpu_buffers(size: int) -> dict[str, Any]:
    if find_spec("torch") is None:
        return {}
    import torch

    if not torch.cuda.is_available():
        return {}
    on_gpu = torch.empty(size, dtype=torch.uint8, device="cuda")
    return {"pinned memory": host_buffer(size, pinned=True), torch.cuda.get_device_name(): on_gpu}


def _check(name: str, reader: DirectReader, buffer: Any, objects: Mapping[str, bytes]) -> bool:
    reader.read_into(objects, buffer)  # Touches the pages, and starts cuFile.
    if is_tensor(buffer):
        buffer.zero_()
    else:
        buffer[:] = bytes(len(buffer))
    start = time.perf_counter()
    batch = reader.read_into(objects, buffer)
    rate = sum(batch.lengths) / (time.perf_counter() - start) / (1 << 20)
    found = [bytes(view.cpu().tolist() if is_tensor(view) else view) for view in batch]
    right = found == list(objects.values())
    paths = ", ".join(f"{count} by {path}" for path, count in Counter(batch.paths).items())
    print(f"{name}: {paths}; {rate:,.0f} MiB/s; the bytes are {'right' if right else 'WRONG'}")
    return right and "http" not in batch.paths


def _run(program: str, folder: Path) -> str | None:
    """What went wrong, if anything."""
    objects = {f"{number:02}": random.randbytes(size) for number, size in enumerate(_SIZES)}
    (folder / "origin" / _BUCKET).mkdir(parents=True)
    for key, body in objects.items():
        (folder / "origin" / _BUCKET / key).write_bytes(body)
    size = sum(map(aligned, _SIZES))
    buffers = {"host memory": host_buffer(size), **_gpu_buffers(size)}
    with _proxy(program, folder) as client:
        checked = DirectReader(_BUCKET, client=client)
        unchecked = DirectReader(_BUCKET, client=client, verify="lease-only")
        backoff = Backoff(30)
        while "http" in checked.read_into(objects, buffers["host memory"]).paths:
            if not backoff.wait():
                return "the samples did not reach the disk tier"
        passed = [
            _check(f"{name}, {mode}", reader, buffer, objects)
            for name, buffer in buffers.items()
            for mode, reader in (("checksum", checked), ("lease-only", unchecked))
        ]
    if not all(passed):
        return "some samples were wrong, or came over HTTP"
    return None if len(buffers) > 1 else "PyTorch finds no GPU, so only host memory was checked"


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m awning.check_direct", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a folder on the drive")
    parser.add_argument("--awning", default="awning", help="the program (default: %(default)s)")
    arguments = parser.parse_args()
    program = shutil.which(arguments.awning)
    if program is None:
        parser.error(f"{arguments.awning} was not found: put it on PATH, or name it with --awning")
    try:
        with tempfile.TemporaryDirectory(prefix="awning-check-", dir=arguments.folder) as folder:
            sys.exit(_run(program, Path(folder).absolute()))
    except (AwningError, ImportError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
