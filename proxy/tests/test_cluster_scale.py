"""What keeps a large cluster's load off Valkey, and what Valkey's own troubles do to it."""

import re
import time
from contextlib import suppress
from threading import Event, Thread

import pytest
from samples import Job, chunks, lay_out, numbered, write
from sharded import KeylessJob, dataset
from test_cluster_jobs import DIVIDING, entry, through

from harness import MIB, wait_until
from harness.cluster import Cluster, address, pooled, reachable
from harness.store import Store
from harness.valkey import Valkey, sharded

LONG_KEYS = 300_000


def manifest(root, count=LONG_KEYS):
    """Only its first object exists. As a job, its keys take several pieces."""
    lines = "".join(f"{at * 7919 % 1000:03}/{at:024}\n" for at in range(count))
    return write(root, f"listed-{count}", {"manifest": lines.encode(), lines[:28]: b"x"})


def pieces_in(valkey):
    return valkey.call("KEYS", "{awning}:piece:*").split()


def test_a_large_job_lies_in_pieces_that_valkey_sends_once(root, tmp_path):
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        nodes = cluster.grow(6)
        job = KeylessJob(nodes[0].s3, manifest(root), manifest="manifest", sampling="uniform")
        plan = job.ids(0, count=100)
        assert [through(node, job).ids(0, count=100) for node in nodes] == [plan] * 6
        wait_until(lambda: all(entry(node, job) for node in nodes), "the job to spread")
        lengths = [int(valkey.call("STRLEN", key)) for key in pieces_in(valkey)]
        assert max(lengths) == 2 * MIB < sum(lengths) / 4
        sent = re.findall(r"total_net_output_bytes:(\d+)", valkey.call("INFO", "stats"))[0]
        assert int(sent) < 1.2 * sum(lengths)
        assert valkey.call("HGET", "{awning}:settings", "protocol") == "2"

        nodes[1].admin("DELETE", f"/jobs/{job.name}").ok()
        assert pieces_in(valkey) == []


def test_the_nodes_pass_a_small_job_on_to_each_other(root, tmp_path):
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        nodes = cluster.grow(6)
        job = KeylessJob(nodes[0].s3, manifest(root, 20_000), manifest="manifest")
        assert [entry(node, job)["held"] for node in nodes] == [20_000] * 6
        stored = sum(int(valkey.call("STRLEN", key)) for key in pieces_in(valkey))
        assert cluster.total("awning_log_bytes_total", **{"from": "valkey"}) == stored
        assert cluster.total("awning_log_bytes_total", **{"from": "peer"}) > 3 * stored


def test_a_full_valkey_says_so_and_keeps_the_cluster_and_its_jobs(root, tmp_path):
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        one, other = cluster.grow(2)
        job = Job(one.s3, lay_out(root, numbered(500)))
        plan, before = job.ids(0), pieces_in(valkey)
        valkey.call("CONFIG", "SET", "maxmemory", 8 * MIB)
        large = {"job": "large", "bucket": manifest(root, 2 * LONG_KEYS), "manifest": "manifest"}
        reply = wait_until(
            lambda: (it := one.post("/job", large)).status != 202 and it, "an answer"
        )
        assert reply.error == (503, "ClusterUnavailable")
        assert "is full; raise its maxmemory" in reply.json()["error"]["message"]
        assert sorted(pieces_in(valkey)) == sorted(before)
        valkey.call("CONFIG", "SET", "maxmemory", 1)
        cluster.grow()
        assert through(other, job).ids(0) == plan


def test_a_piece_that_valkey_has_evicted_is_named_as_the_cause(root, tmp_path):
    with Valkey(tmp_path / "valkey") as valkey, Cluster(root, valkey.url) as cluster:
        (first,) = cluster.grow()
        job = Job(first.s3, lay_out(root, numbered(500)))
        first.stop()
        valkey.call("DEL", pieces_in(valkey)[0])
        (second,) = cluster.grow()
        reply = through(second, job).post("/plan", epoch=0)
        assert reply.error == (503, "ClusterUnavailable")
        assert "must not evict keys" in reply.json()["error"]["message"]
        second.admin("DELETE", f"/jobs/{job.name}").ok()
        assert through(second, job).send().status == 200


def test_a_job_expires_only_once_it_is_idle_on_every_node(root, tmp_path):
    with pooled(root, tmp_path, 2, job_expiry="4s") as cluster:
        leader, reader = cluster.nodes
        job = through(reader, Job(leader.s3, lay_out(root, numbered(20))))
        cluster.start()
        for _ in range(40):
            job.read([0])
            time.sleep(0.25)
        wait_until(lambda: not any(entry(node, job) for node in cluster.nodes), "the job to go")


