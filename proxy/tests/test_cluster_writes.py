"""A write through any node is seen by the next read on every node."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import frames

from harness import MIB, FaultyOrigin, Hold
from harness.cluster import pooled
from harness.store import Bucket, Store, noise


@pytest.fixture(scope="module")
def relay(minio):
    with FaultyOrigin(minio) as relay:
        yield relay


@pytest.fixture(scope="module")
def cluster(relay, tmp_path_factory):
    with pooled(relay, tmp_path_factory.mktemp("cluster"), 3) as cluster:
        yield cluster


@pytest.fixture
def store(cluster, minio):
    return Store.new(cluster.nodes[0], minio)


@pytest.fixture
def views(cluster, store):
    """One bucket, through each node."""
    return [Bucket(node.s3, store.name) for node in cluster.nodes]


def assert_everywhere(views, key, body):
    """Also leaves the object and the listing cached, for the next write to invalidate."""
    for view in views:
        reply = view.get(key)
        (frame,) = frames(view.s3.post("/batch", {"bucket": view.name, "keys": [key]}))
        if body is None:
            assert (reply.status, view.head(key).status, frame.status) == (404, 404, 404)
        else:
            is_right = reply.ok().body == frame.body == body
            assert is_right, reply
            assert view.head(key).headers["content-length"] == str(len(body))
        assert (key in view.listing()) == (body is not None)


def test_every_kind_of_write_through_every_node(views):
    views[0].put("source", b"copied").ok()
    for number, view in enumerate(views):
        assert_everywhere(views, "a", None)
        view.put("a", noise(100, number)).ok()
        assert_everywhere(views, "a", noise(100, number))
        view.copy("source", "a").ok()
        assert_everywhere(views, "a", b"copied")
        view.delete("a").ok()
        assert_everywhere(views, "a", None)
        view.put_in_parts("a", [noise(200, number)]).ok()
        assert_everywhere(views, "a", noise(200, number))
        view.delete_many(["a", "b"]).ok()


def test_no_node_serves_a_block_of_an_overwritten_large_object(views):
    for number, view in enumerate(views[:2]):
        body = noise(9 * MIB, number)
        view.put("large", body).ok()
        for reader in views:
            assert reader.get("large", {"range": "bytes=-100"}).body == body[-100:]
        assert_everywhere(views, "large", body)


def test_invalidate_reaches_every_node(cluster, store, views):
    for number, node in enumerate(cluster.nodes):
        keys = [f"behind/{number}/{key}" for key in "abcdef"]
        for body in (b"old", b"new"):
            for key in keys:
                store.plant(key, body)
            node.invalidate(store.name, "behind/")
            for key in keys:
                assert_everywhere(views, key, body)


def test_a_fetch_that_began_before_a_write_elsewhere_does_not_land_after_it(
    cluster, relay, store, views
):
    store.plant("raced", b"old")
    owner = cluster.owner(store.name, "raced")
    reader, writer = (node for node in cluster.nodes if node is not owner)
    owner.invalidate(store.name, "raced")
    relay.inject(hold := Hold(), "GET", "raced", times=1)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(reader.s3.get, store.name, "raced")
        assert hold.reached.wait(60)
        writer.s3.put(store.name, "raced", b"new").ok()
        hold.release.set()
        assert early.result().body in (b"old", b"new")
    assert_everywhere(views, "raced", b"new")
