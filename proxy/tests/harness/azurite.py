"""Microsoft's emulator of Azure Blob Storage. What Azure calls a container is a bucket here."""

import base64
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

from azure.storage.blob import BlobServiceClient

from harness.process import clean_env, free_port, wait_for_start

FLAGS = ("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")


class Azurite:
    """Runs Azurite in memory from construction until `stop`, or the end of a `with`.

    It ignores `startFrom` in a listing, which Azure itself honours.
    """

    account = "awningtest"
    key = base64.b64encode(b"a dummy key for the Azurite test").decode()

    def __init__(self) -> None:
        program = shutil.which("azurite-blob")
        if program is None:
            raise FileNotFoundError("azurite-blob is missing: run `.ci/setup`, then `. .ci/env`")
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}/{self.account}"
        self.env = {
            "AZURE_STORAGE_ACCOUNT_NAME": self.account,
            "AZURE_STORAGE_ACCOUNT_KEY": self.key,
            "AZURE_STORAGE_ENDPOINT": self.endpoint,
        }
        credential = {"account_name": self.account, "account_key": self.key}
        self.client = BlobServiceClient(
            self.endpoint, credential, retry_total=0, use_env_settings=False
        )
        self.directory = Path(tempfile.mkdtemp(prefix="azurite-"))
        self.log = self.directory / "azurite.log"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [program, "--blobHost", "127.0.0.1", "--blobPort", str(self.port), *FLAGS],
                env=clean_env({"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for_start(self.serving, self.stop, "Azurite")

    def serving(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"Azurite exited:\n{self.log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def make_bucket(self, name: str, public: bool = False) -> None:
        self.client.create_container(name, public_access="container" if public else None)

    def put(self, bucket: str, key: str, data: bytes, **options: Any) -> None:
        """The options are those of `upload_blob`, such as `content_type` and `metadata`."""
        self.client.get_blob_client(bucket, key).upload_blob(data, overwrite=True, **options)

    def get(self, bucket: str, key: str) -> bytes:
        return self.client.get_blob_client(bucket, key).download_blob().readall()

    def keys(self, bucket: str) -> list[str]:
        return [blob.name for blob in self.client.get_container_client(bucket).list_blobs()]

    def stop(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