def test_the_job_that_gives_way_is_not_one_that_another_node_reads(root, tmp_path):
    bucket = lay_out(root, numbered(20))
    with pooled(root, tmp_path, 2, max_jobs=2) as cluster:
        leader, reader = cluster.nodes
        for name in ("dataset:read", "dataset:idle"):
            leader.post("/job", {"job": name, "bucket": bucket}).ok()
        time.sleep(0.5)
        reader.post("/batch", {"job": "dataset:read", "ids": [0]}).ok()
        leader.post("/job", {"job": "new", "bucket": bucket}).ok()
        assert leader.post("/stats", {"job": "dataset:read"}).status == 200
        wait_until(
            lambda: leader.post("/stats", {"job": "dataset:idle"}).status == 404, "the job to go"
        )


def test_moving_the_slot_keeps_the_state_whole(root, tmp_path):
    with sharded(tmp_path) as shards:
        slot = int(shards[0].call("CLUSTER", "KEYSLOT", "{awning}:"))
        source, target = shards if slot < 8192 else shards[::-1]
        with Cluster(root, f"redis+cluster://{source.address}") as cluster:
            one, other = cluster.grow(2)
            job = Job(one.s3, lay_out(root, numbered(500)))
            plan, era = job.ids(0), source.call("HGET", "{awning}:settings", "era")
            names = [shard.call("CLUSTER", "MYID") for shard in (source, target)]
            target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", names[0])
            source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", names[1])
            wait_until(lambda: reachable(one) is None, "heartbeats to be held off")
            for key in source.call("CLUSTER", "GETKEYSINSLOT", slot, 1000).split():
                assert source.call("MIGRATE", target.host, target.port, key, 0, 30_000) == "OK"
            for shard in (target, source):
                shard.call("CLUSTER", "SETSLOT", slot, "NODE", names[1])
            cluster.settle()
            assert target.call("HGET", "{awning}:settings", "era") == era
            assert through(other, job).ids(0) == plan


def test_a_write_that_commits_after_its_node_died_does_not_stay_stale(minio, faulty, tmp_path):
    reached = Event()
    faulty.inject(lambda _: reached.set() or time.sleep(5), "PUT", "late")
    with pooled(faulty, tmp_path, 2) as cluster:
        store = Store.new(cluster.nodes[0], minio)
        store.plant("late", b"old")
        owner = cluster.owner(store.name, "late")
        (writer,) = (node for node in cluster.nodes if node is not owner)

        def put():
            with suppress(OSError):
                writer.s3.put(store.name, "late", b"new")

        Thread(target=put).start()
        assert reached.wait(60)
        writer.kill()
        assert owner.s3.get(store.name, "late").body == b"old"
        store.plant("late", b"new")
        wait_until(lambda: owner.s3.get(store.name, "late").body == b"new", "the new object")


@pytest.mark.parametrize(
    ("kind", "sampling", "job_memory"),
    [("tar", "stream", DIVIDING), ("parquet", "stream", "1GiB"), ("tokens", "auto", DIVIDING)],
)
def test_ranks_read_their_own_nodes_groups_and_each_byte_is_fetched_once(
    cloud, tmp_path, kind, sampling, job_memory
):
    data = dataset(kind)
    origin = cloud(data.objects)
    data.index(origin)
    with pooled(origin, tmp_path, 3, memory=data.size // 10, job_memory=job_memory) as cluster:
        nodes = cluster.nodes
        job, before = data.job(nodes[0], sampling=sampling), origin.counts()
        places = [{"machine": address(node)} for node in nodes]
        shares = [
            through(node, job).ids(0, rank=rank, world=3, places=places)
            for rank, node in enumerate(nodes)
        ]
        assert {at for share in shares for at in share} == set(range(len(data.samples)))
        saved = job.plan(0, save=True)["plan"]
        for step in zip(*(chunks(share, 32) for share in shares), strict=True):
            for node, ids in zip(nodes, step, strict=True):
                data.check(through(node, job), ids)
        fetched = (origin.counts() - before).bytes / data.size
        local = 1 - cluster.total("awning_peer_samples_total") / len(data.samples)
        print(kind, fetched, local)
        assert (fetched <= 1.05, local >= 0.9) == (True, True)
        resumed = data.job(nodes[1], sampling=sampling, seed=5)
        assert resumed.ids(0, rank=2, world=3, plan=saved) == shares[2]


def test_a_tar_shard_is_scanned_once_for_all_nodes(cloud, tmp_path):
    data = dataset("tar", files=4)
    origin = cloud(data.objects)
    with pooled(origin, tmp_path, 2) as cluster:
        for node in cluster.nodes:
            assert entry(node, data.job(node))["leader"] == address(node)
        assert origin.counts().bytes == data.size
