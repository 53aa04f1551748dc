"""Prefetch keeps a distant origin busy, within the memory, connections and descriptors allowed."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from made_up import BUCKET, made_up, read_ids, read_keys
from samples import Job, chunks, lay_out, numbered, reads

from harness import BINARY, KIB, MIB
from harness.cloud import Limits


@pytest.fixture
def limited(tmp_path):
    """Gives a program that runs Awning under the given arguments of `ulimit`."""

    def program(limit):
        path = tmp_path / "awning"
        path.write_text(f'#!/bin/bash\nulimit {limit} && exec {shlex.quote(str(BINARY))} "$@"\n')
        path.chmod(0o755)
        return path

    return program


def test_one_reader_has_a_thousand_small_samples_under_way_in_every_epoch(cloud, serve):
    samples = made_up(3000, 4 * KIB)
    origin = cloud(samples, Limits(first_byte=1))
    proxy = serve(origin, memory="2GiB")
    job = Job(proxy.s3, BUCKET, sampling="uniform")
    for epoch in range(2):
        proxy.invalidate(BUCKET)
        read_ids(job, samples, job.ids(epoch), 64)
        assert origin.peaks().requests >= 1000
    assert origin.counts().gets <= 1.01 * 2 * len(samples)


def test_large_samples_are_prefetched_in_every_epoch(cloud, serve):
    samples = made_up(48, 3 * MIB)
    origin = cloud(samples, Limits(first_byte=0.1))
    proxy = serve(origin, memory="64MiB")
    job = Job(proxy.s3, BUCKET, sampling="uniform")
    for epoch in range(3):
        counts, before = origin.counts(), reads(proxy)
        read_ids(job, samples, job.ids(epoch), 1)
        assert origin.peaks().requests >= 4
        assert reads(proxy)["miss"] - before["miss"] <= len(samples) / 8
        assert (origin.counts() - counts).bytes <= len(samples) * 3 * MIB


def test_origin_connections_is_a_hard_limit(cloud, serve):
    samples, large = made_up(400, 4 * KIB), made_up(4, 9 * MIB, "large/")
    origin = cloud(samples | large, Limits(first_byte=0.02))
    proxy = serve(origin, origin_connections=8)
    job = Job(proxy.s3, BUCKET, prefix="train/", sampling="uniform")
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(read_keys, proxy, large, list(large), 4)
        read_ids(job, samples, job.ids(0), 100)
        download.result()
    peaks = origin.peaks()
    assert 4 <= peaks.requests <= peaks.connections <= 8


def test_a_client_that_stops_reading_does_not_keep_the_only_connection(cloud, serve):
    objects = made_up(1, 256 * MIB, "large/") | made_up(1, 100)
    large, small = objects
    proxy = serve(cloud(objects), origin_connections=1)
    with proxy.s3.open("GET", f"/{BUCKET}/{large}") as unread:
        assert unread.status == 200
        read_keys(proxy, objects, [small], 1)


def test_slow_down_lowers_the_requests_in_flight(cloud, serve):
    samples = made_up(2000, KIB)
    origin = cloud(samples, Limits(first_byte=0.03, prefix_reads=500))
    job = Job(serve(origin).s3, BUCKET, sampling="uniform")
    read_ids(job, samples, job.ids(0), 64)
    counts = origin.counts()
    assert counts.gets <= 1.01 * len(samples)
    # At worst all are sent at once and refused, then half of them, a quarter, and so on.
    assert counts.slowdowns <= 2 * len(samples)


def test_many_readers_queue_for_memory_and_fetch_nothing_twice(cloud, serve):
    samples = made_up(64 * 64, 100 * KIB)
    origin = cloud(samples, Limits(first_byte=0.1))
    proxy = serve(origin, memory="128MiB")
    idle = proxy.resident_peak()
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda keys: read_keys(proxy, samples, keys, 64), chunks(list(samples), 64)))
    peaks = origin.peaks()
    assert origin.counts().gets <= 1.01 * len(samples)
    assert 64 <= peaks.requests <= peaks.connections <= 2048
    # The cache, the bytes in transit, and a buffer for each connection.
    assert proxy.resident_peak() - idle <= (128 + 48) * MIB + peaks.connections * 128 * KIB


def test_eight_workers_stay_within_a_low_limit_on_descriptors(cloud, serve, limited):
    samples = made_up(4096, 4 * KIB)
    origin = cloud(samples, Limits(first_byte=0.1))
    proxy = serve(origin, binary=limited("-n 1024"))
    job = Job(proxy.s3, BUCKET, sampling="uniform")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda ids: read_ids(job, samples, ids, 256), chunks(job.ids(0), 256)))
    assert origin.peaks().connections <= 1024 / 4
    assert "Too many open files" not in proxy.log


def test_seven_jobs_run_in_32_gib_of_address_space(serve, root, limited):
    bucket = lay_out(root, numbered(20))
    proxy = serve(root, binary=limited(f"-v {32 << 20}"))
    jobs = [Job(proxy.s3, bucket, seed=seed) for seed in range(7)]
    for job in jobs:
        job.train(0)
    assert [job.plan(1)["policy"] for job in jobs] == ["shade"] * 7
    assert proxy.metric("awning_policy_faults_total") == 0
