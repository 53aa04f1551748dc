"""The program that keeps a started proxy alive while scripts use it.

Each script holds a shared lock on `users.lock`, which the kernel drops however the script ends.
This program holds `running.lock`, and `proxy.json` describes the proxy for as long as it does.
It is run by its path, so it imports nothing of the package.
"""

import ctypes
import fcntl
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

_POLL_SECONDS = 0.5
_LONGEST_SOCKET_PATH = 100
_PR_SET_PDEATHSIG = 1


def main(folder: Path, linger: float, binary: str, flags: list[str]) -> None:
    if os.fork():  # The script then has no child to wait for, or to take down with it.
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sockets = folder / "sockets"
    if len(os.fsencode(sockets / "data")) > _LONGEST_SOCKET_PATH:
        sockets = Path(tempfile.mkdtemp(prefix="awning-", dir="/tmp"))
    sockets.mkdir(mode=0o700, exist_ok=True)
    with open(folder / "users.lock", "a+") as users, open(folder / "running.lock", "a") as running:
        fcntl.flock(running, fcntl.LOCK_EX)
        proxy = Proxy(folder, sockets / "data", binary, flags)
        try:
            if proxy.launch():
                print("serving", flush=True)
                _watch(proxy, users, linger)
        finally:
            proxy.stop()
            shutil.rmtree(sockets, ignore_errors=True)


class Proxy:
    """The proxy's process. Its secrets keep the machine's other users off its TCP ports."""

    process: "subprocess.Popen[str]"

    def __init__(self, folder: Path, socket: Path, binary: str, flags: list[str]) -> None:
        self._folder = folder
        self._command = [binary, "serve", f"--unix-socket={socket}", *flags]
        self._record: dict[str, Any] = {
            "flags": flags,
            "endpoint": f"unix://{socket}",
            "access_key": "awning",
            "secret_key": secrets.token_hex(20),
            "admin_token": secrets.token_hex(20),
        }
        # A node of a cluster takes no origins of its own.
        if not os.environ.get("AWNING_CLUSTER") and not any("--cluster=" in it for it in flags):
            admin = socket.with_name("admin")
            self._command.append(f"--admin-socket={admin}")
            self._record["admin_socket"] = f"unix://{admin}"

    def launch(self) -> bool:
        """Start the process, and say whether it came to serve."""
        names = ("access_key", "secret_key", "admin_token")
        variables = {f"AWNING_{name.upper()}": self._record[name] for name in names}
        self.process = subprocess.Popen(
            self._command,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=_end_with_parent,
        )
        assert self.process.stdout is not None
        banner = re.search(r"S3 at (\S+) and admin at (\S+)", self.process.stdout.readline())
        if banner is None:
            return False
        self._record |= {"pid": self.process.pid, "url": banner[1], "admin": banner[2]}
        draft = self._folder / "proxy.json.new"
        draft.write_text(json.dumps(self._record, indent=2))
        draft.replace(self._folder / "proxy.json")
        return True

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
        (self._folder / "proxy.json").unlink(missing_ok=True)


def _watch(proxy: Proxy, users: IO[str], linger: float) -> None:
    """Return once the proxy was told to stop, or has had no user for `linger` seconds.

    In the second case `users` stays locked, so a new script waits until the proxy has ended.
    """
    last_used = time.monotonic()
    while True:
        try:
            if proxy.process.wait(_POLL_SECONDS) == 0:
                return
        except subprocess.TimeoutExpired:
            pass
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            last_used = time.monotonic()
            if proxy.process.returncode is not None and not proxy.launch():
                return
            continue
        if proxy.process.returncode is not None or time.monotonic() - last_used >= linger:
            return
        fcntl.flock(users, fcntl.LOCK_UN)


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3], sys.argv[4:])
