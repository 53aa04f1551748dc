"""Starts `awning serve`, and speaks to the routes that are not S3 with the standard library."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    endpoint: str
    admin: str

    def post(self, route: str, **body: object) -> Any:
        """Calls one of the training routes: /job, /plan or /importance."""
        return json.loads(_request("POST", self.endpoint, route, body))

    def set_policy(self, name: str) -> None:
        """Does what `awning policy set NAME` does."""
        _request("PUT", self.admin, "/policy", {"name": name})

    def metric(self, name: str, label: str = "") -> int:
        """Sums the series of a metric in /metrics that have `label`, such as `source="hit"`."""
        text = _request("GET", self.admin, "/metrics").decode()
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        return round(sum(float(value) for labels, value in series if label in labels))


@contextmanager
def serve(binary: Path, origin: Path, memory: int, policy: str) -> Iterator[Server]:
    """Runs a proxy on free loopback ports, whatever AWNING_* settings the shell holds."""
    command = [str(binary), "serve", "--origin", str(origin), "--memory", str(memory)]
    command += ["--policy", policy, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWNING_")}
    log = origin.with_name("awning.log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors, text=True) as run,
    ):
        try:
            assert run.stdout is not None
            urls = re.findall(r"http://\S+", run.stdout.readline())
            if len(urls) != 2:
                raise ServerError(f"the proxy did not start: {log.read_text().strip()}")
            yield Server(*urls)
        finally:
            run.terminate()


def _request(method: str, base: str, route: str, body: object = None) -> bytes:
    with closing(HTTPConnection(urlsplit(base).netloc, timeout=60)) as connection:
        payload = None if body is None else json.dumps(body).encode()
        connection.request(method, route, payload, {"Content-Type": "application/json"})
        response = connection.getresponse()
        reply = response.read()
    if response.status != 200:
        raise ServerError(f"{method} {route} answered {response.status}: {reply.decode()}")
    return reply
