"""Network partitions between real nodes. `test_cluster_partition.py` runs these in isolation."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_load import Load, wait_for_pooling
from samples import Job, lay_out, numbered

from harness import Keys, wait_until
from harness.cluster import LEASE_SECONDS, Cluster, address
from harness.network import Network, RemoteProxy
from harness.valkey import Valkey

KEYS = Keys("client-access", "client-secret-key")


@pytest.fixture(scope="module")
def network():
    return Network()


@pytest.fixture(scope="module")
def machines(origin, network, tmp_path_factory):
    with (
        Valkey(tmp_path_factory.mktemp("valkey"), host=network.HUB) as valkey,
        Cluster(origin, valkey.url, keys=KEYS) as cluster,
    ):
        for _ in range(3):
            cluster.start(RemoteProxy, machine=network.machine())
        yield cluster


@pytest.fixture
def cluster(machines):
    for node in machines.nodes:
        node.machine.heal()
    machines.settle()
    return machines


@pytest.fixture
def load(cluster, origin):
    with Load(origin, cluster.nodes) as load:
        load.advance()
        yield load
        for node in cluster.nodes:
            node.machine.heal()
        cluster.settle()
        load.advance()
    wait_for_pooling(cluster, load.bucket)


def owner_and_others(cluster, bucket):
    cluster.nodes[0].s3.put(bucket, "held", b"old").ok()
    owner = cluster.owner(bucket, "held")
    return owner, [node for node in cluster.nodes if node is not owner]


def held(cluster, bucket):
    return {node.s3.get(bucket, "held").ok().body for node in cluster.nodes}


def test_a_write_waits_until_a_node_that_is_cut_off_has_lost_its_lease(cluster, load):
    lost, others = owner_and_others(cluster, load.bucket)
    load.writers = others
    lost.machine.unplug()
    others[0].s3.put(load.bucket, "held", b"new").ok()
    assert lost.metric("awning_cluster_leased") == 0
    assert held(cluster, load.bucket) == {b"new"}
    assert lost.s3.put(load.bucket, "refused", b"").status == 503
    assert others[0].s3.get(load.bucket, "refused").status == 404
    cluster.settle(*others)
    load.advance()

    others[1].s3.put(load.bucket, "held", b"newer").ok()
    lost.machine.heal()
    cluster.settle()
    assert held(cluster, load.bucket) == {b"newer"}


def test_a_node_that_is_cut_off_trusts_its_cache_for_one_lease_at_most(cluster, origin):
    bucket = lay_out(origin, [])
    lost, _ = owner_and_others(cluster, bucket)
    lost.machine.unplug()
    (origin / bucket / "held").write_bytes(b"changed behind all nodes")
    time.sleep(LEASE_SECONDS)
    assert lost.s3.get(bucket, "held").body == b"changed behind all nodes"


def test_nodes_that_reach_only_valkey_still_see_each_others_writes(cluster, load):
    _, others = owner_and_others(cluster, load.bucket)
    for node in cluster.nodes:
        node.machine.cut_from_machines()
    for number, node in enumerate(others):
        node.s3.put(load.bucket, "held", b"%d" % number).ok()
        assert held(cluster, load.bucket) == {b"%d" % number}
    load.advance()
    assert cluster.total("awning_peer_failures_total") > 0


def test_a_node_that_reaches_only_its_peers(cluster, load):
    lost, others = owner_and_others(cluster, load.bucket)
    lost.machine.cut_from_hub()
    cluster.settle(*others)
    for node in others:
        node.s3.put(load.bucket, "held", address(node).encode()).ok()
        assert held(cluster, load.bucket) == {address(node).encode()}
    load.advance()


def test_a_write_through_a_node_without_valkey_reaches_a_node_that_joined_since(
    cluster, network, origin
):
    lost, *others = cluster.nodes
    lost.machine.cut_from_hub()
    cluster.settle(*others)
    newcomer = cluster.start(RemoteProxy, machine=network.machine())
    cluster.settle(*others, newcomer)
    keys = numbered(30)
    bucket = lay_out(origin, keys)

    def overwrite(key):
        newcomer.s3.get(bucket, key).ok()
        written = lost.s3.put(bucket, key, b"new")
        return written.status, newcomer.s3.get(bucket, key).body

    # All at once, since each write waits for Valkey in vain.
    with ThreadPoolExecutor(len(keys)) as pool:
        outcomes = set(pool.map(overwrite, keys))
    # A write may be refused, but if all were, this would show nothing.
    assert {(status, body) for status, body in outcomes if status != 503} == {(200, b"new")}
    newcomer.stop()


def test_a_leader_that_is_cut_off_makes_no_plan_of_its_own(cluster, origin):
    job = Job(cluster.nodes[0].s3, lay_out(origin, numbered(200)))
    job.train(0)
    frozen = job.plan(1)
    (entry,) = cluster.nodes[0].status()["jobs"]
    (lost,) = (node for node in cluster.nodes if address(node) == entry["leader"])
    lost.machine.unplug()
    job.client = lost.s3
    assert job.post("/plan", epoch=2).error == (503, "ClusterUnavailable")
    assert job.plan(1) == frozen
    job.step(frozen["ids"][:32])

    job.client = next(node for node in cluster.nodes if node is not lost).s3
    plan = job.plan(2)
    lost.machine.heal()
    cluster.settle()
    for node in cluster.nodes:
        job.client = node.s3
        assert (job.plan(1), job.plan(2)) == (frozen, plan)
    wait_until(lambda: len({it.status()["jobs"][0]["leader"] for it in cluster.nodes}) == 1)
