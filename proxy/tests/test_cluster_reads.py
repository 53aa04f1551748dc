"""Several nodes as one cache: who keeps an object, and how the others read it."""

import json
from collections import Counter

import pytest
from reader import Reader
from samples import Job, body_of, frames, lay_out, numbered, shard, unique, write

from harness import KIB, MIB, Keys, wait_until
from harness.cluster import address, pooled
from harness.store import VIA_S3S, noise

CLIENT = Keys("client-access", "client-secret-key")


@pytest.fixture(scope="module")
def cluster(origin, tmp_path_factory):
    with pooled(origin, tmp_path_factory.mktemp("cluster"), 3, keys=CLIENT) as cluster:
        yield cluster


def read_all(node, bucket, keys, size=64):
    found = frames(node.post("/batch", {"bucket": bucket, "keys": keys}))
    assert [frame.body for frame in found] == [body_of(key, size) for key in keys]


def homes(cluster, bucket, keys):
    """The address of the node at which each key is a hit."""
    read_all(cluster.nodes[0], bucket, keys)
    found = {}
    for node in cluster.nodes:
        with Reader(node) as reader:
            own = [key for key in keys if reader.read(bucket, key, 64)]
        assert not found.keys() & own, "two nodes keep one object"
        found |= dict.fromkeys(own, address(node))
    assert len(found) == len(keys)
    return found


