"""The metrics that dashboards and alerts rely on: there from the start, and counting exactly."""

import pytest
from reader import Reader
from samples import Job, lay_out, numbered

from harness import MIB, Proxy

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
    "awning_job_epoch": {"job"},
    "awning_job_coverage_ratio": {"job"},
}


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
        ("awning_reads_total", "source", {"hit", "prefetched", "miss"}),
        ("awning_read_bytes_total", "source", {"hit", "prefetched", "miss"}),
        ("awning_numa_reads_total", "locality", {"local", "remote"}),
        ("awning_origin_requests_total", "op", {"GetObject"}),
    ],
)
def test_the_series_that_ratios_need_are_there_from_the_start(fresh, name, label, values):
    metrics, _ = fresh
    assert values <= {labels[label] for labels, _ in metrics.samples[name]}


def test_the_budget_and_the_policy_are_shown_from_the_start(fresh):
    metrics, policy = fresh
    assert metrics.total("awning_cache_capacity_bytes", tier="memory") == 8 * MIB
    info = {"name": "shade", "sha256": policy["sha256"]}
    assert metrics.samples["awning_policy_info"] == [(info, 1)]


def test_reads_are_counted_exactly_and_no_label_holds_a_key(serve, root):
    keys = numbered(10, "private-name/")
    bucket = lay_out(root, keys, 100)
    proxy = serve(root)
    with Reader(proxy) as reader:
        for _ in range(3):
            reader.epoch(bucket, keys, 100)
    assert proxy.s3.get(bucket, "private-name/absent").status == 404
    metrics = proxy.metrics()
    assert metrics.total("awning_requests_total", op="GetObject", status=200) == 30
    assert metrics.total("awning_requests_total", op="GetObject", status=404) == 1
    assert metrics.total("awning_request_duration_seconds_count", op="GetObject") == 31
    for source, reads in ("miss", 10), ("hit", 20):
        assert metrics.total("awning_reads_total", source=source) == reads
        assert metrics.total("awning_read_bytes_total", source=source) == 100 * reads
    assert metrics.total("awning_origin_requests_total", op="GetObject") == 11
    assert metrics.total("awning_origin_bytes_total", op="GetObject") == 1000
    assert metrics.total("awning_cache_objects") == 10
    assert "private-name" not in metrics.text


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
