"""Fixtures for every pytest suite in the repository. `.pytest.ini` loads this as a plugin."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness.cloud import INSTANT, Body, Limits, Origin, cloud_origin
from harness.faults import FaultyOrigin
from harness.minio import Minio
from harness.process import ISOLATION, is_ambient
from harness.proxy import Proxy
from harness.tls import Authority


def pytest_configure() -> None:
    """Clients that run inside pytest must not find the developer's account either."""
    for name in list(os.environ):
        if is_ambient(name) and name not in ("AWNING_BIN", "AWNING_DEV"):
            del os.environ[name]
    os.environ.update(ISOLATION)


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def tls_minio(tmp_path_factory: pytest.TempPathFactory, authority: Authority) -> Iterator[Minio]:
    directory = tmp_path_factory.mktemp("tls-minio")
    with Minio(directory, authority.issue(directory / "certs")) as server:
        yield server


@pytest.fixture
def faulty(minio: Minio) -> Iterator[FaultyOrigin]:
    """MinIO behind a relay that records requests and injects faults."""
    with FaultyOrigin(minio) as origin:
        yield origin


@pytest.fixture
def cloud() -> Iterator[Callable[..., Origin]]:
    """Starts origins that count their requests and end with the test. By default none is slow."""
    with ExitStack() as stack:

        def start(objects: Mapping[str, bytes | Body], limits: Limits = INSTANT) -> Origin:
            return stack.enter_context(cloud_origin(objects, limits))

        yield start


@pytest.fixture
def root(tmp_path: Path) -> Path:
    """An empty directory origin."""
    path = tmp_path / "origin"
    path.mkdir()
    return path


@pytest.fixture(scope="module")
def origin(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A directory origin that a module's tests share."""
    return tmp_path_factory.mktemp("origin")


@pytest.fixture
def serve() -> Iterator[Callable[..., Proxy]]:
    """Starts proxies that end with the test. It takes the arguments of `Proxy`."""
    with ExitStack() as stack:

        def start(*args: Any, **options: Any) -> Proxy:
            proxy = stack.enter_context(Proxy(*args, **options))
            # pytest shows this only if the test fails.
            stack.callback(lambda: print(proxy.log))
            return proxy

        yield start
