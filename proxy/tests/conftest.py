"""Buckets behind long-lived proxies, for the many tests that need no flags of their own."""

import pytest
from browsing import browser, visit  # noqa: F401

from harness import Keys, Proxy
from harness.store import Store

KEYS = Keys("client-access", "client-secret-key")
# Room for all that the tests read, and no expiry, so that a second read is always a hit.
ROOMY = {"keys": KEYS, "memory": "1GiB", "ttl": "forever", "domain": "s3.test"}


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared") / "origin"
    root.mkdir()
    return root


@pytest.fixture(scope="session")
def directory_proxy(shared_root):
    with Proxy(shared_root, **ROOMY) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def minio_proxy(minio):
    with Proxy(minio, partitions=2, **ROOMY) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def proxy(origin):
    """A proxy with no keys, which a module's tests share."""
    with Proxy(origin) as proxy:
        yield proxy


@pytest.fixture
def directory_store(directory_proxy, shared_root):
    return Store.new(directory_proxy, shared_root)


@pytest.fixture
def minio_store(minio_proxy, minio):
    return Store.new(minio_proxy, minio)


@pytest.fixture(params=["minio", "directory"])
def store(request):
    """An empty bucket, once at each kind of origin."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture(params=["minio", "directory"])
def new_store(request, serve, root):
    """Like `store`, behind a proxy of its own that takes the given flags."""
    origin = request.getfixturevalue("minio") if request.param == "minio" else root
    return lambda **flags: Store.new(serve(origin, **flags), origin)


@pytest.fixture
def faulty_store(serve, faulty, minio):
    """A bucket in MinIO, behind `faulty` and a proxy that takes the given flags."""
    return lambda **flags: Store.new(serve(faulty, **flags), minio)
