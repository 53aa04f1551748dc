"""Everything that needs a GPU or many cores: losses, NCCL, buffers, cuFile, a model, and scaling.

It runs in your own Python, which needs PyTorch with CUDA, torchvision, xxhash and cryptography, and
KvikIO for the two parts that use it. Scaling needs wrk and nginx. The exit status is 0 only if
every part that was asked for ran and passed.
"""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import scaling
import torch
from gpu_checks import buffers, losses, ranks, training
from gpu_checks.bench import KEYS, Bench

from harness import Proxy

PARTS: dict[str, Callable[[Bench], None]] = {
    "losses": losses.check,
    "ranks": ranks.check,
    "buffers": buffers.without_kvikio,
    "kvikio": buffers.with_kvikio,
    "cufile": buffers.with_cufile,
    "training": training.check,
    "scaling": lambda bench: scaling.main(["--fewer", "--rounds", "1"] if bench.small else []),
}
NEED_KVIKIO = {"kvikio", "cufile"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--folder", type=Path, help="on the drive that direct reads should use")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out this command")
    add("--small", action="store_true", help="too little data to measure anything")
    add("--timeout", type=float, default=900, help="seconds for each part")
    return parser.parse_args()


def passes(part: Callable[[Bench], None], bench: Bench, timeout: float) -> bool:
    """Each part has a process of its own, since CUDA and KvikIO read their settings only once."""

    def run() -> None:
        os.setpgid(0, 0)
        part(bench)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        process.join(timeout)
        if process.exitcode is None:
            print(f"It did not end in {timeout:.0f} s.")
        return process.exitcode == 0
    finally:
        assert process.pid
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def describe_gpu(_: Bench) -> None:
    names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    print(f"{', '.join(names)}; PyTorch {torch.__version__}, CUDA {torch.version.cuda}")
    loaded = Path("/proc/driver/nvidia-fs").exists()
    print(f"The driver for GPUDirect Storage, nvidia-fs, is {'' if loaded else 'not '}loaded.")


def main() -> None:
    arguments = parse_arguments()
    device = torch.device(arguments.device)
    # Unlike is_available, this leaves CUDA unstarted, so that a forked process can use it.
    if device.type == "cuda" and not torch.cuda.device_count():
        sys.exit(f"PyTorch {torch.__version__} in {sys.executable} finds no GPU")
    logging.basicConfig(level=logging.WARNING)
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="awning-gpu-", dir=arguments.folder) as name:
        folder = Path(name).absolute()
        (folder / "origin").mkdir()
        with Proxy(folder / "origin", keys=KEYS, memory="6GiB") as proxy:
            bench = Bench(proxy, folder, device, arguments.small)
            if bench.on_gpu and not passes(describe_gpu, bench, arguments.timeout):
                sys.exit("CUDA does not start")
            for part in dict.fromkeys(arguments.parts):
                if part in NEED_KVIKIO and not (bench.on_gpu and find_spec("kvikio")):
                    outcomes[part] = "not run, since it needs a GPU and KvikIO"
                    continue
                print(f"\n## {part}\n", flush=True)
                passed = passes(PARTS[part], bench, arguments.timeout)
                outcomes[part] = "passed" if passed else "FAILED"
    print(f"\n## On {device}\n")
    for part, outcome in outcomes.items():
        print(f"{part}: {outcome}")
    if set(outcomes.values()) != {"passed"}:
        sys.exit("Not every part passed.")


if __name__ == "__main__":
    main()
