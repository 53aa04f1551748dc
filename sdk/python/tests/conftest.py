"""A proxy that a module's tests share, which the package finds through the environment."""

import gc
import os

import pytest
from samples import lay_out, numbered

from harness import Proxy

# Or a forked worker may collect an earlier test's proxy, and delete its log a second time.
os.register_at_fork(before=gc.collect)

# No test needs the Hugging Face Hub. The scripts that tests run inherit this too.
os.environ.update(
    HF_ENDPOINT="http://127.0.0.1:9",
    HF_TOKEN="unused",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)


@pytest.fixture(scope="module")
def shared_proxy(origin):
    with Proxy(origin) as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy, monkeypatch):
    monkeypatch.setenv("AWNING_ENDPOINT", shared_proxy.url)
    return shared_proxy


@pytest.fixture
def small_proxy(serve, origin, monkeypatch):
    """A proxy of the test's own, whose cache holds about a quarter of `url`."""
    proxy = serve(origin, memory="1MiB")
    monkeypatch.setenv("AWNING_ENDPOINT", proxy.url)
    return proxy


@pytest.fixture(scope="module")
def url(origin):
    """1,001 samples of 4 KiB, which no test changes."""
    return f"s3://{lay_out(origin, numbered(1001), 4096)}/train"
