"""Metrics exist from the start and count what happened."""

import json

from harness import MIB
from harness.store import VIA_S3S, noise

AT_ZERO = {
    "awning_requests_total": {"op", "status"},
    "awning_request_duration_seconds_count": {"op"},
    "awning_reads_total": {"source"},
    "awning_read_bytes_total": {"source"},
    "awning_origin_requests_total": {"op"},
    "awning_origin_bytes_total": {"op"},
    "awning_cache_bytes": {"tier", "partition"},
    "awning_cache_objects": {"tier", "partition"},
    "awning_evictions_total": {"tier", "partition"},
    "awning_numa_reads_total": {"locality"},
    "awning_policy_swaps_total": set(),
    "awning_policy_faults_total": {"kind"},
    "awning_importance_samples_total": {"outcome"},
}


def test_metrics_are_present_from_the_start(serve, root):
    metrics = serve(root).metrics()
    for name, labels in AT_ZERO.items():
        assert {(frozenset(found), value) for found, value in metrics.samples[name]} == {
            (frozenset(labels), 0)
        }, name
    assert metrics.total("awning_policy_info", name="shade") == 1


def test_reads_are_counted_by_source_and_no_label_holds_a_key(new_store):
    store = new_store()
    store.plant("private-name", noise(1000))
    for query in ("", "", VIA_S3S):
        store.get("private-name", query=query).ok()
    store.get("private-name", {"range": "bytes=0-9"}).ok()
    store.get("missing")
    store.put("other", noise(500)).ok()

    metrics = store.proxy.metrics()
    for name, labels, expected in [
        ("awning_reads_total", {"source": "miss"}, 1),
        ("awning_reads_total", {"source": "hit"}, 3),
        ("awning_read_bytes_total", {"source": "miss"}, 1000),
        ("awning_read_bytes_total", {"source": "hit"}, 2010),
        ("awning_requests_total", {"op": "GetObject", "status": 200}, 3),
        ("awning_requests_total", {"op": "GetObject", "status": 206}, 1),
        ("awning_requests_total", {"op": "GetObject", "status": 404}, 1),
        ("awning_requests_total", {"op": "PutObject", "status": 200}, 1),
        ("awning_request_duration_seconds_count", {"op": "GetObject"}, 5),
        ("awning_origin_requests_total", {"op": "GetObject"}, 2),
        ("awning_origin_bytes_total", {"op": "GetObject"}, 1000),
        ("awning_origin_bytes_total", {"op": "PutObject"}, 500),
        ("awning_cache_objects", {}, 1),
    ]:
        assert metrics.total(name, **labels) == expected, (name, labels)
    assert 1000 < metrics.total("awning_cache_bytes") < 2000
    assert "private-name" not in metrics.text
    assert store.name not in metrics.text


def test_partitions_share_the_objects_and_each_keeps_its_budget(serve, root):
    (root / "data").mkdir()
    objects = {str(number): noise(20_000, number) for number in range(600)}
    for key, body in objects.items():
        (root / "data" / key).write_bytes(body)
    proxy = serve(root, memory="4MiB", partitions=4, policy="lru")
    assert {key: proxy.s3.get("data", key).body for key in objects} == objects

    metrics = proxy.metrics()
    for partition in range(4):
        assert metrics.total("awning_cache_capacity_bytes", partition=partition) == MIB
        assert MIB / 2 < metrics.total("awning_cache_bytes", partition=partition) <= MIB
        assert metrics.total("awning_evictions_total", partition=partition) > 0
    assert len(json.loads(proxy.cli("status", "--json").stdout)["partitions"]) == 4
