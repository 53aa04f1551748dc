"""A real S3 server to stand behind the proxy, and to say what S3 would answer."""

import itertools
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from harness.client import Client
from harness.process import clean_env, free_port, wait_for_start
from harness.signing import Keys
from harness.tls import Certificate


class Minio:
    """Runs MinIO over `directory` from construction until `stop`, or the end of a `with`.

    With a `domain`, it also takes the bucket from a host name of the form `BUCKET.DOMAIN`.
    """

    keys = Keys("origin-access", "origin-secret-key")

    def __init__(self, directory: Path, tls: Certificate | None = None, domain: str = "") -> None:
        program = shutil.which("minio")
        if program is None:
            raise FileNotFoundError("minio is missing: run `.ci/setup`, then `. .ci/env`")
        self.data = directory / "data"
        self.data.mkdir(parents=True, exist_ok=True)
        self.log = directory / "minio.log"
        address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{address}"
        self.ca = tls.ca if tls else None
        self.s3 = Client(self.url, self.keys, self.ca)
        self.numbers = itertools.count()
        certs = tls.cert.parent if tls else directory / "certs"
        env = {
            "MINIO_ROOT_USER": self.keys.access,
            "MINIO_ROOT_PASSWORD": self.keys.secret,
            "MINIO_DOMAIN": domain,
            "MINIO_BROWSER": "off",
            "MINIO_SCANNER_SPEED": "slowest",
            "MINIO_DRIVE_SYNC": "off",
            # Without this, MinIO sizes its buffers for a machine that it has to itself.
            "MINIO_CI_CD": "1",
        }
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [program, "server", "--quiet", "--address", address, "-S", certs, self.data],
                env=clean_env(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for_start(self.serving, self.stop, "MinIO")

    def serving(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"MinIO exited:\n{self.log.read_text()}")
        try:
            return self.s3.request("GET", "/").status == 200
        except OSError:
            return False

    def bucket(self, objects: Mapping[str, bytes] | None = None) -> str:
        """Creates a bucket with a new name and these objects."""
        name = f"bucket-{next(self.numbers)}"
        self.s3.request("PUT", f"/{name}").ok()
        self.fill(name, objects or {})
        return name

    def fill(self, bucket: str, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: self.s3.put(bucket, key, objects[key]).ok(), objects))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
