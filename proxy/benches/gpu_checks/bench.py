"""What every check is given: a proxy over a folder, and the device to use."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

import awning
from harness import Keys, Proxy

KEYS = Keys("bench-access", "bench-secret-key")


@dataclass(frozen=True)
class Bench:
    proxy: Proxy
    folder: Path
    device: torch.device
    small: bool

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def client(self) -> awning.Client:
        return client_of(self.proxy)

    def write(self, bucket: str, objects: Mapping[str, bytes]) -> None:
        for key, body in objects.items():
            path = self.folder / "origin" / bucket / key
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(body)

    def numbers(self, bucket: str, count: int) -> awning.Dataset:
        """A new dataset in which each sample is its own index."""
        self.write(bucket, {f"{number:06}": str(number).encode() for number in range(count)})
        return awning.Dataset(f"s3://{bucket}", lambda _, body: int(body), client=self.client())

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()


def client_of(proxy: Proxy) -> awning.Client:
    return awning.Client(proxy.url, access_key=KEYS.access, secret_key=KEYS.secret)


def require(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"it is not true that {claim}")


def occupy_gpu() -> torch.cuda.Event:
    """Queues about half a second of work on the current stream. The event follows that work."""
    torch.cuda._sleep(1_000_000_000)  # type: ignore[no-untyped-call]
    done = torch.cuda.Event()  # type: ignore[no-untyped-call]
    done.record()
    return done
