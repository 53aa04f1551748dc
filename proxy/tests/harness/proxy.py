"""One `awning serve` process, and clients for both of its ports."""

import json
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from harness.client import Client, Headers, Response
from harness.faults import Server
from harness.metrics import Metrics
from harness.process import BINARY, awning_command, clean_env, reserved_port, run_awning
from harness.signing import Keys
from harness.tls import Certificate

BANNER = re.compile(r"Serving S3 at (\S+) and admin at (\S+)")
DEFAULT_FLAGS = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0", "memory": "64MiB"}


class Proxy:
    """Serves from construction until `stop`, or the end of a `with`.

    `origin` is a directory, or a server whose keys become the proxy's credentials. Other keywords
    are flags: `ttl="0"`, `read_only=True`, `policy_param=["repeats=4"]`; None leaves a flag out.
    """

    def __init__(
        self,
        origin: Path | str | Server | None,
        *,
        keys: Keys | None = None,
        admin_token: str | None = None,
        tls: Certificate | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        binary: Path = BINARY,
        **flags: object,
    ) -> None:
        self.keys = keys
        self.admin_token = admin_token
        self.ca = tls.ca if tls else None
        self.cwd = cwd
        self.binary = binary
        self.env: dict[str, str] = {}
        self.flags: dict[str, object] = {**DEFAULT_FLAGS, "origin": origin}
        if not isinstance(origin, Path | str | None):
            self.flags |= {"origin": origin.url, "origin_ca": getattr(origin, "ca", None)}
            if origin.keys:
                self.env["AWS_ACCESS_KEY_ID"], self.env["AWS_SECRET_ACCESS_KEY"] = origin.keys
        if keys:
            self.env["AWNING_ACCESS_KEY"], self.env["AWNING_SECRET_KEY"] = keys
        if admin_token:
            self.env["AWNING_ADMIN_TOKEN"] = admin_token
        if tls:
            self.flags |= {"tls_cert": tls.cert, "tls_key": tls.key}
        self.flags |= flags
        self.env |= env or {}
        self.stderr = tempfile.NamedTemporaryFile("ab", prefix="awning-", suffix=".log")  # noqa: SIM115
        self._ports = ExitStack()
        self.start()

    def start(self) -> None:
        for flag in ("listen", "admin_listen"):
            # Or another test's server could be given the port between a stop and a restart.
            if self.flags[flag] == DEFAULT_FLAGS[flag]:
                holder = self._ports.enter_context(reserved_port())
                self.flags[flag] = f"127.0.0.1:{holder.getsockname()[1]}"
        self.process = subprocess.Popen(
            awning_command("serve", *command_line(self.flags), binary=self.binary),
            env=clean_env(self.env),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self.stderr,
            text=True,
        )
        assert self.process.stdout is not None
        ready, _, _ = select.select([self.process.stdout], [], [], 120)
        banner = BANNER.search(self.process.stdout.readline()) if ready else None
        if banner is None:
            self.kill()
            raise RuntimeError(f"the proxy did not start:\n{self.log}")
        self.url, self.admin_url = (url.replace("0.0.0.0", "127.0.0.1") for url in banner.groups())
        self.s3 = Client(self.url, self.keys, self.ca)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status. Stopping a stopped proxy does nothing."""
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            self.kill()
            raise
        return self.process.returncode

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        """Kills the process, if it still runs, and starts another on the same ports."""
        self.kill()
        self.flags["listen"] = self.url.partition("://")[2]
        self.flags["admin_listen"] = self.admin_url.partition("://")[2]
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._ports.close()
        assert not re.search(r"^thread .* panicked at", self.log, re.MULTILINE), self.log

    @property
    def log(self) -> str:
        return Path(self.stderr.name).read_text(errors="replace")

    def post(self, route: str, document: object, headers: Headers = None) -> Response:
        """Calls a training route, signed with the proxy's keys."""
        return self.s3.post(route, document, headers)

    def admin(self, method: str, route: str, body: object = None) -> Response:
        """Calls an admin route. Bytes are sent as a Wasm module, anything else as JSON."""
        headers = {"authorization": f"Bearer {self.admin_token}"} if self.admin_token else {}
        if isinstance(body, bytes):
            headers["content-type"], data = "application/wasm", body
        elif body is None:
            data = b""
        else:
            headers["content-type"], data = "application/json", json.dumps(body).encode()
        return Client(self.admin_url, ca=self.ca, timeout=600).request(method, route, headers, data)

    def cli(self, *args: object) -> subprocess.CompletedProcess[str]:
        """Runs `awning ARGS --admin URL` against this proxy."""
        env = {"AWNING_ADMIN_TOKEN": self.admin_token, "AWS_CA_BUNDLE": self.ca}
        given = {name: str(value) for name, value in env.items() if value}
        return run_awning(*args, "--admin", self.admin_url, env=given)

    def status(self) -> Any:
        return self.admin("GET", "/status").ok().json()

    def set_policy(self, name: str, **params: object) -> Any:
        return self.admin("PUT", "/policy", {"name": name, "params": params}).ok().json()

    def invalidate(self, bucket: str, prefix: str = "") -> Any:
        return self.admin("POST", "/invalidate", {"bucket": bucket, "prefix": prefix}).ok().json()

    def metrics(self) -> Metrics:
        return Metrics(self.admin("GET", "/metrics").ok().body.decode())

    def metric(self, name: str, /, **labels: object) -> float:
        """The sum of the series that carry these labels."""
        return self.metrics().total(name, **labels)

    def fetches(self) -> int:
        """GetObject requests made of the origin so far."""
        return int(self.metric("awning_origin_requests_total", op="GetObject"))

    def fetched_bytes(self) -> int:
        """The bytes of objects that the origin has sent so far."""
        return int(self.metric("awning_origin_bytes_total", op="GetObject"))

    def resident_peak(self) -> int:
        """The most memory that the process has had resident, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def command_line(flags: Mapping[str, object]) -> list[str]:
    arguments = []
    for name, given in flags.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                arguments.append(flag)
            elif value is not None and value is not False:
                arguments += [flag, str(value)]
    return arguments
