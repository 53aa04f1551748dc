"""`awning.start`: one proxy for each user of a machine, started by whichever script comes first."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import IO, Any

from ._client import Client, use_by_default
from ._errors import AwningError

if sys.platform != "win32":
    import fcntl


def start(
    origin: str | os.PathLike[str] | None = None, *, linger: float = 60, **flags: Any
) -> Client:
    """Start a proxy in front of `origin`, or find the one that this user has started here.

    From then on, datasets without `client=` use it. They may also name a local path, or a `gs://`,
    `az://` or `hf://` URL, which the proxy then serves too.

    Args:
        origin: `s3://` for AWS, the URL of any S3 server, or a folder whose subfolders are buckets.
            It is needed only for datasets at `s3://`.
        linger: How many seconds the proxy waits for another script after the last one has ended.
        flags: Those of `awning serve`, such as `memory="8GiB"` or `read_only=True`. A list repeats
            its flag.
    """
    folder = _folder()
    if origin is None:
        origin = folder / "buckets"
        origin.mkdir(exist_ok=True)
    place = os.fspath(origin)
    defaults = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0"}
    defaults["origin"] = place if "://" in place else os.path.realpath(place)
    # A state folder belongs to one origin.
    digest = hashlib.sha256(os.fsencode(defaults["origin"])).hexdigest()
    defaults["state_dir"] = str(folder / f"state-{digest[:12]}")
    for name in flags.keys() & {"unix_socket", "admin_socket"}:
        raise TypeError(f"leave out {name}=: a started proxy has a private socket of its own")
    wanted = _command_line(defaults | flags)

    _register_as_user(folder)
    with open(folder / "start.lock", "a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not _is_running(folder):
            _launch(folder, linger, wanted)
        proxy = json.loads((folder / "proxy.json").read_text())
    if proxy["flags"] != wanted:
        theirs = " ".join(flag for flag in proxy["flags"] if flag not in wanted)
        ours = " ".join(flag for flag in wanted if flag not in proxy["flags"])
        raise AwningError(
            f"your proxy on this machine has other settings: {theirs or 'the defaults'} in place "
            f"of {ours or 'the defaults'}. Pass the same settings, or end it with "
            f"`kill {proxy['pid']}`, or set XDG_CACHE_HOME to another folder for a second proxy"
        )
    admin = proxy.get("admin_socket")
    use_by_default(proxy["endpoint"], proxy["access_key"], proxy["secret_key"], admin)
    return Client()


def _folder() -> Path:
    """It is named after the machine, since several may share one home folder."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = caches.absolute() / "awning" / socket.gethostname()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _command_line(flags: Mapping[str, Any]) -> list[str]:
    arguments = []
    for name, given in sorted(flags.items()):
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                arguments.append(flag)
            elif value is not None and value is not False:
                arguments.append(f"{flag}={value}")
    return arguments


@cache
def _register_as_user(folder: Path) -> IO[str]:
    """Keep the proxy alive until this process ends. The cache holds the locked file open."""
    users = open(folder / "users.lock", "a+")  # noqa: SIM115
    fcntl.flock(users, fcntl.LOCK_SH)
    return users


def _is_running(folder: Path) -> bool:
    with open(folder / "running.lock", "a") as running:
        try:
            fcntl.flock(running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _launch(folder: Path, linger: float, flags: list[str]) -> None:
    supervisor = Path(__file__).with_name("_supervisor.py")
    command = [sys.executable, "-IS", str(supervisor), str(folder), str(float(linger)), _binary()]
    log_path = folder / "proxy.log"
    with (
        open(log_path, "wb") as log,
        subprocess.Popen(
            [*command, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout is not None
        if not process.stdout.readline():
            raise AwningError(f"the proxy did not start: {log_path.read_text().strip()}")


def _binary() -> str:
    """`AWNING_BIN`, or else the program that the wheel installed, or else the one on `PATH`."""
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
        os.environ.get("PATH", ""),
    ]
    name = os.environ.get("AWNING_BIN") or "awning"
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise AwningError(
            f"cannot find the program `{name}`. Install the wheel that has the proxy in it, or put "
            "the proxy on PATH, or name it in AWNING_BIN"
        )
    return found
