"""Fresh processes for trainers, in an environment that leads nowhere but to loopback."""

import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from harness import BINARY, clean_env
from harness.cloud.server import ANY_KEYS
from harness.usage import cpu_seconds

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Every client is given its endpoint. One that had been overlooked would find this closed port.
NOWHERE = "http://127.0.0.1:9"
PEER_SETTINGS = {
    "AWS_ACCESS_KEY_ID": ANY_KEYS.access,
    "AWS_SECRET_ACCESS_KEY": ANY_KEYS.secret,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": NOWHERE,
    "HF_ENDPOINT": NOWHERE,
    "HF_TOKEN": "no-token",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "TQDM_DISABLE": "1",
    "PYTHONWARNINGS": "ignore",
}


def isolate(scratch: Path) -> None:
    """Replaces this process's environment, which every trainer inherits."""
    folders = {"HF_HOME": str(scratch / "hf"), "LITDATA_CACHE_DIR": str(scratch / "litdata")}
    environment = clean_env(PEER_SETTINGS | folders | {"AWNING_BIN": str(BINARY)})
    os.environ.clear()
    os.environ.update(environment)


def in_a_new_process(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The process is forked from one that has imported PyTorch and done nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "pyarrow.parquet"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def own_cpu_seconds() -> float:
    """Of this process and its descendants, those that have ended included."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return cpu_seconds(os.getpid()) + ended.ru_utime + ended.ru_stime