def test_three_nodes_of_40_percent_each_fetch_a_dataset_once(root, tmp_path):
    keys, size = numbered(900), 16 * KIB
    bucket = lay_out(root, keys, size)
    with pooled(root, tmp_path, 3, memory=len(keys) * size * 2 // 5, keys=CLIENT) as cluster:
        for seed, node in enumerate(cluster.nodes * 2):
            with Reader(node, seed) as reader:
                reader.epoch(bucket, keys, size)
        print(f"{cluster.fetches()} fetches of {len(keys)} objects")
        assert len(keys) <= cluster.fetches() <= 1.05 * len(keys)
        assert cluster.total("awning_reads_total") == 6 * len(keys)
        assert cluster.total("awning_reads_total", source="miss") == cluster.fetches()


def test_shares_follow_capacity_and_a_new_node_takes_only_its_own(root, tmp_path):
    keys = numbered(800)
    bucket = lay_out(root, keys)
    with pooled(root, tmp_path, 3, memory="8MiB", keys=CLIENT) as cluster:
        three = homes(cluster, bucket, keys)
        (fourth,) = cluster.grow(memory="8MiB")
        fetches = cluster.fetches()
        four = homes(cluster, bucket, keys)
        moved = [key for key in keys if four[key] != three[key]]
        print(f"{len(moved)} of {len(keys)} objects moved")
        assert {four[key] for key in moved} == {address(fourth)}
        assert len(moved) / len(keys) == pytest.approx(1 / 4, abs=0.07)
        assert cluster.fetches() - fetches == len(moved)

        (large,) = cluster.grow(memory="32MiB")
        counts = Counter(homes(cluster, bucket, keys).values())
        assert counts[address(large)] / len(keys) == pytest.approx(1 / 2, abs=0.08)
        shares = {peer["address"]: peer["share"] for peer in fourth.status()["peers"]}
        assert shares == pytest.approx(dict.fromkeys(counts, 1 / 8) | {address(large): 1 / 2})


def test_only_the_owner_fetches_and_keeps_an_object(cluster, origin):
    bucket = lay_out(origin, ["a"])
    before = {node: node.fetches() for node in cluster.nodes}
    kept = cluster.total("awning_cache_objects")
    assert cluster.nodes[0].s3.get(bucket, "a").source == "miss"
    replies = {node: node.s3.get(bucket, "a") for node in cluster.nodes * 2}
    assert {reply.body for reply in replies.values()} == {body_of("a")}
    seen = sorted((it.source, node.fetches() - before[node]) for node, it in replies.items())
    assert seen == [("hit", 1), ("peer", 0), ("peer", 0)]
    assert cluster.total("awning_cache_objects") == kept + 1


def test_a_peers_answers_are_the_owners(cluster):
    def answer(node, method, key, headers, query):
        reply = getattr(node.s3, method)(bucket, key, headers, query)
        varying = ("date", "x-awning-cache", "x-amz-request-id")
        named = {name.lower(): text for name, text in reply.headers.items() if name not in varying}
        return reply.error if reply.status >= 400 else (reply.status, named, reply.body)

    bucket, first = unique("data"), cluster.nodes[0].s3
    first.request("PUT", f"/{bucket}").ok()
    described = {"content-type": "image/png", "x-amz-meta-label": "7"}
    etag = first.put(bucket, "é +%.png", noise(5000), described).ok().etag
    first.put(bucket, "empty", b"").ok()
    assert cluster.owner(bucket, "é +%.png").s3.get(bucket, "é +%.png").body == noise(5000)
    conditions = [
        {},
        {"range": "bytes=10-99"},
        {"range": "bytes=-7"},
        {"range": "bytes=5000-"},
        {"if-none-match": etag},
        {"if-match": '"another"'},
        {"x-amz-checksum-mode": "ENABLED"},
    ]
    for key in ("é +%.png", "empty", "absent"):
        for headers in conditions:
            for method, query in (("get", ""), ("head", ""), ("get", f"?{VIA_S3S}")):
                one, *others = (answer(it, method, key, headers, query) for it in cluster.nodes)
                assert others == [one, one], (key, headers, method, query)


def test_a_large_object_is_spread_over_the_nodes_and_fetched_once(cluster, origin):
    body = noise(40 * MIB + 17)
    bucket = write(origin, unique("data"), {"large": body})
    kept = {node: node.metric("awning_cache_bytes") for node in cluster.nodes}
    fetched = cluster.total("awning_origin_bytes_total", op="GetObject")
    for node in cluster.nodes:
        is_right = node.s3.get(bucket, "large").ok().body == body
        assert is_right
        for start, end in ((0, 0), (4 * MIB - 1, 4 * MIB), (9 * MIB + 5, 12 * MIB), (40 * MIB, "")):
            part = node.s3.get(bucket, "large", {"range": f"bytes={start}-{end}"})
            is_right = part.body == body[start : None if end == "" else end + 1]
            assert (part.status, is_right) == (206, True)
            assert part.source in ("hit", "peer")
    gained = [node.metric("awning_cache_bytes") - kept[node] for node in cluster.nodes]
    assert min(gained) >= MIB
    assert sum(gained) == pytest.approx(len(body), rel=0.05)
    fetched = cluster.total("awning_origin_bytes_total", op="GetObject") - fetched
    assert fetched == pytest.approx(len(body), rel=0.05)


@pytest.mark.parametrize(("named_by", "count"), [("ids", 256), ("keys", 32)])
def test_a_batch_makes_one_request_of_each_peer(cluster, origin, named_by, count):
    def rise(name, **labels):
        return node.metric(name, **labels) - before.total(name, **labels)

    keys, node = numbered(count), cluster.nodes[0]
    bucket = lay_out(origin, keys)
    job = Job(node.s3, bucket)
    for sources in (["miss"], ["hit", "peer"]):
        before = node.metrics()
        if named_by == "ids":
            assert job.read(list(range(count))) == list(map(body_of, keys))
        else:
            read_all(node, bucket, keys)
        assert sum(rise("awning_reads_total", source=source) for source in sources) == count
        assert rise("awning_peer_requests_total") == 2


def test_a_missing_object_at_a_peer_fails_only_its_frame(cluster, origin):
    keys = numbered(40)
    bucket = lay_out(origin, keys[::2])
    found = frames(cluster.nodes[1].post("/batch", {"bucket": bucket, "keys": keys}))
    assert [frame.status for frame in found] == [200, 404] * 20
    assert [frame.body for frame in found[::2]] == list(map(body_of, keys[::2]))


def test_tar_samples_are_pooled_and_a_rewritten_shard_is_refused_everywhere(cluster, origin):
    names, span = [f"{number:03}.jpg" for number in range(90)], 512 + 1024
    archive = shard({name: body_of(name, 700) for name in names})
    bucket = write(origin, unique("data"), {"0.tar": archive})
    job = Job(cluster.nodes[0].s3, bucket, format="tar")
    ids = list(range(len(names)))
    fetches, hits = [], []
    for node in cluster.nodes:
        job.client = node.s3
        assert job.read(ids) == [archive[at * span : (at + 1) * span] for at in ids]
        fetches.append(cluster.fetches())
    for node in cluster.nodes:
        job.client, before = node.s3, node.metric("awning_reads_total", source="hit")
        job.read(ids)
        hits.append(node.metric("awning_reads_total", source="hit") - before)
    assert fetches == fetches[:1] * 3
    assert sum(hits) == len(ids)

    cluster.nodes[1].s3.put(bucket, "0.tar", shard({"other.jpg": noise(200 * KIB)})).ok()
    for node in cluster.nodes:
        job.client = node.s3
        assert {frame.status for frame in frames(job.post("/batch", ids=ids))} == {409}


def test_warming_through_one_node_fills_the_pool(cluster, origin):
    keys = numbered(60)
    bucket = lay_out(origin, keys)
    before = cluster.fetches()
    assert cluster.nodes[0].cli("warm", f"s3://{bucket}/").returncode == 0
    assert cluster.fetches() - before == len(keys)
    for node in cluster.nodes:
        read_all(node, bucket, keys)
    assert cluster.fetches() - before == len(keys)


def test_status_shows_each_node_with_its_share_and_hit_ratio(cluster, origin):
    bucket, asked = lay_out(origin, numbered(30)), cluster.nodes[2]
    for node in cluster.nodes * 2:
        read_all(node, bucket, numbered(30))
    reads = {address(node): node.metric("awning_reads_total") for node in cluster.nodes}
    wait_until(lambda: {it["address"]: it["reads"] for it in asked.status()["peers"]} == reads)

    peers = json.loads(asked.cli("status", "--json").stdout)["peers"]
    assert [peer["address"] for peer in peers if peer["self"]] == [address(asked)]
    table = asked.cli("status").stdout.splitlines()
    for node in cluster.nodes:
        (peer,) = (peer for peer in peers if peer["address"] == address(node))
        cached = sum(node.metric("awning_reads_total", source=it) for it in ("hit", "peer"))
        assert peer["hit_ratio"] == pytest.approx(cached / peer["reads"], abs=0.001)
        assert (peer["share"], peer["capacity"]) == (pytest.approx(1 / 3), 64 * MIB)
        (row,) = (line for line in table if address(node) in line and "%" in line)
        assert "33.3%" in row
        assert f"{peer['hit_ratio']:.1%}" in row
        assert node.metric("awning_cluster_nodes") == 3


def test_peers_speak_tls_where_it_is_on(root, tmp_path, authority):
    keys, issued = numbered(60), authority.issue(tmp_path / "certs")
    bucket = lay_out(root, keys)
    with pooled(root, tmp_path, 2, tls=issued, cluster_ca=issued.ca, keys=CLIENT) as cluster:
        for node in cluster.nodes * 2:
            read_all(node, bucket, keys)
        assert cluster.fetches() == len(keys)
        assert cluster.total("awning_reads_total", source="peer") >= len(keys)

        doubter = cluster.start(cluster_ca=None)
        wait_until(lambda: doubter.metric("awning_cluster_nodes") == 3, "the third node to join")
        read_all(doubter, bucket, keys)
        assert doubter.metric("awning_reads_total", source="peer") == 0
        assert doubter.metric("awning_peer_failures_total") > 0
        assert "certificate" in doubter.log
