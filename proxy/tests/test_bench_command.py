"""`awning bench`, held to the proxy's own counts."""

import json

import pytest

from harness import Keys, run_awning

KEYS = Keys("bench-access", "bench-secret")


def bench(url, keys, *arguments):
    env = dict(zip(["AWNING_ACCESS_KEY", "AWNING_SECRET_KEY"], keys, strict=True))
    return run_awning("bench", "--endpoint", url, *arguments, env=env)


@pytest.mark.parametrize("mode", [[], ["--batch", 7]])
def test_its_counts_are_the_proxys(serve, root, mode):
    (root / "data").mkdir()
    proxy = serve(root, keys=KEYS)
    flags = ["--size", "40KiB", "--objects", 20, "--duration", "300ms", "--json", *mode]
    report = json.loads(bench(proxy.url, KEYS, "s3://data/é +", *flags).stdout)
    assert proxy.metric("awning_reads_total", source="miss") == 20
    assert proxy.metric("awning_reads_total", source="hit") == report["objects"] > 0
    assert report["bytes"] == report["objects"] * 40 * 1024
    latency = report["latency_ms"]
    assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]


def test_a_cold_run_reads_each_object_of_another_server_once(minio_store, minio):
    place = f"s3://{minio_store.name}"
    assert (
        bench(minio.url, minio.keys, place, "--size", 100, "--objects", 9, "--cold").returncode == 0
    )
    report = json.loads(bench(minio.url, minio.keys, place, "--cold", "--json").stdout)
    assert (report["requests"], report["bytes"]) == (9, 900)


def test_a_failure_names_its_cause(serve, root):
    (root / "data").mkdir()
    proxy = serve(root, keys=KEYS)
    for keys, cause in [
        (KEYS, "give --size"),
        (Keys("bench-access", "wrong"), "SignatureDoesNotMatch"),
    ]:
        ran = bench(proxy.url, keys, "s3://data")
        assert (ran.returncode, cause in ran.stderr) == (1, True), ran.stderr
