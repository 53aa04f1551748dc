"""The metrics that dashboards and alerts rely on: there from the start, and counting exactly."""

import json
import re

import pytest
from samples import Job, lay_out, numbered

from harness import MIB, REPOSITORY, Proxy
from harness.store import VIA_S3S, noise

AT_ZERO = {
    "awning_requests_total": {"op", "status"},
    "awning_request_duration_seconds_count": {"op"},
    "awning_reads_total": {"source"},
    "awning_read_bytes_total": {"source"},
    "awning_origin_requests_total": {"op"},
    "awning_origin_bytes_total": {"op"},
    "awning_origin_failures_total": set(),
    "awning_batch_failures_total": set(),
    "awning_cache_bytes": {"tier", "partition"},
    "awning_cache_objects": {"tier", "partition"},
    "awning_evictions_total": {"tier", "partition"},
    "awning_numa_reads_total": {"locality"},
    "awning_policy_swaps_total": set(),
    "awning_policy_faults_total": {"kind"},
    "awning_importance_samples_total": {"outcome"},
    "awning_job_epoch": {"job"},
    "awning_job_coverage_ratio": {"job"},
    "awning_connections_refused_total": set(),
    "awning_disk_errors_total": {"kind"},
    "awning_disk_dropped_writes_total": set(),
    "awning_peer_requests_total": set(),
    "awning_peer_failures_total": set(),
}
SOURCES = {"hit", "disk", "peer", "prefetched", "miss"}


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The first scrape of a new proxy, and its policy."""
    with Proxy(tmp_path_factory.mktemp("origin"), memory="8MiB") as proxy:
        return proxy.metrics(), proxy.admin("GET", "/policy").ok().json()


@pytest.mark.parametrize("name", AT_ZERO)
def test_a_metric_is_there_from_the_start_at_zero(fresh, name):
    metrics, _ = fresh
    assert name in metrics.samples
    for labels, value in metrics.samples[name]:
        assert (set(labels), value) == (AT_ZERO[name], 0)


@pytest.mark.parametrize(
    ("name", "label", "values"),
    [
        ("awning_reads_total", "source", SOURCES),
        ("awning_read_bytes_total", "source", SOURCES),
        ("awning_numa_reads_total", "locality", {"local", "remote"}),
        ("awning_origin_requests_total", "op", {"GetObject"}),
    ],
)
def test_the_series_that_ratios_need_are_there_from_the_start(fresh, name, label, values):
    metrics, _ = fresh
    assert values <= {labels[label] for labels, _ in metrics.samples[name]}


def test_the_budget_the_policy_and_the_one_node_are_shown_from_the_start(fresh):
    metrics, policy = fresh
    assert metrics.total("awning_cache_capacity_bytes", tier="memory") == 8 * MIB
    info = {"name": "shade", "sha256": policy["sha256"]}
    assert metrics.samples["awning_policy_info"] == [(info, 1)]
    assert metrics.total("awning_cluster_nodes") == metrics.total("awning_cluster_leased") == 1


def test_the_manual_lists_exactly_the_metrics_that_exist(serve, root, tmp_path):
    proxy = serve(
        root,
        access_log=tmp_path / "log",
        disk_dir=tmp_path / "disk",
        disk="1MiB",
        bucket=f"own={root}",
    )
    proxy.admin("PUT", "/policy/shadow", {"name": "lru"}).ok()
    page = (REPOSITORY / "proxy/docs/metrics.md").read_text()
    listed = set(re.findall(r"`((?:awning|process)_\w+)`", page))
    assert listed == set(re.findall(r"^# TYPE (\w+)", proxy.metrics().text, re.MULTILINE))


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


def test_a_job_shows_its_epoch_and_coverage(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, lay_out(root, numbered(100)), prefix="train/", sampling="uniform")
    job.plan(2, ids=list(range(25)) * 4)
    assert proxy.metric("awning_job_epoch", job=job.name) == 2
    assert proxy.metric("awning_job_coverage_ratio", job=job.name) == 0.25


def test_only_the_active_policy_is_shown_after_a_swap(serve, root):
    proxy = serve(root)
    proxy.set_policy("lru")
    shown = proxy.metrics().samples["awning_policy_info"]
    assert [labels["name"] for labels, value in shown if value] == ["lru"]
    assert proxy.metric("awning_policy_swaps_total") == 1


def test_only_the_hundred_jobs_used_last_have_labels(serve, root):
    proxy, bucket = serve(root), lay_out(root, numbered(2))
    names = {Job(proxy.s3, bucket, sampling="uniform").name for _ in range(110)}
    labelled = {labels["job"] for labels, _ in proxy.metrics().samples["awning_job_epoch"]}
    assert (len(labelled), labelled <= names) == (100, True)
