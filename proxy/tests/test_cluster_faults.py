"""Nodes and Valkey come and go under load. No read may fail on a node that lives, or be wrong."""

import signal

import pytest
from cluster_load import KEYS, SIZE, Load, wait_for_pooling
from samples import Job, body_of, lay_out, numbered

from harness import wait_until
from harness.cluster import LEASE_SECONDS, Cluster, address, reachable
from harness.valkey import Valkey, watched

# For tests that send only what `Load` does, which must succeed even if a stall ends a lease.
BRIEF = "1500ms"


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path / "valkey") as valkey:
        yield valkey


@pytest.fixture
def lease():
    return f"{LEASE_SECONDS}s"


@pytest.fixture
def cluster(root, valkey, lease):
    with Cluster(root, valkey.url, cluster_lease=lease, policy="lru") as cluster:
        cluster.grow(3)
        yield cluster


@pytest.mark.parametrize("lease", [BRIEF])
def test_a_node_is_killed_one_is_added_one_restarts_and_one_leaves(cluster, root):
    killed, leaving, _ = cluster.nodes
    with Load(root, cluster.nodes) as load:
        load.advance()
        load.spare(killed)
        killed.kill()
        load.advance()
        cluster.settle()

        load.add(cluster.start())
        load.advance()
        cluster.settle()
        killed.restart()
        load.advance()
        cluster.settle()

        load.spare(leaving)
        assert leaving.stop() == 0
        load.advance()
    wait_for_pooling(cluster, load.bucket)


def test_a_node_that_is_told_to_stop_gives_up_its_lease(root, valkey):
    with Cluster(root, valkey.url, cluster_lease="1h") as cluster:
        leaving = cluster.start()
        wait_until(lambda: reachable(leaving), "the node to join")
        assert leaving.stop() == 0
        successor = cluster.start()
        assert wait_until(lambda: reachable(successor), "the next node to join") == {
            address(successor)
        }


def test_a_frozen_node_is_skipped_and_serves_nothing_stale_when_it_thaws(cluster, root):
    with Load(root, cluster.nodes) as load:
        cluster.nodes[0].s3.put(load.bucket, "held", b"old").ok()
        frozen = cluster.owner(load.bucket, "held")
        others = [node for node in cluster.nodes if node is not frozen]
        load.spare(frozen)
        frozen.process.send_signal(signal.SIGSTOP)
        assert [node.s3.get(load.bucket, "held").ok().body for node in others] == [b"old"] * 2
        others[0].s3.put(load.bucket, "held", b"new").ok()
        load.advance()
        cluster.settle(*others)

        # This request waits in the socket, and races the node's next heartbeat.
        waiting = frozen.s3.connect()
        waiting.request("GET", f"/{load.bucket}/held")
        frozen.process.send_signal(signal.SIGCONT)
        assert waiting.getresponse().read() == b"new"
        waiting.close()
        load.advance()
        cluster.settle()
        assert [node.s3.get(load.bucket, "held").body for node in cluster.nodes] == [b"new"] * 3
    wait_for_pooling(cluster, load.bucket)


@pytest.mark.parametrize("outage", ["brief", "past the leases"])
@pytest.mark.parametrize("lease", [BRIEF])
def test_valkey_comes_back_empty(cluster, valkey, root, outage):
    with Load(root, cluster.nodes) as load:
        load.advance()
        valkey.stop()
        if outage != "brief":
            wait_until(lambda: cluster.total("awning_cluster_leased") == 0, "the leases to lapse")
            load.advance()
            assert all(node.status()["cluster"]["error"] for node in cluster.nodes)
        valkey.start()
        load.add(cluster.start())
        load.advance()
        cluster.settle()
        load.advance()
    wait_for_pooling(cluster, load.bucket)


def test_jobs_and_the_policy_outlast_valkey(cluster, valkey, root):
    first, second, third = cluster.nodes
    first.set_policy("carousel", fetch=0.5)
    job = Job(second.s3, lay_out(root, numbered(200)))
    job.train(0)
    frozen = job.plan(1)

    valkey.stop()
    wait_until(lambda: cluster.total("awning_cluster_leased") == 0, "the leases to lapse")
    unavailable = (503, "ClusterUnavailable")
    for node in cluster.nodes:
        job.client = node.s3
        assert job.plan(1) == frozen
        job.step(frozen["ids"][:32])
    assert job.post("/plan", epoch=2).error == unavailable
    assert job.send(job="another").error == unavailable
    assert third.admin("PUT", "/policy", {"name": "lru"}).error == unavailable

    valkey.start()
    (late,) = cluster.grow()
    wait_until(lambda: [it["scored"] for it in late.status()["jobs"]] == [200], "the job's copy")
    wait_until(lambda: late.status()["policy"]["name"] == "carousel", "the policy")
    plans = []
    for node in reversed(cluster.nodes):
        job.client = node.s3
        assert job.plan(1) == frozen
        plans.append(job.plan(2))
    assert plans == plans[:1] * 4
    assert plans[0]["policy"] == "carousel"


def test_a_new_node_that_is_first_at_an_empty_valkey_wipes_out_nothing(cluster, valkey, root):
    elders = cluster.nodes
    elders[0].set_policy("lfu")
    job = Job(elders[0].s3, lay_out(root, numbered(200)), sampling="carousel")
    job.train(0)
    frozen = job.plan(1)
    for node in elders:
        node.process.send_signal(signal.SIGSTOP)
    valkey.stop()
    valkey.start()
    newcomer = cluster.start()
    cluster.settle(newcomer)
    job.client = newcomer.s3
    assert job.post("/plan", epoch=1).status in (404, 503)

    for node in elders:
        node.process.send_signal(signal.SIGCONT)
    cluster.settle()
    wait_until(lambda: newcomer.status()["jobs"], "the job's copy")
    assert job.plan(1) == frozen
    wait_until(lambda: {it.status()["policy"]["name"] for it in cluster.nodes} == {"lfu"}, "lfu")


def test_a_node_that_the_origin_refuses_fails_no_read_elsewhere(minio, valkey):
    bucket = minio.bucket({key: body_of(key) for key in KEYS[:20]})
    with Cluster(minio, valkey.url, cluster_lease=BRIEF) as cluster:
        sound = cluster.start()
        cluster.grow(env=cluster.options["env"] | {"AWS_SECRET_ACCESS_KEY": "long-since-expired"})
        for key in KEYS[:20]:
            assert sound.s3.get(bucket, key).ok().body == body_of(key)


def test_a_node_serves_before_valkey_is_up_and_joins_later(root, valkey):
    bucket = lay_out(root, KEYS, SIZE)
    valkey.stop()
    with Cluster(root, valkey.url, cluster_lease=BRIEF) as cluster:
        for node in (cluster.start(), cluster.start()):
            assert node.s3.get(bucket, KEYS[0]).body == body_of(KEYS[0], SIZE)
            wait_until(lambda node=node: "Valkey" in node.log, "a warning")
        valkey.start()
        wait_for_pooling(cluster, bucket)


def test_the_nodes_follow_sentinel_to_a_new_primary(root, tmp_path):
    with watched(tmp_path) as (url, primary), Cluster(root, url, cluster_lease=BRIEF) as cluster:
        with Load(root, cluster.grow(2)) as load:
            load.advance()
            primary.stop()
            load.add(cluster.start())
            cluster.settle()
            load.advance()
        wait_for_pooling(cluster, load.bucket)
