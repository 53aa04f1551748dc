"""An origin of each kind, all on loopback, and the flags that put one proxy before them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from samples import write
from sharded import Data

from harness import FaultyOrigin, Minio
from harness.azurite import Azurite
from harness.gcs import Gcs
from harness.hub import Hub
from soak_parts.datasets import datasets

KINDS = ("default", "s3", "folder", "azure", "gcs", "hub")
UNLIMITED = 10**9


@dataclass(frozen=True)
class Bucket:
    name: str
    kind: str
    datasets: Mapping[str, Data]

    @property
    def has_faults(self) -> bool:
        return self.kind in ("default", "s3")


@dataclass(frozen=True)
class Origins:
    minio: Minio
    faulty: FaultyOrigin
    """The relay to MinIO, which is the proxy's `--origin` and also stands behind one `--bucket`."""
    buckets: list[Bucket]
    """The first is at the default origin."""
    flags: list[str]
    env: dict[str, str]


def files(held: Mapping[str, Data]) -> dict[str, bytes]:
    return {key: body for data in held.values() for key, body in data.objects.items()}


@contextmanager
def start_origins(folder: Path, scale: float) -> Iterator[Origins]:
    held = {kind: datasets(seed, scale) for seed, kind in enumerate(KINDS)}
    with (
        Minio(folder / "minio") as minio,
        FaultyOrigin(minio) as faulty,
        Azurite() as azure,
        Gcs() as gcs,
        Hub() as hub,
    ):
        for kind, store in ("azure", azure), ("gcs", gcs):
            store.make_bucket("soak")
            for key, body in files(held[kind]).items():
                store.put("soak", key, body)
        hub.commit("owner/soak", files(held["hub"]))
        hub.limit(api=UNLIMITED, resolvers=UNLIMITED)
        urls = {
            "s3": f"{faulty.url}/{minio.bucket(files(held['s3']))}",
            "folder": folder / write(folder, "files", files(held["folder"])),
            "azure": "az://soak",
            "gcs": "gs://soak",
            "hub": "hf://datasets/owner/soak",
        }
        env = azure.env | {
            "GOOGLE_SERVICE_ACCOUNT": str(gcs.service_account_file(folder)),
            "STORAGE_EMULATOR_HOST": gcs.endpoint,
            "HF_ENDPOINT": hub.endpoint,
        }
        default = Bucket(minio.bucket(files(held["default"])), "default", held["default"])
        buckets = [default, *(Bucket(f"at-{kind}", kind, held[kind]) for kind in urls)]
        flags = [f"at-{kind}={url}" for kind, url in urls.items()]
        yield Origins(minio, faulty, buckets, flags, env)
