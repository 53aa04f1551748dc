"""`awning estimate`, held against real runs, and the simulator's training workloads."""

import json
import random
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from samples import chunks
from sharded import BUCKET, dataset

from harness import KIB, MIB, run_awning
from harness.cloud import INSTANT, MadeUp

SAMPLERS = ["stream", "shade", "carousel"]
EPOCHS, BATCH = 4, 32
URL = f"s3://{BUCKET}/set/"


def estimate(proxy, *options, url=URL, memory="4MiB", epochs=EPOCHS, pace=1000):
    required = ["--memory", memory, "--epochs", epochs, *["--pace", pace] * (pace is not None)]
    return run_awning("estimate", url, "--endpoint", proxy.url, *required, *options)


def figures(proxy, *options, **required):
    run = estimate(proxy, "--json", *options, **required)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def train(data, proxy, sampling):
    job, rng = data.job(proxy, sampling=sampling, epochs=EPOCHS), random.Random(1)
    hardness = [rng.random() for _ in data.samples]
    for epoch in range(EPOCHS):
        for ids in chunks(job.ids(epoch), BATCH):
            job.read(ids)
            job.report(ids, [hardness[at] + rng.random() / 4 for at in ids])


@pytest.mark.parametrize("kind", ["objects", "tar", "parquet"])
def test_the_origin_bytes_are_within_15_percent_of_a_real_runs(serve, cloud, kind):
    data = dataset(kind)
    origin, memory = cloud(data.objects), data.size // 5
    expected = figures(serve(origin), "--batch", BATCH, memory=memory)
    assert expected["samples"] == pytest.approx(len(data.samples), rel=0.02)
    ratios = {}
    for sampling in SAMPLERS:
        before = origin.counts()
        train(data, serve(origin, memory=memory), sampling)
        real, estimated = origin.counts() - before, expected["samplers"][sampling]
        ratios[sampling] = estimated["origin_bytes"] / real.bytes
        print(kind, sampling, ratios[sampling], estimated["origin_requests"] / real.requests)
    assert ratios == pytest.approx(dict.fromkeys(SAMPLERS, 1), abs=0.15)


def test_an_index_spares_the_scan(serve, cloud):
    data = dataset("tar")
    origin = cloud(data.objects)
    assert figures(serve(origin), "--sampling", "stream")["scan_bytes"] == data.size
    data.index(origin)
    indexed = figures(serve(origin), "--sampling", "stream")
    assert (indexed["scan_bytes"], indexed["bytes"]) == (0, data.size)


def test_it_says_what_it_reads_of_a_huge_dataset_and_caches_none_of_it(serve, cloud):
    origin = cloud({f"set/{at:04}.bin": MadeUp(str(at), 4096 * MIB) for at in range(1500)})
    proxy = serve(origin)
    options = ["--format", "tokens", "--length", 2048, "--sampling", "stream", "--json"]
    run = estimate(proxy, *options, memory="600GiB", epochs=2, pace=50_000)
    assert "1500 objects of 5.9 TiB in all. Reading at most 96.0 MiB" in run.stderr
    assert origin.counts().bytes <= 96 * MIB
    assert proxy.metric("awning_cache_objects") == 0
    found = json.loads(run.stdout)
    assert found["samples"] == 1500 * MIB
    assert found["samplers"]["stream"]["origin_bytes"] / found["bytes"] == pytest.approx(1.9, 0.03)


def test_the_wait_follows_from_the_link_that_it_times_or_is_given(serve, cloud):
    objects = {f"set/{at:04}": MadeUp(str(at), 100 * KIB) for at in range(2000)}
    proxy = serve(cloud(objects, replace(INSTANT, link=2 * MIB)))
    timed = figures(proxy, "--sampling", "stream")
    assert 0 < timed["bytes_per_second"] < 10 * MIB
    given = figures(proxy, "--bandwidth", "4000KiB", memory="20MiB", pace=100)["samplers"]
    fetching = given["stream"]["origin_bytes"] / (4000 * KIB)
    assert given["stream"]["wait_seconds"] == pytest.approx(fetching - 80, rel=0.1)
    assert given["auto"]["wait_seconds"] < given["stream"]["wait_seconds"] / 3
    assert given["stream"]["repeats"] == 0 < given["auto"]["repeats"]


def test_the_table_and_the_chart_give_each_samplers_cost(serve, cloud, tmp_path):
    proxy, chart = serve(cloud(dataset("objects").objects)), tmp_path / "costs.svg"
    run = estimate(proxy, "--chart", chart, "--price-per-gb", 100, "--price-per-million", 0)
    rows = {line.split("  ")[0]: line.split() for line in run.stdout.splitlines()}
    assert rows["no cache"][2:6] == ["125.0", "MiB", "4000", "$13.11"]
    texts = {text.strip() for text in ElementTree.parse(chart).getroot().itertext()}
    assert {"no cache", "uniform", "auto", *SAMPLERS, "$13.11"} <= texts


@pytest.mark.parametrize(
    ("options", "changes", "fix"),
    [
        ([], {"url": f"s3://{BUCKET}/nothing/"}, "check the bucket and the prefix"),
        ([], {"url": "/mnt/data"}, "s3://BUCKET/PREFIX"),
        ([], {"pace": None}, "give --pace"),
        ([], {"pace": "nan"}, "a number above 0"),
        (["--format", "tokens"], {}, "give --length"),
        (["--format", "tar"], {}, "not an uncompressed tar"),
        (["--format", "parquet"], {}, "Parquet"),
        (["--sampling", "fastest"], {}, "carousel"),
    ],
)
def test_bad_input_gives_one_line_with_the_fix(serve, cloud, options, changes, fix):
    run = estimate(serve(cloud(dataset("objects").objects)), *options, **changes)
    (error,) = (line for line in run.stderr.splitlines() if "Reading at most" not in line)
    assert run.returncode != 0
    assert fix in error


@pytest.mark.parametrize("workload", ["training", "shards"])
def test_a_training_workload_runs_each_policys_sampler(workload):
    options = ["--objects", 20_000, "--reads", 100_000, "--sizes", "10%", "--json"]
    run = run_awning("simulate", "--workload", workload, "--policy", "lru,carousel", *options)
    hits = {it["policy"]: it["hit_ratio"] for it in json.loads(run.stdout)["results"]}
    assert hits["lru"] < 0.02
    assert 0.65 < hits["carousel"] < 0.8
