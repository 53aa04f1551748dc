"""Running a training script in processes of its own."""

import os
import subprocess
import sys

from harness import REPOSITORY, clean_env, free_port


def run(proxy, *arguments, ranks=None, cwd=None):
    """Runs Python to its end, whatever its exit status; with `ranks`, under torchrun on gloo."""
    launcher, port = [], free_port()
    if ranks:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    env = {
        "AWNING_ENDPOINT": proxy.url,
        "AWS_ACCESS_KEY_ID": "anyone",
        "AWS_SECRET_ACCESS_KEY": "anything",
        "PYTHONPATH": os.pathsep.join(
            str(REPOSITORY / p) for p in ("sdk/python/src", "proxy/tests")
        ),
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_PORT": str(port),  # For Lightning, which would pick one that anybody may take.
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)],
        env=clean_env(env),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
