"""A write calls only the nodes that may hold something of its object, and misses none of those."""

import signal
import time
from threading import Timer

import pytest
from samples import Job, body_of, lay_out, numbered, shard, write

from harness import wait_until
from harness.cluster import LEASE_SECONDS, Cluster
from harness.store import Bucket
from harness.valkey import Valkey

NOTICES = "awning_peer_notices_total"


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as valkey:
        yield valkey


@pytest.fixture(scope="module")
def nodes(origin, valkey):
    with Cluster(origin, valkey.url) as cluster:
        cluster.grow(5)
        yield cluster


@pytest.fixture
def cluster(nodes, origin):
    """For a lease after it has connected to Valkey, a node calls all others."""
    nodes.settle()
    bucket = lay_out(origin, [])
    wait_until(lambda: not any(calls(node, bucket, "unread") for node in nodes.nodes), "a lease")
    return nodes


def calls(node, bucket, key, body=b"new"):
    """Writes an object, and counts the nodes that were told."""
    before = node.metric(NOTICES)
    node.s3.put(bucket, key, body).ok()
    return node.metric(NOTICES) - before


def test_a_checkpoint_beside_the_data_that_all_nodes_cache_calls_none(cluster, origin):
    keys = [f"train/{at % 100}/{at}" for at in range(1000)]
    bucket = lay_out(origin, keys)
    writer = cluster.nodes[0]
    Job(writer.s3, bucket, prefix="train/").train(0)
    assert [calls(node, bucket, f"ckpt/1/{at}") for at, node in enumerate(cluster.nodes)] == [0] * 5
    assert calls(writer, bucket, keys[0]) == 4
    assert {node.s3.get(bucket, keys[0]).body for node in cluster.nodes} == {b"new"}

    owner = cluster.owner(bucket, "ckpt/1/0")
    for number, node in enumerate(cluster.nodes):
        assert calls(node, bucket, "ckpt/1/0", b"%d" % number) == (node is not owner)
        assert {it.s3.get(bucket, "ckpt/1/0").body for it in cluster.nodes} == {b"%d" % number}


@pytest.mark.parametrize("prefix", ["", "ckpt/", "ckpt/ste"])
def test_a_node_that_has_listed_a_folder_is_told_of_a_new_object_in_it(cluster, origin, prefix):
    bucket = lay_out(origin, ["ckpt/step-1"])
    writer, lister, *_ = cluster.nodes
    assert Bucket(lister.s3, bucket).listing(prefix=prefix) == ["ckpt/step-1"]
    assert calls(writer, bucket, "ckpt/step-2") == 1
    assert Bucket(lister.s3, bucket).listing(prefix=prefix) == ["ckpt/step-1", "ckpt/step-2"]


def test_a_dataset_that_was_listed_lately_is_listed_again_after_a_write(cluster, origin):
    bucket = lay_out(origin, numbered(3))
    writer, lister, *_ = cluster.nodes
    assert len(Job(lister.s3, bucket, job="dataset:one", prefix="train/").keys) == 3
    assert calls(writer, bucket, "train/new") == 1
    assert len(Job(lister.s3, bucket, job="dataset:two", prefix="train/").keys) == 4


def test_the_owner_of_a_group_is_told_that_its_shard_was_rewritten(cluster, origin):
    shards = {f"set/{at}.tar": shard({"a.bin": b"old"}) for at in range(10)}
    job = Job(cluster.nodes[0].s3, write(origin, "shards", shards), format="tar")
    job.read(list(range(10)))
    for key in shards:
        cluster.nodes[1].s3.put("shards", key, shard({"a.bin": b"new"})).ok()
    found = job.post("/batch", ids=list(range(10))).ok().body
    assert found.count(b"ShardChanged") == 10


@pytest.mark.parametrize("key", ["declared", "interested"])
def test_a_node_whose_interests_valkey_has_lost_revalidates(cluster, valkey, origin, key):
    bucket = lay_out(origin, ["held"])
    owner = cluster.owner(bucket, "held")
    # As a write would that a new master let by, before the node's next heartbeat.
    write(origin, bucket, {"held": b"unannounced"})
    valkey.call("DEL", "{awning}:" + key)
    wait_until(lambda: owner.s3.get(bucket, "held").body == b"unannounced", "a heartbeat")
    cluster.settle()
    writer = next(node for node in cluster.nodes if node is not owner)
    assert calls(writer, bucket, "held") == 1
    assert owner.s3.get(bucket, "held").body == b"new"


def test_a_write_calls_all_until_they_have_declared_again(cluster, valkey, origin):
    bucket = lay_out(origin, ["held"])
    owner = cluster.owner(bucket, "held")
    writer = next(node for node in cluster.nodes if node is not owner)
    owner.process.send_signal(signal.SIGSTOP)
    valkey.call("DEL", "{awning}:interested")
    Timer(0.5, owner.process.send_signal, [signal.SIGCONT]).start()
    assert calls(writer, bucket, "held") == 4
    assert owner.s3.get(bucket, "held").body == b"new"


def test_a_closed_connection_to_valkey_costs_no_trust(cluster, valkey, origin):
    bucket = lay_out(origin, ["held", *numbered(20)])
    owner = cluster.owner(bucket, "held")
    write(origin, bucket, {"held": b"behind its back"})
    valkey.call("CLIENT", "KILL", "TYPE", "normal")
    owner.post("/batch", {"bucket": bucket, "keys": numbered(20)}).ok()
    cluster.settle()
    assert owner.s3.get(bucket, "held").body == body_of("held")


def test_a_writer_that_has_just_reconnected_calls_every_node(cluster, valkey, origin):
    bucket = lay_out(origin, [])
    valkey.call("CLIENT", "KILL", "TYPE", "normal")
    time.sleep(LEASE_SECONDS / 2)
    assert calls(cluster.nodes[0], bucket, "unread") == 4


def test_what_a_node_read_while_it_could_not_declare_is_not_trusted(root, tmp_path):
    bucket = lay_out(root, ["known", "unknown"])
    with (
        Valkey(tmp_path / "valkey") as valkey,
        Cluster(root, valkey.url, cluster_lease="1h") as cluster,
    ):
        (node,) = cluster.grow()
        node.s3.get(bucket, "known").ok()
        valkey.call("ACL", "SETUSER", "default", "-evalsha")
        node.s3.get(bucket, "unknown").ok()
        write(root, bucket, {"unknown": b"second"})
        assert node.s3.get(bucket, "unknown").body == b"second"

        write(root, bucket, {"unknown": b"the third"})
        valkey.call("ACL", "SETUSER", "default", "+evalsha")
        cluster.settle()
        assert node.s3.get(bucket, "unknown").body == b"the third"
        write(root, bucket, {"unknown": b"behind its back"})
        assert node.s3.get(bucket, "unknown").body == b"the third", "it trusts its cache again"
